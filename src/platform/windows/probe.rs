//! Looking at an OS thread from outside.
#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr;

use windows_sys::Wdk::System::Threading::{NtQueryInformationThread, THREADINFOCLASS};
use windows_sys::Win32::System::Threading::{
    GetCurrentThreadId, OpenThread, THREAD_QUERY_INFORMATION,
};
use windows_sys::Win32::System::WindowsProgramming::SYSTEM_THREAD_INFORMATION;

/// `ThreadSystemThreadInformation`, from Windows 10 on. The SDK does not name it.
const SCHEDULING: THREADINFOCLASS = 40;
/// The `ThreadState` of a thread that sleeps.
const WAITING: u32 = 5;

/// Names an OS thread. It is safe to use after the thread has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe(u32);

impl Probe {
    pub(crate) fn current() -> Self {
        // SAFETY: the call takes no arguments.
        Self(unsafe { GetCurrentThreadId() })
    }

    /// Whether the thread sleeps in the kernel. One that only waits for a core does not; one that
    /// cannot be seen is taken to.
    pub(crate) fn is_blocked(self) -> bool {
        self.state().is_none_or(|state| state == WAITING)
    }

    fn state(self) -> Option<u32> {
        // SAFETY: the call gives null, or a handle that nothing else owns.
        let opened = unsafe {
            HandleOrNull::from_raw_handle(OpenThread(THREAD_QUERY_INFORMATION, 0, self.0))
        };
        let thread = OwnedHandle::try_from(opened).ok()?;
        let mut info = SYSTEM_THREAD_INFORMATION::default();
        let (len, buffer) = (size_of_val(&info) as u32, (&raw mut info).cast());
        // SAFETY: the handle is open, and the call writes at most `len` bytes to `buffer`.
        let status = unsafe {
            NtQueryInformationThread(
                thread.as_raw_handle(),
                SCHEDULING,
                buffer,
                len,
                ptr::null_mut(),
            )
        };
        (status >= 0).then_some(info.ThreadState)
    }

    /// Gives no frames: a suspended thread may hold a lock that the unwinder needs.
    pub(crate) fn backtrace(self) -> Vec<usize> {
        Vec::new()
    }
}
