//! What a channel keeps under its lock.
//!
//! Whoever finds a waiter does its operation for it, through the slot that it lent, and takes it
//! out of line. A waiter that gives up takes the same lock: if it is still in line nothing has
//! happened, and otherwise its slot shows what did. So no item is lost and nobody is overtaken.
//!
//! Async receivers may be dropped at any moment, so they are handed nothing. They only watch, and
//! are woken to try again.
//!
//! Wakers may be foreign, so they leave here to be woken or dropped once the lock is let go.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::error::{TryRecvError, TrySendError};
use super::line::Line;
use super::slot::{Loan, Slot};
use crate::lowlevel::{Ticket, WaitQueue};
use crate::shim::AtomicBool;
use crate::shim::Ordering::{AcqRel, Acquire};

/// A buffer that empties keeps this much of its memory.
const KEPT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Send,
    Receive,
}

/// Shared by the waiters of one `select`, of which only the first to be claimed is served.
#[derive(Default)]
pub(super) struct Choice(AtomicBool);

impl Choice {
    pub(super) fn is_made(&self) -> bool {
        self.0.load(Acquire)
    }
}

pub(super) struct Waiter<T> {
    pub(super) item: Option<T>,
    pub(super) waker: Option<Waker>,
    pub(super) choice: Option<Arc<Choice>>,
}

impl<T> Waiter<T> {
    #[inline(always)]
    pub(super) fn slot(item: Option<T>) -> Slot<Self> {
        Slot::new(Self { item, waker: None, choice: None })
    }

    #[inline]
    fn claim(&self) -> bool {
        self.choice.as_ref().is_none_or(|choice| !choice.0.swap(true, AcqRel))
    }
}

pub(super) struct State<T> {
    pub(super) buffer: VecDeque<T>,
    pub(super) capacity: usize,
    pub(super) is_closed: bool,
    /// How many handles each side has.
    pub(super) handles: [usize; 2],
    lines: [Line<Loan<Waiter<T>>>; 2],
    pub(super) watchers: WaitQueue<Waker>,
}

impl<T> State<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            buffer: VecDeque::new(),
            capacity,
            is_closed: false,
            handles: [1, 1],
            lines: [Line::new(), Line::new()],
            watchers: WaitQueue::new(),
        }
    }

    /// Sends without waiting, and says whom to wake.
    #[inline(always)]
    pub(super) fn put(&mut self, item: T) -> Result<Option<Waker>, TrySendError<T>> {
        if let Some(mut receiver) = self.claim(Side::Receive) {
            receiver.item = Some(item);
            Ok(receiver.waker.take())
        } else if self.is_closed {
            Err(TrySendError::Closed(item))
        } else if self.buffer.len() < self.capacity {
            self.buffer.push_back(item);
            Ok(self.next_watcher())
        } else {
            Err(TrySendError::Full(item))
        }
    }

    /// Receives without waiting, and says whom to wake.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Result<(T, Option<Waker>), TryRecvError> {
        let first = self.buffer.pop_front();
        if let Some(mut sender) = self.claim(Side::Send) {
            let offered = sender.item.take().expect("a waiting sender has an item");
            let Some(first) = first else { return Ok((offered, sender.waker.take())) };
            self.buffer.push_back(offered);
            return Ok((first, sender.waker.take()));
        }
        let Some(first) = first else {
            return Err(if self.is_closed { TryRecvError::Closed } else { TryRecvError::Empty });
        };
        let kept = (KEPT_BYTES / size_of::<T>().max(1)).max(4);
        if self.buffer.is_empty() && self.buffer.capacity() > kept {
            self.buffer.shrink_to(kept);
        }
        Ok((first, None))
    }

    /// Joins a line, and says whom to wake: a waiting sender's item is there for a watcher to take.
    #[inline(always)]
    pub(super) fn enlist(
        &mut self,
        side: Side,
        waiter: Loan<Waiter<T>>,
    ) -> (Ticket, Option<Waker>) {
        let watcher = match side {
            Side::Send => self.next_watcher(),
            Side::Receive => None,
        };
        (self.line(side).push(waiter), watcher)
    }

    /// Whether an operation might not have to wait. The waiters of `own` are no partners for it.
    pub(super) fn is_ready(&self, side: Side, own: Option<&Arc<Choice>>) -> bool {
        let (has_buffer, partners) = match side {
            Side::Send => (self.buffer.len() < self.capacity, Side::Receive),
            Side::Receive => (!self.buffer.is_empty(), Side::Send),
        };
        let is_partner = |waiter: &Loan<Waiter<T>>| {
            waiter.choice.as_ref().is_none_or(|choice| {
                !choice.is_made() && own.is_none_or(|own| !Arc::ptr_eq(own, choice))
            })
        };
        has_buffer || self.is_closed || self.lines[partners as usize].iter().any(is_partner)
    }

    /// Sends every waiter away with its slot as it was, and says whom to wake.
    pub(super) fn close(&mut self) -> Vec<Waker> {
        self.is_closed = true;
        let mut wakers = Vec::from_iter(std::iter::from_fn(|| self.next_watcher()));
        for side in [Side::Send, Side::Receive] {
            wakers.extend(std::iter::from_fn(|| self.claim(side)?.waker.take()));
        }
        wakers
    }

    #[inline(always)]
    pub(super) fn line(&mut self, side: Side) -> &mut Line<Loan<Waiter<T>>> {
        &mut self.lines[side as usize]
    }

    #[inline(always)]
    pub(super) fn next_watcher(&mut self) -> Option<Waker> {
        self.watchers.pop().map(|(_, waker)| waker)
    }

    /// Removes the longest waiter, passing over those whose `select` has chosen otherwise.
    #[inline(always)]
    fn claim(&mut self, side: Side) -> Option<Loan<Waiter<T>>> {
        loop {
            let waiter = self.line(side).pop()?;
            if waiter.claim() {
                return Some(waiter);
            }
        }
    }
}
