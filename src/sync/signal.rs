//! A line of threads that wait to be told that something happened.
//!
//! Telling a waiter takes it out of line. One that is cancelled takes the same lock, and reports
//! success if it is no longer there. So no signal is spent on a waiter that then fails.

use std::task::Waker;

use crate::error::Cancelled;
use crate::lowlevel::{Ticket, WaitKind, WaitQueue, park, waker};
use crate::shim::Ordering::{Acquire, Release};
use crate::shim::{AtomicU64, SpinLock};

#[derive(Default)]
pub(super) struct Signal {
    line: SpinLock<WaitQueue<Waker>>,
    /// The last ticket told.
    told: AtomicU64,
}

impl Signal {
    pub(super) const fn new() -> Self {
        Self { line: SpinLock::new(WaitQueue::new()), told: AtomicU64::new(0) }
    }

    /// Joins the line. The caller goes on to [`wait`](Self::wait) or [`leave`](Self::leave).
    pub(super) fn enlist(&self) -> Ticket {
        let waker = waker();
        self.line.lock().push(waker)
    }

    /// Says whether `ticket` had yet to be told.
    pub(super) fn leave(&self, ticket: Ticket) -> bool {
        self.line.lock().remove(ticket).is_some()
    }

    #[inline]
    pub(super) fn wait(&self, ticket: Ticket) -> Result<(), Cancelled> {
        while self.told.load(Acquire) < ticket.0 {
            if let Err(cancelled) = park(WaitKind::Condition.wait()) {
                return if self.leave(ticket) { Err(cancelled) } else { Ok(()) };
            }
        }
        Ok(())
    }

    pub(super) fn tell_one(&self) {
        let longest = self.next(&mut self.line.lock());
        longest.into_iter().for_each(Waker::wake);
    }

    pub(super) fn tell_all(&self) {
        let mut line = self.line.lock();
        let all = Vec::from_iter(std::iter::from_fn(|| self.next(&mut line)));
        drop(line);
        all.into_iter().for_each(Waker::wake);
    }

    pub(super) fn waiters(&self) -> usize {
        self.line.lock().len()
    }

    fn next(&self, line: &mut WaitQueue<Waker>) -> Option<Waker> {
        let (ticket, waker) = line.pop()?;
        self.told.store(ticket.0, Release);
        Some(waker)
    }
}
