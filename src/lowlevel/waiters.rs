//! The waiters of a [`WaitList`](super::WaitList): those that are queued, and those that were taken
//! out with no grant and have yet to find that out. A waiter that is neither has been granted.

use std::collections::BTreeMap;

use super::wait_queue::{Ticket, WaitQueue};
use crate::engine::{self, WakeKey};
use crate::error::Cancelled;

/// One waiter.
#[derive(Clone, Copy)]
pub(super) struct Entry<Q> {
    pub(super) request: Q,
    pub(super) key: WakeKey,
    /// How often it has been bypassed, which is the level of stall that will bypass it again.
    pub(super) patience: u8,
}

impl<Q> Entry<Q> {
    /// Whether its carrier has been stuck for longer than its patience.
    #[inline(always)]
    pub(super) fn is_stuck(&self) -> bool {
        engine::stall_level(self.key) >= self.patience.max(1)
    }
}

pub(super) enum Standing<Q> {
    Queued,
    Granted,
    Refused(Cancelled),
    Bypassed(Entry<Q>),
}

pub(super) struct Waiters<Q> {
    queue: WaitQueue<Entry<Q>>,
    /// Few lists ever need this, and it goes when it is empty.
    unusual: Option<Box<Unusual<Q>>>,
}

struct Unusual<Q> {
    set_aside: BTreeMap<Ticket, Standing<Q>>,
    /// Those that are queued again after a bypass. Each was once first, so they go before `queue`.
    returned: BTreeMap<Ticket, Entry<Q>>,
}

impl<Q> Waiters<Q> {
    pub(super) const fn new() -> Self {
        Self { queue: WaitQueue::new(), unusual: None }
    }

    /// How many are queued.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.queue.len() + self.unusual.as_ref().map_or(0, |it| it.returned.len())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn push(&mut self, entry: Entry<Q>) -> Ticket {
        self.queue.push(entry)
    }

    #[inline(always)]
    pub(super) fn first(&mut self) -> Option<(Ticket, &mut Entry<Q>)> {
        if let Some(unusual) = &mut self.unusual {
            std::hint::cold_path();
            if let Some((ticket, entry)) = unusual.returned.iter_mut().next() {
                return Some((*ticket, entry));
            }
        }
        self.queue.front_mut()
    }

    /// Removes the first.
    #[inline(always)]
    pub(super) fn pop(&mut self) {
        if self.unusual.is_none() || self.change(|it| it.returned.pop_first()).is_none() {
            self.queue.pop();
        }
    }

    /// Removes one that is queued.
    pub(super) fn remove(&mut self, ticket: Ticket) {
        if self.queue.remove(ticket).is_none() {
            self.change(|it| it.returned.remove(&ticket));
        }
    }

    /// Keeps the news for a waiter that is no longer queued.
    pub(super) fn set_aside(&mut self, ticket: Ticket, standing: Standing<Q>) {
        self.change(|it| it.set_aside.insert(ticket, standing));
    }

    /// Queues a bypassed waiter again, ahead of all that came after it.
    pub(super) fn put_back(&mut self, ticket: Ticket, entry: Entry<Q>) {
        self.change(|it| it.returned.insert(ticket, entry));
    }

    pub(super) fn is_queued(&mut self, ticket: Ticket) -> bool {
        self.queue.get_mut(ticket).is_some()
            || self.unusual.as_ref().is_some_and(|it| it.returned.contains_key(&ticket))
    }

    pub(super) fn is_granted(&mut self, ticket: Ticket) -> bool {
        !self.is_queued(ticket) && !self.is_set_aside(ticket)
    }

    /// How a waiter stands. If it was set aside, it is now forgotten.
    pub(super) fn take_standing(&mut self, ticket: Ticket) -> Standing<Q> {
        if self.is_queued(ticket) {
            return Standing::Queued;
        }
        let news =
            self.is_set_aside(ticket).then(|| self.change(|it| it.set_aside.remove(&ticket)));
        news.flatten().unwrap_or(Standing::Granted)
    }

    fn is_set_aside(&self, ticket: Ticket) -> bool {
        self.unusual.as_ref().is_some_and(|it| it.set_aside.contains_key(&ticket))
    }

    #[cold]
    fn change<T>(&mut self, f: impl FnOnce(&mut Unusual<Q>) -> T) -> T {
        let new = || Box::new(Unusual { set_aside: BTreeMap::new(), returned: BTreeMap::new() });
        let result = f(self.unusual.get_or_insert_with(new));
        self.unusual.take_if(|it| it.set_aside.is_empty() && it.returned.is_empty());
        result
    }
}
