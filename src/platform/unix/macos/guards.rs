//! On macOS every guard splits its mapping, but no count of mappings is set as a limit.

use std::io;
use std::ops::Range;

use super::memory::Mapping;

/// Whether guards can lie inside a mapping.
pub(super) static INLINE_GUARDS: &bool = &false;

/// With no limit to budget for, a guard moves only when the kernel refuses a new one.
pub(super) fn mapping_limit() -> usize {
    usize::MAX
}

impl Mapping {
    /// Makes `part` fault for good.
    pub(super) fn install_guard(&self, part: Range<usize>) -> io::Result<()> {
        self.protect(part, true)
    }

    /// Returns whether it has installed all the guards in one go, which no call here can do.
    pub(super) fn prepare(&self, _guards: &[Range<usize>], _pages: &[Range<usize>]) -> bool {
        false
    }
}
