//! A scope's limit on how many subtasks run at once.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use crate::engine::Unstarted;
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, wait_for};
use crate::shim::SpinLock;

pub(super) struct Limit {
    permits: usize,
    state: SpinLock<State>,
}

#[derive(Default)]
struct State {
    running: usize,
    /// Subtasks forked by subtasks, by thread id. They go before the body's.
    queued: BTreeMap<u64, Unstarted>,
    /// The body, while it waits for a permit.
    body: Option<Waker>,
}

impl Limit {
    pub(super) fn new(permits: usize) -> Self {
        Self { permits, state: SpinLock::default() }
    }

    /// Waits until the body gets a permit.
    pub(super) fn acquire(&self) -> Result<(), Cancelled> {
        let take = |waker: &Waker| {
            let mut state = self.state.lock();
            if state.running < self.permits {
                state.running += 1;
                return Poll::Ready(());
            }
            state.body = Some(waker.clone());
            Poll::Pending
        };
        checkpoint().and_then(|()| wait_for(WaitKind::Permit.wait(), take))
    }

    /// Takes a permit for `subtask` and gives it back to be started, or queues it.
    pub(super) fn admit_or_queue(&self, id: u64, subtask: Unstarted) -> Option<Unstarted> {
        let mut state = self.state.lock();
        if state.running < self.permits {
            state.running += 1;
            return Some(subtask);
        }
        state.queued.insert(id, subtask)
    }

    /// Takes a subtask out of the queue, to be started beyond the limit because it is being joined.
    pub(super) fn dequeue(&self, id: u64) -> Option<Unstarted> {
        let mut state = self.state.lock();
        state.queued.remove(&id).inspect(|_| state.running += 1)
    }

    /// Releases a permit, and returns the queued subtask that takes it.
    pub(super) fn release(&self) -> Option<Unstarted> {
        let mut state = self.state.lock();
        if state.running <= self.permits
            && let Some((_, next)) = state.queued.pop_first()
        {
            return Some(next);
        }
        state.running -= 1;
        let body = state.body.take();
        drop(state);
        if let Some(body) = body {
            body.wake();
        }
        None
    }
}
