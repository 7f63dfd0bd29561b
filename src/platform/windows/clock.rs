//! The monotonic clock, as plain nanoseconds.
#![allow(unsafe_code)]

use std::time::Instant;

use once_cell::sync::Lazy;
use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessTimes};

/// The first reading. As on other systems, zero is long ago.
const START: u64 = 1 << 40;

/// The clock that `Instant` reads.
#[inline]
pub(crate) fn monotonic_nanos() -> u64 {
    static FIRST: Lazy<Instant> = Lazy::new(Instant::now);
    START + FIRST.elapsed().as_nanos() as u64
}

/// The cheaper clocks here drift from that one, so there is no coarse one.
pub(crate) use monotonic_nanos as coarse_nanos;

/// The CPU time that all of the process's threads have used.
pub(crate) fn process_cpu_nanos() -> u64 {
    let mut times = [FILETIME::default(); 4];
    let [created, ended, kernel, user] = &mut times;
    // SAFETY: all four are valid for the writes, and the process's own handle is always valid.
    unsafe { GetProcessTimes(GetCurrentProcess(), created, ended, kernel, user) };
    let ticks = |at: &FILETIME| (u64::from(at.dwHighDateTime) << 32) | u64::from(at.dwLowDateTime);
    (ticks(kernel) + ticks(user)) * 100
}
