//! What a crash does for its core file. Slabs are left out of it, since each stack would take its
//! full size, so the stacks that are running must be put back.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::platform::Bounds;

/// The signals of a crash, besides those of memory faults.
pub(super) const CRASH_SIGNALS: &[c_int] =
    &[libc::SIGABRT, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

pub(super) fn include(Bounds { floor, top }: Bounds) {
    // SAFETY: this advice changes no memory, and fails if the range is no longer mapped.
    unsafe { libc::madvise(floor as *mut _, top - floor, libc::MADV_DODUMP) };
}

/// Sends a signal to this thread again with its details, such as the address of a fault, which
/// `raise` would lose. Says whether that worked.
pub(super) fn resend(signal: c_int, info: *mut libc::siginfo_t) -> bool {
    // SAFETY: the call reaches only this thread, and the kernel checks the pointer.
    unsafe {
        let thread = libc::syscall(libc::SYS_gettid);
        libc::syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), thread, signal, info) == 0
    }
}
