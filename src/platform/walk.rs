//! Walking the caller's stack.
#![allow(unsafe_code)]

/// Shows `visit` each frame's return address and stack pointer, innermost first, until it returns
/// false. It takes no lock, which a stuck thread might hold.
pub(crate) fn walk_stack(mut visit: impl FnMut(usize, usize) -> bool) {
    // SAFETY: every supported system's unwinder is thread-safe. The crate's lock is for `dbghelp`,
    // which walks stacks only on 32-bit Windows.
    unsafe { backtrace::trace_unsynchronized(|frame| visit(frame.ip().addr(), frame.sp().addr())) };
}
