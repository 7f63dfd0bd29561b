//! Walking the caller's own stack, with the unwinder that panics use.
#![allow(unsafe_code)]

use corosensei::stack::DefaultStack;

/// Runs `f` on a stack of its own, or gives `None` if none can be mapped. Unwinding and looking up
/// symbols take many kilobytes, which the caller's stack may not have left.
pub(crate) fn on_new_stack<R>(f: impl FnOnce() -> R) -> Option<R> {
    DefaultStack::new(512 << 10).ok().map(|stack| corosensei::on_stack(stack, f))
}

/// A function's registers at the call that it is making.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// The address that the call returns to.
    pub(crate) pc: usize,
    pub(crate) sp: usize,
    /// The frame pointer register, which some functions use for other things. Zero if it is unknown.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) fp: usize,
}

/// Shows `visit` each frame, innermost first, until it returns false. A panic in `visit` aborts the
/// process.
#[cfg(unix)]
pub(crate) fn walk_stack<F: FnMut(Frame) -> bool>(mut visit: F) {
    use std::ffi::{c_int, c_void};

    type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    const CONTINUE: c_int = 0;
    const END_OF_STACK: c_int = 5;
    /// DWARF's number for the frame pointer.
    const FP: Option<c_int> = match std::env::consts::ARCH.as_bytes() {
        b"x86_64" => Some(6),
        b"aarch64" => Some(29),
        _ => None,
    };

    // std links the unwinder into every program.
    unsafe extern "C" {
        fn _Unwind_Backtrace(callback: Callback, data: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
        fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> usize;
    }

    unsafe extern "C" fn callback<F: FnMut(Frame) -> bool>(
        frame: *mut c_void,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the unwinder passes its current frame, and the `F` that it was given below.
        // libgcc faults on a register that no frame has saved, but it saves this one as it begins.
        let is_wanted = unsafe {
            let fp = FP.map_or(0, |register| _Unwind_GetGR(frame, register));
            (*visit.cast::<F>())(Frame { pc: _Unwind_GetIP(frame), sp: _Unwind_GetCFA(frame), fp })
        };
        if is_wanted { CONTINUE } else { END_OF_STACK }
    }

    // SAFETY: `visit` outlives the call. Every frame is stopped at a call, where its unwind table is
    // exact, as it is for a panic.
    unsafe { _Unwind_Backtrace(callback::<F>, (&raw mut visit).cast()) };
}

/// As on Unix, but it finds no frames without the `backtrace` feature.
#[cfg(windows)]
pub(crate) fn walk_stack(visit: impl FnMut(Frame) -> bool) {
    #[cfg(feature = "backtrace")]
    // SAFETY: the crate's lock is for `dbghelp`, which walks stacks only on 32-bit Windows.
    unsafe {
        let mut visit = visit;
        backtrace::trace_unsynchronized(|it| {
            visit(Frame { pc: it.ip().addr(), sp: it.sp().addr(), fp: 0 })
        });
    }
    #[cfg(not(feature = "backtrace"))]
    drop(visit);
}
