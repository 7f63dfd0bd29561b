//! Walking the caller's own stack, with the unwinder that panics use.
#![allow(unsafe_code)]

use corosensei::stack::DefaultStack;

/// Runs `f` on a stack of its own, or gives `None` if none can be mapped. Unwinding and looking up
/// symbols take many kilobytes, which the caller's stack may not have left.
pub(crate) fn on_new_stack<R>(f: impl FnOnce() -> R) -> Option<R> {
    DefaultStack::new(512 << 10).ok().map(|stack| corosensei::on_stack(stack, f))
}

/// Shows `visit` each frame's return address and stack pointer, innermost first, until it returns
/// false. A panic in `visit` aborts the process.
#[cfg(unix)]
pub(crate) fn walk_stack<F: FnMut(usize, usize) -> bool>(mut visit: F) {
    use std::ffi::{c_int, c_void};

    type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    const CONTINUE: c_int = 0;
    const END_OF_STACK: c_int = 5;

    // std links the unwinder into every program.
    unsafe extern "C" {
        fn _Unwind_Backtrace(callback: Callback, data: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    }

    unsafe extern "C" fn callback<F: FnMut(usize, usize) -> bool>(
        frame: *mut c_void,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the unwinder passes its current frame, and the `F` that it was given below.
        let is_wanted =
            unsafe { (*visit.cast::<F>())(_Unwind_GetIP(frame), _Unwind_GetCFA(frame)) };
        if is_wanted { CONTINUE } else { END_OF_STACK }
    }

    // SAFETY: `visit` outlives the call. Every frame is stopped at a call, where its unwind table is
    // exact, as it is for a panic.
    unsafe { _Unwind_Backtrace(callback::<F>, (&raw mut visit).cast()) };
}

/// As on Unix, but it finds no frames without the `backtrace` feature.
#[cfg(windows)]
pub(crate) fn walk_stack(visit: impl FnMut(usize, usize) -> bool) {
    #[cfg(feature = "backtrace")]
    // SAFETY: the crate's lock is for `dbghelp`, which walks stacks only on 32-bit Windows.
    unsafe {
        let mut visit = visit;
        backtrace::trace_unsynchronized(|frame| visit(frame.ip().addr(), frame.sp().addr()));
    }
    #[cfg(not(feature = "backtrace"))]
    drop(visit);
}
