//! Looking at an OS thread from outside: whether it is blocked, and where it is.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

/// Names an OS thread. It is safe to use after the thread has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe(libc::pid_t, Option<Progress>);

/// A thread's CPU time, and when that was first seen.
#[derive(Clone, Copy, Debug)]
struct Progress(Duration, Instant);

/// Where its state cannot be read, a thread that gets no CPU time for this long is taken to be blocked.
const NO_PROGRESS: Duration = Duration::from_millis(25);

impl Probe {
    pub(crate) fn current() -> Self {
        // SAFETY: the call takes no arguments.
        Self(unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t, None)
    }

    /// Whether the thread sleeps in the kernel. One that waits for a core or is stopped does not, nor
    /// does one that has run for much of the time since the last call.
    pub(crate) fn is_blocked(&mut self) -> bool {
        let (cpu, now) = (self.cpu_time(), Instant::now());
        let Progress(cpu_before, since) = *self.1.get_or_insert(Progress(cpu, now));
        if cpu != cpu_before {
            self.1 = Some(Progress(cpu, now));
        }
        if cpu.saturating_sub(cpu_before) > (now - since) / 2 {
            return false;
        }
        // This fails if the process is out of descriptors, or has no `/proc`.
        let Ok(stat) = std::fs::read(format!("/proc/self/task/{}/stat", self.0)) else {
            return cpu == cpu_before && now - since >= NO_PROGRESS;
        };
        matches!(stat.rsplit(|&byte| byte == b')').next(), Some([b' ', b'S' | b'D', ..]))
    }

    fn cpu_time(self) -> Duration {
        // How the kernel numbers a thread's CPU clock; `pthread_getcpuclockid` does the same.
        let clock = !self.0 << 3 | 6;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for the write.
        unsafe { libc::clock_gettime(clock, &raw mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The thread's return addresses, innermost first, if it sleeps in the kernel. One that is
    /// running has none to give: taking them would mean interrupting it.
    pub(crate) fn backtrace(self) -> Vec<usize> {
        #[cfg(feature = "backtrace")]
        // A thread that makes one short call after another may need several tries.
        if let Some(trace) = (0..4).find_map(|_| super::blocked_stack::of(self.0)) {
            return trace;
        }
        Vec::new()
    }
}
