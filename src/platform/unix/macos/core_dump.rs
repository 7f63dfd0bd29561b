//! macOS leaves no stack out of a core file, so a crash needs no help.

use std::ffi::c_int;

use crate::platform::Bounds;

pub(super) const CRASH_SIGNALS: &[c_int] = &[];

pub(super) fn include(_: Bounds) {}

/// Always false, as the signal can only be raised anew.
pub(super) fn resend(_: c_int, _: *mut libc::siginfo_t) -> bool {
    false
}
