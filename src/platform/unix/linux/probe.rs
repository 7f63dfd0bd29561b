//! Looking at an OS thread from outside: whether it is blocked, and where it is.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use once_cell::sync::Lazy;

use crate::platform::walk_stack;

/// Ignored by default, and expected to come spuriously.
const SIGNAL: c_int = libc::SIGURG;
const MAX_FRAMES: usize = 256;
const PATIENCE: Duration = Duration::from_millis(100);

/// The thread whose stack is wanted; its handler sets this to zero when it has answered.
static WANTED: AtomicI32 = AtomicI32::new(0);
static FRAMES: [AtomicUsize; MAX_FRAMES] = [const { AtomicUsize::new(0) }; MAX_FRAMES];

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

    /// Interrupts the thread for its return addresses, innermost first; none if it does not answer.
    /// A system call that it is in restarts, or fails with `EINTR` if it is of a kind that cannot.
    pub(crate) fn backtrace(self) -> Vec<usize> {
        static ONE_AT_A_TIME: Lazy<Mutex<()>> = Lazy::new(|| {
            // The unwinder sets itself up on first use, which a handler must not be the one to do.
            walk_stack(|_, _| false);
            // SAFETY: `answer` allocates nothing, and takes no lock of the program's. An unwinder
            // without `_dl_find_object` takes the loader's, which glibc lets its holder take again.
            _ = unsafe { signal_hook::low_level::register(SIGNAL, answer) };
            Mutex::default()
        });
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        WANTED.store(self.0, Release);
        // SAFETY: the call takes only integers, and reaches only this process.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, SIGNAL) };
        let asked = Instant::now();
        while WANTED.load(Acquire) != 0 && asked.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(50));
        }
        if WANTED.swap(0, Acquire) != 0 {
            return Vec::new();
        }
        FRAMES.iter().map(|frame| frame.load(Relaxed)).take_while(|&address| address != 0).collect()
    }
}

fn answer() {
    let Probe(own, _) = Probe::current();
    if WANTED.load(Acquire) != own {
        return;
    }
    FRAMES.iter().for_each(|frame| frame.store(0, Relaxed));
    let mut frames = FRAMES.iter();
    walk_stack(|instruction, _| {
        frames.next().map(|frame| frame.store(instruction, Relaxed)).is_some()
    });
    _ = WANTED.compare_exchange(own, 0, Release, Relaxed);
}
