//! Freeing a mapping's pages. macOS has no `mlockall`, and leaves nothing out of a core file.

use std::ops::Range;

use super::memory::Mapping;

impl Mapping {
    /// Marks the pages of `part` as free. The kernel takes them when it needs them.
    pub(super) fn discard(&self, part: Range<usize>) {
        _ = self.advise(part, libc::MADV_FREE);
    }

    pub(super) fn exclude_from_core_dumps(&self, _: Range<usize>) {}

    pub(super) fn is_locked(&self, _: &Range<usize>) -> bool {
        false
    }

    pub(super) fn lock_on_fault(&self) {}
}
