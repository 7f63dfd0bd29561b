//! Noticing that an OS thread has begun to destroy its thread-locals.
//!
//! std does that in a TLS callback, which Windows calls under the loader lock. So until the
//! destructors return, no other thread can start or end. If the process is exiting, the others have
//! been killed already.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use windows_sys::Win32::System::SystemServices::{DLL_PROCESS_DETACH, DLL_THREAD_DETACH};
use windows_sys::Win32::System::Threading::{TlsAlloc, TlsGetValue, TlsSetValue};

/// A slot that is set on each thread that is exiting. A `thread_local!` would not do: on the GNU
/// target even one with no destructor is destroyed, and then starts again from its first value.
static SLOT: OnceLock<u32> = OnceLock::new();
static IS_PROCESS_EXITING: AtomicBool = AtomicBool::new(false);

// SAFETY: the `.CRT$XL` sections are the list of TLS callbacks, which have this signature. They are
// called in the order of the sections' names, and std's is in `.CRT$XLB`.
#[unsafe(link_section = ".CRT$XLAB")]
#[used]
static CALLBACK: extern "system" fn(*mut c_void, u32, *mut c_void) = note_exit;

extern "system" fn note_exit(_module: *mut c_void, reason: u32, _: *mut c_void) {
    if reason == DLL_PROCESS_DETACH {
        IS_PROCESS_EXITING.store(true, Relaxed);
    } else if reason == DLL_THREAD_DETACH {
        // SAFETY: the value is never dereferenced. If no slot was left, the second call only fails.
        unsafe { TlsSetValue(*SLOT.get_or_init(|| TlsAlloc()), ptr::dangling()) };
    }
}

/// Whether the caller runs under the loader lock, as its thread or the process exits.
#[inline]
pub(crate) fn is_in_exit_callback() -> bool {
    // SAFETY: the call touches no memory of ours, and gives null for a slot that does not exist.
    is_process_exiting() || SLOT.get().is_some_and(|&slot| !unsafe { TlsGetValue(slot) }.is_null())
}

/// Whether the process's exit has killed every other thread.
#[inline]
pub(crate) fn is_process_exiting() -> bool {
    IS_PROCESS_EXITING.load(Relaxed)
}
