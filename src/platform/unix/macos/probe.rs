//! Looking at an OS thread from outside.
#![allow(unsafe_code)]

/// Names an OS thread. It is safe to use after the thread has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe(libc::mach_port_t);

impl Probe {
    pub(crate) fn current() -> Self {
        // SAFETY: the calling thread is alive. The name comes with no right that must be released.
        Self(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) })
    }

    /// Whether the thread sleeps in the kernel. One that only waits for a core does not; one that
    /// cannot be seen is taken to.
    pub(crate) fn is_blocked(self) -> bool {
        let (flavour, mut words) = (libc::THREAD_BASIC_INFO as _, libc::THREAD_BASIC_INFO_COUNT);
        // SAFETY: all zeros is a valid `info`, which is `words` long. A stale name gives an error.
        let (status, info) = unsafe {
            let mut info: libc::thread_basic_info = std::mem::zeroed();
            (libc::thread_info(self.0, flavour, (&raw mut info).cast(), &raw mut words), info)
        };
        status != libc::KERN_SUCCESS || info.run_state != libc::TH_STATE_RUNNING
    }

    /// Gives no frames: taking them would mean suspending the thread.
    pub(crate) fn backtrace(self) -> Vec<usize> {
        Vec::new()
    }
}
