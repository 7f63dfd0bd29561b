//! What pools of stacks hold, and how a trim of them goes.

/// Idle stacks that a pool keeps for good.
pub(super) const WARM: usize = 16;

/// The state of one pool, or the sum of several.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// Stacks that are backed by memory, on loan or idle.
    pub(crate) backed: usize,
    /// How many times a stack has been backed. Each time takes one page fault.
    pub(crate) ever_backed: usize,
    /// Pages that the last deep trim left because frames were in them, beyond one for each stack.
    pub(crate) kept_pages: usize,
    /// Whether so many stacks are idle that they are worth a trim.
    pub(crate) has_surplus: bool,
}

impl Usage {
    /// A pool backs up to an eighth more stacks than it needs, so that many are no surplus.
    #[inline]
    pub(super) fn with_idle(self, idle: usize) -> Self {
        Self { has_surplus: idle > WARM + (self.backed - idle) / 8, ..self }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.backed += other.backed;
        self.ever_backed += other.ever_backed;
        self.kept_pages += other.kept_pages;
        self.has_surplus |= other.has_surplus;
    }
}

/// What one piece of a trim came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trim {
    Done,
    Unfinished,
    /// The next stack has no saved pointer. Its owner, as named when it was taken, may save one
    /// before the next piece. Otherwise that stack is skipped.
    #[cfg_attr(windows, expect(dead_code))]
    NeedsPointer {
        owner: u32,
    },
}
