//! How much memory the process takes.
#![allow(unsafe_code)]

/// The share of the machine's memory that is in use, on systems that have no `/proc` to tell.
pub(crate) fn memory_share() -> Option<f64> {
    None
}

/// How many page faults this OS thread has had. Some sandboxes, such as gVisor, do not count them.
pub(crate) fn page_faults() -> Option<u64> {
    // SAFETY: all zeros is a valid `usage`, and it is valid for the write.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage
    };
    (usage.ru_minflt > 0).then_some(usage.ru_minflt as u64)
}
