//! A scope's limit on how many subtasks run at once.

use std::collections::BTreeMap;
use std::task::Waker;

use crate::engine::Unstarted;
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, wait_for};
use crate::shim::SpinLock;

pub(super) struct Limit {
    places: usize,
    state: SpinLock<State>,
}

#[derive(Default)]
struct State {
    running: usize,
    /// Subtasks forked by subtasks, by thread id. They go before the body's.
    queued: BTreeMap<u64, Unstarted>,
    body: Option<Waker>,
}

impl Limit {
    pub(super) fn new(places: usize) -> Self {
        Self { places, state: SpinLock::default() }
    }

    /// Waits until the body may take a place.
    pub(super) fn wait_for_place(&self) -> Result<(), Cancelled> {
        let take = |waker: &Waker| {
            let mut state = self.state.lock();
            if state.running < self.places {
                state.running += 1;
                return std::task::Poll::Ready(());
            }
            state.body = Some(waker.clone());
            std::task::Poll::Pending
        };
        checkpoint().and_then(|()| wait_for(WaitKind::Permit.wait(), take))
    }

    /// Takes a place for `subtask` and gives it back to be started, or queues it.
    pub(super) fn admit_or_queue(&self, id: u64, subtask: Unstarted) -> Option<Unstarted> {
        let mut state = self.state.lock();
        if state.running < self.places {
            state.running += 1;
            return Some(subtask);
        }
        state.queued.insert(id, subtask)
    }

    /// Takes a subtask out of the queue, to be started beyond the limit in its joiner's place.
    pub(super) fn jump_queue(&self, id: u64) -> Option<Unstarted> {
        let mut state = self.state.lock();
        state.queued.remove(&id).inspect(|_| state.running += 1)
    }

    /// Gives up a place, and returns the queued subtask that takes it.
    pub(super) fn leave(&self) -> Option<Unstarted> {
        let mut state = self.state.lock();
        if state.running <= self.places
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
