//! What the two ends of a channel have in common: a counted handle to its state.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use super::state::{Side, State};
use crate::engine::FailureOrder;
use crate::lowlevel::wake;
use crate::shim::{SpinLock, SpinLockGuard};

pub(super) type Channel<T> = SpinLock<State<T>>;

/// Releases the lock, and only then calls `wake`.
#[inline(always)]
pub(super) fn unlock_and_wake<T>(
    state: SpinLockGuard<'_, State<T>>,
    waker: Option<Waker>,
    wake: impl FnOnce(Waker),
) {
    drop(state);
    if let Some(waker) = waker {
        wake(waker);
    }
}

/// Like [`unlock_and_wake`], after a receive. It also frees a large buffer that is now empty.
#[inline(always)]
pub(super) fn finish_receive<T>(
    mut state: SpinLockGuard<'_, State<T>>,
    sender: Option<Waker>,
    wake: impl FnOnce(Waker),
) {
    if state.has_idle_memory() {
        std::hint::cold_path();
        let _buffer = std::mem::take(&mut state.buffer);
        return unlock_and_wake(state, sender, wake);
    }
    unlock_and_wake(state, sender, wake);
}

/// One handle to one side. The last of either side closes the channel.
pub(super) struct End<T> {
    pub(super) channel: Arc<Channel<T>>,
    /// A copy that can be read without the lock.
    pub(super) is_bounded: bool,
    side: Side,
}

impl<T> End<T> {
    pub(super) fn pair(capacity: usize) -> (Self, Self) {
        let channel = Arc::new(SpinLock::new(State::new(capacity)));
        let end = |channel, side| Self { channel, is_bounded: capacity != usize::MAX, side };
        (end(channel.clone(), Side::Send), end(channel, Side::Receive))
    }

    pub(super) fn close(&self) {
        let state = self.channel.lock();
        state.note_close();
        self.close_locked(state);
    }

    pub(super) fn is_closed(&self) -> bool {
        let is_closed = self.channel.lock().is_closed;
        if is_closed {
            FailureOrder::saw_close();
        }
        is_closed
    }

    /// Takes the lock once for each waiter, as there may be very many.
    fn close_locked<'a>(&'a self, mut state: SpinLockGuard<'a, State<T>>) {
        state.is_closed = true;
        while let Some(waker) = state.dismiss_waiter() {
            unlock_and_wake(state, Some(waker), wake);
            state = self.channel.lock();
        }
    }

    pub(super) fn capacity(&self) -> Option<usize> {
        self.is_bounded.then(|| self.channel.lock().capacity)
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
        Self { channel: self.channel.clone(), ..*self }
    }
}

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        let mut state = self.channel.lock();
        // Even if this handle is not the last, the channel may close sooner for its going.
        state.note_close();
        state.handles[self.side as usize] -= 1;
        if state.handles[self.side as usize] > 0 {
            return;
        }
        // Items that nobody can receive go now: someone may be waiting for their destructors.
        let _unreachable =
            matches!(self.side, Side::Receive).then(|| std::mem::take(&mut state.buffer));
        self.close_locked(state);
    }
}
