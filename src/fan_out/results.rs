//! Where the subtasks of a fan-out leave their results for one consumer.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, wait_for};
use crate::shim::{SpinLock, SpinLockGuard};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Input,
    Completion,
}

/// A subtask's value, or what joining it would fail with.
pub(super) type Joined<T> = Result<T, Cancelled>;

/// The next result, or `None` after the last, or why the wait for it was cut short.
pub(super) type Taken<T> = Result<Option<Joined<T>>, Cancelled>;

pub(super) struct Results<T> {
    order: Order,
    state: SpinLock<State<T>>,
}

struct State<T> {
    /// The results from number `taken` on. In input order, one that is still to come leaves a gap.
    queue: VecDeque<Option<Joined<T>>>,
    taken: usize,
    /// How many results there will be, once that is known.
    total: Option<usize>,
    failure: Option<Cancelled>,
    consumer: Option<Waker>,
}

impl<T> Results<T> {
    pub(super) fn new(order: Order) -> Self {
        let state =
            State { queue: VecDeque::new(), taken: 0, total: None, failure: None, consumer: None };
        Self { order, state: SpinLock::new(state) }
    }

    /// Adds the result of item number `index`.
    #[inline]
    pub(super) fn put(&self, index: usize, result: Joined<T>) {
        let mut state = self.state.lock();
        let position = match self.order {
            Order::Input => index - state.taken,
            Order::Completion => state.queue.len(),
        };
        if position >= state.queue.len() {
            state.queue.resize_with(position + 1, || None);
        }
        state.queue[position] = Some(result);
        if position == 0 {
            unlock_and_wake(state);
        }
    }

    pub(super) fn set_total(&self, total: usize) {
        let mut state = self.state.lock();
        state.total = Some(total);
        if state.taken == total {
            unlock_and_wake(state);
        }
    }

    /// Says that the input was cut off. The consumer gets `cancelled` once no result is ready.
    pub(super) fn fail(&self, cancelled: Cancelled) {
        let mut state = self.state.lock();
        state.failure = Some(cancelled);
        unlock_and_wake(state);
    }

    /// The next result if it is ready, or `None` after the last.
    #[inline]
    pub(super) fn try_take(&self) -> Poll<Taken<T>> {
        self.state.lock().take()
    }

    /// Waits for the next result. Fails if the caller is cancelled first.
    #[inline]
    pub(super) fn take(&self) -> Taken<T> {
        wait_for(WaitKind::Join.wait(), |waker| {
            let mut state = self.state.lock();
            let taken = state.take();
            if taken.is_pending() {
                state.consumer = Some(waker.clone());
            }
            taken
        })?
    }
}

impl<T> State<T> {
    #[inline]
    fn take(&mut self) -> Poll<Taken<T>> {
        if let Some(result) = self.queue.pop_front_if(|next| next.is_some()) {
            self.taken += 1;
            Poll::Ready(Ok(result))
        } else if self.total == Some(self.taken) {
            Poll::Ready(Ok(None))
        } else {
            self.failure.map_or(Poll::Pending, |cancelled| Poll::Ready(Err(cancelled)))
        }
    }
}

#[inline]
fn unlock_and_wake<T>(mut state: SpinLockGuard<'_, State<T>>) {
    let consumer = state.consumer.take();
    drop(state);
    consumer.into_iter().for_each(Waker::wake);
}
