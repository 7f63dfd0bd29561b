//! Freeing and locking a mapping's pages.
//!
//! A process that calls `mlockall` wants no page swapped out, so its stacks stay locked. But most of
//! a stack is never used, so they are locked page by page, at first use.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use super::memory::Mapping;

/// Linux 5.18: like `MADV_DONTNEED`, which refuses locked pages.
const MADV_DONTNEED_LOCKED: i32 = 24;

impl Mapping {
    /// Gives the pages of `part` back to the kernel.
    pub(super) fn discard(&self, part: Range<usize>) {
        if self.advise(part.clone(), libc::MADV_DONTNEED).is_err() {
            _ = self.advise(part, MADV_DONTNEED_LOCKED);
        }
    }

    /// A core file has a zero for each byte of a mapping that was never used.
    pub(super) fn exclude_from_core_dumps(&self, part: Range<usize>) {
        _ = self.advise(part, libc::MADV_DONTDUMP);
    }

    pub(super) fn is_locked(&self, part: &Range<usize>) -> bool {
        // SAFETY: the range is inside this mapping. On anonymous memory the call changes nothing.
        let status = unsafe { libc::msync(self.at(part), part.len(), libc::MS_INVALIDATE) };
        status != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EBUSY)
    }

    /// Locks the whole mapping, as parts that were locked in different ways would not merge.
    pub(super) fn lock_on_fault(&self) {
        let start = self.at(&(0..self.len()));
        // SAFETY: the range is this mapping's, and locking changes no contents.
        unsafe { libc::syscall(libc::SYS_mlock2, start, self.len(), libc::MLOCK_ONFAULT) };
    }

    /// If `part` is locked, unlocks it for the length of `f`.
    pub(super) fn while_unlocked<R>(&self, part: &Range<usize>, f: impl Fn() -> R) -> Option<R> {
        self.is_locked(part).then(|| {
            // SAFETY: the range is inside this mapping, and unlocking changes no contents.
            unsafe { libc::munlock(self.at(part), part.len()) };
            let result = f();
            self.lock_on_fault();
            result
        })
    }
}
