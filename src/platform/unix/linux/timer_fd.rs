//! A timer that can be polled like a socket.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

pub(crate) struct TimerFd(OwnedFd);

impl TimerFd {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes only integers.
        match unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) })),
        }
    }

    /// Makes it readable once after `delay`, in place of any earlier setting.
    pub(crate) fn set(&self, delay: Duration) {
        // Zero would turn it off.
        let delay = delay.max(Duration::from_nanos(1));
        let setting = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec {
                tv_sec: delay.as_secs() as _,
                tv_nsec: delay.subsec_nanos().into(),
            },
        };
        // SAFETY: `setting` is valid for the read, and the old setting is not asked for.
        unsafe {
            libc::timerfd_settime(self.as_raw_fd(), 0, &raw const setting, std::ptr::null_mut())
        };
    }
}

impl AsRawFd for TimerFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
