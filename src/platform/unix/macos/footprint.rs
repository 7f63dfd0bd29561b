//! How much memory the process takes.
#![allow(unsafe_code)]

use super::memory::PAGE;

/// The process's physical footprint, as a share of the machine's memory.
pub(crate) fn memory_share() -> Option<f64> {
    // SAFETY: all zeros is a valid `usage`, and it is the structure that this flavour fills in.
    let (status, usage, pages) = unsafe {
        let mut usage: libc::rusage_info_v0 = std::mem::zeroed();
        let buffer = (&raw mut usage).cast();
        let status = libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, buffer);
        (status, usage, libc::sysconf(libc::_SC_PHYS_PAGES))
    };
    (status == 0 && pages > 0)
        .then(|| usage.ri_phys_footprint as f64 / (pages as f64 * *PAGE as f64))
}

/// There is no count of page faults for one OS thread.
pub(crate) fn page_faults() -> Option<u64> {
    None
}
