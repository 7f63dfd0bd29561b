//! A send or a receive that has to wait.

use std::ops::DerefMut;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::shared::{Channel, unlock_and_wake};
use super::slot::Slot;
use super::state::{Choice, Side, State, Waiter};
use super::waiters::Position;
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, wait_for};
use crate::shim::SpinLockGuard;

/// One operation's slot, which it lends to the channel while it is queued. Dropping it, also by a
/// panic, leaves the queue.
///
/// Afterwards the slot tells what happened: a served sender's is empty, a served receiver's full.
pub(super) struct Operation<'a, T, S: DerefMut<Target = Slot<Waiter<T>>>> {
    channel: &'a Channel<T>,
    side: Side,
    position: Position,
    slot: Pin<S>,
}

impl<'a, T, S: DerefMut<Target = Slot<Waiter<T>>>> Operation<'a, T, S> {
    #[inline(always)]
    pub(super) fn new(channel: &'a Channel<T>, side: Side, slot: Pin<S>) -> Self {
        Self { channel, side, position: Position::First, slot }
    }

    #[inline(always)]
    pub(super) fn item(&mut self) -> &mut Option<T> {
        &mut self.slot.as_mut().get().item
    }

    #[inline(always)]
    fn is_queued(&self) -> bool {
        self.slot.is_lent()
    }

    /// Joins the queue and releases the lock. `wake` is for an async receiver that could take the item.
    #[inline(always)]
    pub(super) fn enlist(
        &mut self,
        mut state: SpinLockGuard<'_, State<T>>,
        waker: Waker,
        choice: Option<Arc<Choice>>,
        wake: impl FnOnce(Waker),
    ) {
        let waiter = self.slot.as_mut().get();
        (waiter.waker, waiter.choice) = (Some(waker), choice);
        let watcher;
        (self.position, watcher) = state.enlist(self.side, self.slot.as_mut().lend());
        unlock_and_wake(state, watcher, wake);
    }

    /// Waits until it is served or the channel closes.
    #[inline(always)]
    pub(super) fn wait(&mut self) -> Result<(), Cancelled> {
        let poll = |_: &Waker| if self.is_queued() { Poll::Pending } else { Poll::Ready(()) };
        match wait_for(WaitKind::Channel.wait(), poll) {
            Err(cancelled) if self.leave() => Err(cancelled),
            _ => Ok(()),
        }
    }

    /// Leaves the queue, and says whether it was still in it.
    #[inline(always)]
    pub(super) fn leave(&mut self) -> bool {
        self.is_queued() && self.withdraw()
    }

    #[cold]
    fn withdraw(&self) -> bool {
        let mut state = self.channel.lock();
        self.is_queued() && state.waiters(self.side).remove(self.position).is_some()
    }

    /// Has `waker` woken instead of the last one, and says whether it is still queued.
    pub(super) fn renew(&mut self, waker: &Waker) -> bool {
        self.is_queued() && {
            let mut waker = Some(waker.clone());
            let mut state = self.channel.lock();
            let waiters = self.is_queued().then(|| state.waiters(self.side));
            let waiter = waiters.and_then(|waiters| waiters.get_mut(self.position));
            waiter.map(|waiter| std::mem::swap(&mut waiter.waker, &mut waker)).is_some()
        }
    }
}

impl<T, S: DerefMut<Target = Slot<Waiter<T>>>> Drop for Operation<'_, T, S> {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
    }
}
