//! The waiters on one side of a channel.

use crate::lowlevel::{Ticket, WaitQueue};

/// Stands for the place of a waiter that found the line empty. A `WaitQueue` never issues it.
pub(super) const ALONE: Ticket = Ticket(0);

/// A [`WaitQueue`] with a place in front for a waiter that finds it empty, which most do.
///
/// That place's ticket is used again, so only a waiter that is still in line may show its own.
pub(super) struct Line<T> {
    first: Option<T>,
    rest: WaitQueue<T>,
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self { first: None, rest: WaitQueue::new() }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, waiter: T) -> Ticket {
        if self.first.is_some() || !self.rest.is_empty() {
            return self.rest.push(waiter);
        }
        self.first = Some(waiter);
        ALONE
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<T> {
        if self.first.is_some() {
            return self.first.take();
        }
        self.rest.pop().map(|(_, waiter)| waiter)
    }

    pub(super) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        if ticket == ALONE { self.first.as_mut() } else { self.rest.get_mut(ticket) }
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        if ticket == ALONE { self.first.take() } else { self.rest.remove(ticket) }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(self.rest.iter())
    }
}
