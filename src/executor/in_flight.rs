//! A count of work in flight that can be closed, and waited on until it has drained.

use std::task::Waker;

use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, WaitQueue, park, waker};
use crate::shim::{SpinLock, SpinLockGuard};

#[derive(Debug, Default)]
pub(super) struct InFlight(SpinLock<State>);

#[derive(Debug, Default)]
struct State {
    count: Count,
    waiters: WaitQueue<Waker>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub(super) in_flight: usize,
    pub(super) is_closed: bool,
}

impl Count {
    pub(super) fn is_drained(self) -> bool {
        self.is_closed && self.in_flight == 0
    }
}

impl InFlight {
    pub(super) fn count(&self) -> Count {
        self.0.lock().count
    }

    /// Counts one in, if `admit` agrees.
    #[inline]
    pub(super) fn enter<E>(&self, admit: impl FnOnce(Count) -> Result<(), E>) -> Result<(), E> {
        let mut state = self.0.lock();
        admit(state.count).map(|()| state.count.in_flight += 1)
    }

    #[inline]
    pub(super) fn leave(&self) {
        let mut state = self.0.lock();
        state.count.in_flight -= 1;
        wake_if_drained(state);
    }

    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        state.count.is_closed = true;
        wake_if_drained(state);
    }

    /// Waits until it is closed and empty. If it is, this succeeds even in a cancelled region.
    pub(super) fn wait(&self) -> Result<(), Cancelled> {
        let waker = waker();
        loop {
            let mut state = self.0.lock();
            if state.count.is_drained() {
                return Ok(());
            }
            let ticket = state.waiters.push(waker.clone());
            drop(state);
            let parked = park(WaitKind::Scope.wait());
            self.0.lock().waiters.remove(ticket);
            parked?;
        }
    }
}

#[inline]
fn wake_if_drained(mut state: SpinLockGuard<'_, State>) {
    if state.count.is_drained() {
        let mut waiters = std::mem::take(&mut state.waiters);
        drop(state);
        while let Some((_, waiter)) = waiters.pop() {
            waiter.wake();
        }
    }
}
