//! For macOS and Windows, where a new OS thread inherits neither an affinity nor a timer slack.

use std::time::Duration;

pub(crate) fn note_initial_cpus() {}

pub(crate) fn with_process_cpus<R>(f: impl FnOnce() -> R) -> R {
    f()
}

pub(crate) use with_process_cpus as with_initial_cpus;

pub(crate) fn process_cpu_count() -> Option<u32> {
    None
}

/// The timers' resolution is the whole process's, and so the program's to set.
pub(crate) fn sleep_punctually(time: Duration, sleep: impl FnOnce(Duration)) {
    sleep(time);
}
