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
        let install = || self.advise(part.clone(), MADV_GUARD_INSTALL);
        install().or_else(|error| self.while_unlocked(&part, install).unwrap_or(Err(error)))
    }

    /// Installs many guards and backs many unused pages with two system calls, which costs less than
    /// a call and a fault for each. It needs Linux 6.15, and returns whether the guards are in place.
    /// Both lists are of one run of unused stacks, in order.
    pub(super) fn prepare(&self, guards: &[Range<usize>], pages: &[Range<usize>]) -> bool {
        let (install, span) =
            (|| self.install_guards(guards), guards[0].start..pages[pages.len() - 1].end);
        let is_guarded = install() || self.while_unlocked(&span, install) == Some(true);
        if is_guarded {
            self.touch(pages);
        }
        is_guarded
    }

    fn install_guards(&self, parts: &[Range<usize>]) -> bool {
        let vectors: Vec<_> = parts.iter().map(|part| vector(self.at(part), part.len())).collect();
        // SAFETY: the ranges are inside this mapping, and the call reaches only this process.
        let done = unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                PIDFD_SELF,
                vectors.as_ptr(),
                vectors.len(),
                MADV_GUARD_INSTALL,
                0,
            )
        };
        usize::try_from(done) == Ok(parts.iter().map(Range::len).sum())
    }

    /// Writes a zero to each page. `MADV_POPULATE_WRITE` would do, but for each one it takes a lock
    /// that all carriers share. If this fails, the pages are backed when they are first used.
    fn touch(&self, pages: &[Range<usize>]) {
        let mut zeros = vec![0_u8; pages.len()];
        let from = vector(zeros.as_mut_ptr().cast(), zeros.len());
        let to: Vec<_> =
            pages.iter().map(|page| vector(self.at(page), page.len().min(1))).collect();
        // SAFETY: it writes only to this process, inside this mapping, where nothing is in use.
        unsafe { libc::process_vm_writev(libc::getpid(), &from, 1, to.as_ptr(), to.len() as _, 0) };
    }
}

fn vector(start: *mut libc::c_void, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start, iov_len: len }
}
