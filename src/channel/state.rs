//! What a channel keeps under its lock.
//!
//! Whoever finds a waiter does its operation for it, through the slot that it lent, and takes it
//! out of the queue. A waiter that gives up takes the same lock: if it is still queued nothing has
//! happened, and otherwise its slot shows what did. So no item is lost and nobody is overtaken.
//!
//! Async receivers may be dropped at any moment, so they are handed nothing. They only watch, and
//! are woken to try again.
//!
//! A waker may run any code, so callers wake or drop it after they have released the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::error::{TryRecvError, TrySendError};
use super::slot::{Loan, Slot};
use super::waiters::{Position, Waiters};
use crate::engine::FailureOrder;
use crate::lowlevel::WaitQueue;
use crate::shim::AtomicBool;
use crate::shim::Ordering::{AcqRel, Acquire};

/// A buffer that empties is freed if it is larger than this.
const KEPT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Send,
    Receive,
}

impl Side {
    #[inline(always)]
    fn opposite(self) -> Self {
        match self {
            Self::Send => Self::Receive,
            Self::Receive => Self::Send,
        }
    }
}

/// Whether an operation might succeed without waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    /// With a version. If two readings have the same one, it was never ready between them.
    NotReady(u32),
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
    /// For each side, a wrapping count of the changes that could have made it ready.
    versions: [u32; 2],
    waiters: [Waiters<Loan<Waiter<T>>>; 2],
    /// The async receivers.
    pub(super) watchers: WaitQueue<Waker>,
}

impl<T> State<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            buffer: VecDeque::new(),
            capacity,
            is_closed: false,
            handles: [1, 1],
            versions: [0, 0],
            waiters: [Waiters::new(), Waiters::new()],
            watchers: WaitQueue::new(),
        }
    }

    /// Sends without waiting, and says whom to wake.
    #[inline(always)]
    pub(super) fn put(&mut self, item: T) -> Result<Option<Waker>, TrySendError<T>> {
        if self.is_closed {
            FailureOrder::saw_close();
            Err(TrySendError::Closed(item))
        } else if let Some(mut receiver) = self.claim(Side::Receive) {
            receiver.item = Some(item);
            Ok(receiver.waker.take())
        } else if self.buffer.len() < self.capacity {
            self.buffer.push_back(item);
            self.mark_ready(Side::Receive);
            Ok(self.next_watcher())
        } else {
            Err(TrySendError::Full(item))
        }
    }

    /// Receives without waiting, and says whom to wake.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Result<(T, Option<Waker>), TryRecvError> {
        let first = self.buffer.pop_front();
        if !self.is_closed
            && let Some(mut sender) = self.claim(Side::Send)
        {
            let offered = sender.item.take().expect("a waiting sender has an item");
            let Some(first) = first else { return Ok((offered, sender.waker.take())) };
            self.buffer.push_back(offered);
            return Ok((first, sender.waker.take()));
        }
        let Some(first) = first else {
            if !self.is_closed {
                return Err(TryRecvError::Empty);
            }
            FailureOrder::saw_close();
            return Err(TryRecvError::Closed);
        };
        self.mark_ready(Side::Send);
        Ok((first, None))
    }

    /// Called before the channel is closed, or one of its handles is dropped.
    pub(super) fn note_close(&self) {
        if !self.is_closed {
            FailureOrder::note_close();
        }
    }

    /// Whether the buffer is empty, and large enough to be worth freeing.
    #[inline(always)]
    pub(super) fn has_idle_memory(&self) -> bool {
        let kept = KEPT_BYTES.checked_div(size_of::<T>()).map_or(usize::MAX, |kept| kept.max(4));
        self.buffer.is_empty() && self.buffer.capacity() > kept
    }

    /// How many items could be received now: those in the buffer, and those of waiting senders.
    pub(super) fn available(&self) -> usize {
        self.buffer.len() + self.waiters[Side::Send as usize].len()
    }

    /// Joins a queue, and says whom to wake: a waiting sender's item is there for a watcher to take.
    #[inline(always)]
    pub(super) fn enlist(
        &mut self,
        side: Side,
        waiter: Loan<Waiter<T>>,
    ) -> (Position, Option<Waker>) {
        self.mark_ready(side.opposite());
        let watcher = match side {
            Side::Send => self.next_watcher(),
            Side::Receive => None,
        };
        (self.waiters(side).push(waiter), watcher)
    }

    /// The waiters of `own` select are no partners for it. Those of another count even if it has
    /// chosen otherwise: the attempt that follows removes them.
    pub(super) fn readiness(&self, side: Side, own: Option<&Arc<Choice>>) -> Readiness {
        let has_buffer = match side {
            Side::Send => self.buffer.len() < self.capacity,
            Side::Receive => !self.buffer.is_empty(),
        };
        let is_partner = |waiter: &Loan<Waiter<T>>| {
            waiter.choice.as_ref().zip(own).is_none_or(|(choice, own)| !Arc::ptr_eq(choice, own))
        };
        let mut others = self.waiters[side.opposite() as usize].iter();
        if has_buffer || self.is_closed || others.any(is_partner) {
            Readiness::Ready
        } else {
            Readiness::NotReady(self.versions[side as usize])
        }
    }

    /// Removes one waiter of a closed channel with its slot as it was, and says whom to wake.
    pub(super) fn dismiss_waiter(&mut self) -> Option<Waker> {
        self.next_watcher()
            .or_else(|| self.claim(Side::Send).or_else(|| self.claim(Side::Receive))?.waker.take())
    }

    #[inline(always)]
    pub(super) fn waiters(&mut self, side: Side) -> &mut Waiters<Loan<Waiter<T>>> {
        &mut self.waiters[side as usize]
    }

    #[inline(always)]
    fn mark_ready(&mut self, side: Side) {
        self.versions[side as usize] = self.versions[side as usize].wrapping_add(1);
    }

    #[inline(always)]
    pub(super) fn next_watcher(&mut self) -> Option<Waker> {
        self.watchers.pop().map(|(_, waker)| waker)
    }

    /// Removes the longest waiter, passing over those whose `select` has chosen otherwise.
    #[inline(always)]
    fn claim(&mut self, side: Side) -> Option<Loan<Waiter<T>>> {
        loop {
            let waiter = self.waiters(side).pop()?;
            if waiter.claim() {
                return Some(waiter);
            }
        }
    }
}
