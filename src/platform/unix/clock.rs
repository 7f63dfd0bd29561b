//! The monotonic clock, as plain nanoseconds.
#![allow(unsafe_code)]

/// The clock that `Instant` reads, and a cheaper one that is never far behind it.
#[cfg(target_os = "linux")]
const CLOCKS: [libc::clockid_t; 2] = [libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_COARSE];
/// The approximate clock here promises no bound on its lag.
#[cfg(target_os = "macos")]
const CLOCKS: [libc::clockid_t; 2] = [libc::CLOCK_UPTIME_RAW; 2];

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
    read(CLOCKS[0])
}

/// The same clock as of the kernel's last tick: at most 10 ms behind, and several times cheaper.
#[inline]
pub(crate) fn coarse_nanos() -> u64 {
    read(CLOCKS[1])
}

/// The CPU time that all of the process's threads have used.
pub(crate) fn process_cpu_nanos() -> u64 {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}
