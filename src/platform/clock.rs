//! The monotonic clock, as plain nanoseconds.
#![allow(unsafe_code)]

#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The clock that `Instant` reads.
#[inline]
pub(crate) fn monotonic_nanos() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// The same clock as of the kernel's last tick: at most 10 ms behind, and several times cheaper.
#[inline]
pub(crate) fn coarse_nanos() -> u64 {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

/// The CPU time that all of the process's threads have used.
pub(crate) fn process_cpu_nanos() -> u64 {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Stops the kernel from adding its default 50 µs of slack to this thread's timed sleeps.
pub(crate) fn sharpen_timers() {
    // SAFETY: the call takes only integers.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
}
