//! What the two ends of a channel have in common: a counted handle, and a place in line.

use std::fmt;
use std::ops::DerefMut;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;

use super::line::ALONE;
use super::slot::Slot;
use super::state::{Choice, Side, State, Waiter};
use crate::engine::wake;
use crate::error::Cancelled;
use crate::lowlevel::{Ticket, WaitKind, park};
use crate::shim::{SpinLock, SpinLockGuard};

pub(super) type Channel<T> = SpinLock<State<T>>;

/// Lets go of the lock, and only then wakes.
#[inline(always)]
pub(super) fn unlock_and_wake<T>(state: SpinLockGuard<'_, State<T>>, waker: Option<Waker>) {
    drop(state);
    if let Some(waker) = waker {
        wake(waker);
    }
}

/// One handle to one side. The last of either side closes the channel.
pub(super) struct End<T> {
    pub(super) channel: Arc<Channel<T>>,
    side: Side,
}

impl<T> End<T> {
    pub(super) fn pair(capacity: usize) -> (Self, Self) {
        let channel = Arc::new(SpinLock::new(State::new(capacity)));
        (Self { channel: channel.clone(), side: Side::Send }, Self { channel, side: Side::Receive })
    }

    pub(super) fn close(&self) {
        let wakers = self.channel.lock().close();
        wakers.into_iter().for_each(wake);
    }

    pub(super) fn capacity(&self) -> Option<usize> {
        Some(self.channel.lock().capacity).filter(|capacity| *capacity != usize::MAX)
    }

    pub(super) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.channel.lock();
        let (len, is_closed) = (state.buffer.len(), state.is_closed);
        drop(state);
        f.debug_struct(name)
            .field("len", &len)
            .field("capacity", &self.capacity())
            .field("is_closed", &is_closed)
            .finish()
    }
}

impl<T> Clone for End<T> {
    fn clone(&self) -> Self {
        self.channel.lock().handles[self.side as usize] += 1;
        Self { channel: self.channel.clone(), side: self.side }
    }
}

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        let mut state = self.channel.lock();
        state.handles[self.side as usize] -= 1;
        if state.handles[self.side as usize] > 0 {
            return;
        }
        let wakers = state.close();
        // Items that nobody can receive go now: someone may be waiting for their destructors.
        let _unreachable =
            matches!(self.side, Side::Receive).then(|| std::mem::take(&mut state.buffer));
        drop(state);
        wakers.into_iter().for_each(wake);
    }
}

/// One operation's slot, and its place in line while that is lent. Dropping it leaves the line.
///
/// Afterwards the slot tells what happened: a served sender's is empty, a served receiver's full.
pub(super) struct Place<'a, T, S: DerefMut<Target = Slot<Waiter<T>>>> {
    pub(super) channel: &'a Channel<T>,
    pub(super) side: Side,
    ticket: Ticket,
    slot: Pin<S>,
}

impl<'a, T, S: DerefMut<Target = Slot<Waiter<T>>>> Place<'a, T, S> {
    #[inline(always)]
    pub(super) fn new(channel: &'a Channel<T>, side: Side, slot: Pin<S>) -> Self {
        Self { channel, side, ticket: ALONE, slot }
    }

    #[inline(always)]
    pub(super) fn item(&mut self) -> &mut Option<T> {
        &mut self.slot.as_mut().get().item
    }

    #[inline(always)]
    pub(super) fn is_in_line(&self) -> bool {
        self.slot.is_lent()
    }

    #[inline(always)]
    pub(super) fn enlist(
        &mut self,
        mut state: SpinLockGuard<'_, State<T>>,
        waker: Waker,
        choice: Option<Arc<Choice>>,
    ) {
        let waiter = self.slot.as_mut().get();
        (waiter.waker, waiter.choice) = (Some(waker), choice);
        let watcher;
        (self.ticket, watcher) = state.enlist(self.side, self.slot.as_mut().lend());
        unlock_and_wake(state, watcher);
    }

    /// Waits until it is served or the channel closes.
    #[inline(always)]
    pub(super) fn wait(&mut self) -> Result<(), Cancelled> {
        loop {
            if let Err(cancelled) = park(WaitKind::Channel.wait()) {
                return if self.leave() { Err(cancelled) } else { Ok(()) };
            }
            if !self.is_in_line() {
                return Ok(());
            }
        }
    }

    /// Leaves the line, and says whether it was still in it.
    #[inline(always)]
    pub(super) fn leave(&mut self) -> bool {
        self.is_in_line() && self.withdraw()
    }

    #[cold]
    fn withdraw(&self) -> bool {
        let mut state = self.channel.lock();
        self.is_in_line() && state.line(self.side).remove(self.ticket).is_some()
    }

    /// Has `waker` woken in place of the last one, and says whether it is still in line.
    pub(super) fn renew(&mut self, waker: &Waker) -> bool {
        self.is_in_line() && {
            let mut waker = Some(waker.clone());
            let mut state = self.channel.lock();
            let waiter = state.line(self.side).get_mut(self.ticket).filter(|_| self.is_in_line());
            waiter.map(|waiter| std::mem::swap(&mut waiter.waker, &mut waker)).is_some()
        }
    }
}

impl<T, S: DerefMut<Target = Slot<Waiter<T>>>> Drop for Place<'_, T, S> {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
    }
}
