//! Guards that lie inside a mapping, and the limit that the other kind runs into.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use once_cell::sync::Lazy;

use super::memory::{Mapping, PAGE};

/// Linux 6.13: makes pages fault without splitting their mapping.
const MADV_GUARD_INSTALL: i32 = 102;

/// Linux 6.15: stands for the calling thread.
const PIDFD_SELF: i32 = -10_000;

/// Whether guards can lie inside a mapping. Emulators accept advice that they ignore, so the probe
/// also checks that the guard faults.
pub(super) static INLINE_GUARDS: Lazy<bool> = Lazy::new(|| {
    Mapping::new(*PAGE, 0).is_ok_and(|probe| {
        probe.install_guard(0..*PAGE).is_ok()
            && probe
                .advise(0..*PAGE, libc::MADV_POPULATE_READ)
                .is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
    })
});

/// How many mappings the kernel allows a process.
pub(super) fn mapping_limit() -> usize {
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(65_530)
}

impl Mapping {
    /// Makes `part` fault for good. Needs [`INLINE_GUARDS`].
    pub(super) fn install_guard(&self, part: Range<usize>) -> io::Result<()> {
        self.advise(part, MADV_GUARD_INSTALL)
    }

    /// Installs many guards and backs many pages with two system calls, which costs less than a call
    /// and a fault for each. It needs Linux 6.15, and returns whether the guards are all in place.
    pub(super) fn prepare(&self, guards: &[Range<usize>], pages: &[Range<usize>]) -> bool {
        self.advise_each(guards, MADV_GUARD_INSTALL) && {
            self.advise_each(pages, libc::MADV_POPULATE_WRITE);
            true
        }
    }

    fn advise_each(&self, parts: &[Range<usize>], advice: i32) -> bool {
        let vector =
            |part: &Range<usize>| libc::iovec { iov_base: self.at(part), iov_len: part.len() };
        let vectors: Vec<_> = parts.iter().map(vector).collect();
        // SAFETY: the ranges are inside this mapping, and the call reaches only this process.
        let done = unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                PIDFD_SELF,
                vectors.as_ptr(),
                vectors.len(),
                advice,
                0,
            )
        };
        usize::try_from(done) == Ok(parts.iter().map(Range::len).sum())
    }
}
