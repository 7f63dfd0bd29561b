//! A queue that needs no allocation while it is short.

use std::collections::VecDeque;

const INLINE: usize = 4;

/// The oldest items are `first[taken..added]`, and the rest follow in `later`.
pub(super) struct Queue<T> {
    first: [Option<T>; INLINE],
    taken: u8,
    added: u8,
    later: VecDeque<T>,
}

impl<T> Queue<T> {
    pub(super) const fn new() -> Self {
        Self { first: [const { None }; INLINE], taken: 0, added: 0, later: VecDeque::new() }
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        match self.first.get_mut(usize::from(self.added)) {
            Some(slot) => (*slot, self.added) = (Some(item), self.added + 1),
            None => self.later.push_back(item),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        if self.taken == self.added {
            return self.later.pop_front();
        }
        self.taken += 1;
        self.first[usize::from(self.taken) - 1].take()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.taken == self.added && self.later.is_empty()
    }

    #[inline]
    pub(super) fn front_mut(&mut self) -> Option<&mut T> {
        if self.taken == self.added {
            return self.later.front_mut();
        }
        self.first[usize::from(self.taken)].as_mut()
    }

    /// Oldest first.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let first = self.first.iter_mut().flatten();
        first.chain(&mut self.later)
    }
}
