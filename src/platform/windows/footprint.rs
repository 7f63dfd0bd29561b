//! How much memory the process takes.
#![allow(unsafe_code)]

use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// The process's working set, as a share of the machine's memory.
pub(crate) fn memory_share() -> Option<f64> {
    let (cb, length) = (size_of::<PROCESS_MEMORY_COUNTERS>() as u32, size_of::<MEMORYSTATUSEX>());
    let mut process = PROCESS_MEMORY_COUNTERS { cb, ..Default::default() };
    let mut machine = MEMORYSTATUSEX { dwLength: length as u32, ..Default::default() };
    // SAFETY: each structure is valid for the write, and states its own size.
    let is_known = unsafe {
        K32GetProcessMemoryInfo(GetCurrentProcess(), &raw mut process, cb) != 0
            && GlobalMemoryStatusEx(&raw mut machine) != 0
    };
    is_known.then(|| process.WorkingSetSize as f64 / machine.ullTotalPhys as f64)
}

/// Stacks that are in use are not trimmed here, so no fault counts towards that.
pub(crate) fn page_faults() -> Option<u64> {
    Some(0)
}
