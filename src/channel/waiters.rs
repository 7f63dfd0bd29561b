//! The queue of waiters on one side of a channel.

use crate::lowlevel::{Ticket, WaitQueue};

/// Where a waiter is in its queue. `First` is used again by later waiters, so a position is valid
/// only while its waiter is known to be queued.
#[derive(Clone, Copy)]
pub(super) enum Position {
    First,
    Later(Ticket),
}

/// A [`WaitQueue`] with inline room for a waiter that finds it empty, which most do.
pub(super) struct Waiters<T> {
    first: Option<T>,
    rest: WaitQueue<T>,
}

impl<T> Waiters<T> {
    pub(super) fn new() -> Self {
        Self { first: None, rest: WaitQueue::new() }
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, waiter: T) -> Position {
        if self.first.is_some() || !self.rest.is_empty() {
            return Position::Later(self.rest.push(waiter));
        }
        self.first = Some(waiter);
        Position::First
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<T> {
        if self.first.is_some() {
            return self.first.take();
        }
        self.rest.pop().map(|(_, waiter)| waiter)
    }

    pub(super) fn get_mut(&mut self, position: Position) -> Option<&mut T> {
        match position {
            Position::First => self.first.as_mut(),
            Position::Later(ticket) => self.rest.get_mut(ticket),
        }
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<T> {
        match position {
            Position::First => self.first.take(),
            Position::Later(ticket) => self.rest.remove(ticket),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(self.rest.iter())
    }
}
