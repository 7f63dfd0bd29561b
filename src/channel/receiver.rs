//! The receiving end.

use std::fmt;
use std::iter::FusedIterator;
use std::pin::pin;
use std::time::Duration;

use super::error::{RecvError, TryRecvError};
use super::operation::Operation;
use super::shared::{End, finish_receive};
use super::state::{Side, Waiter};
use crate::cancel::timeout;
use crate::error::Cancelled;
use crate::lowlevel::{checkpoint, wake, wake_may_wait, waker};

/// Receives items from a [channel](super). Clone it, or share it by reference, for many receivers;
/// each item goes to one. Dropping the last one closes the channel and drops what is buffered.
pub struct Receiver<T>(pub(super) End<T>);

impl<T> Receiver<T> {
    /// Receives the oldest item, waiting behind earlier receivers while there is none.
    ///
    /// # Errors
    ///
    /// If the channel is closed and empty.
    ///
    /// # Cancellation
    ///
    /// Fails taking nothing, even if there is an item. One that was handed over before the cancel
    /// was noticed is returned as a success.
    #[inline(always)]
    #[doc(alias = "take")]
    pub fn recv(&self) -> Result<T, RecvError> {
        checkpoint()?;
        let mut state = self.0.channel.lock();
        match state.take() {
            Ok((item, sender)) => {
                finish_receive(state, sender, wake_may_wait);
                return Ok(item);
            }
            Err(TryRecvError::Closed) => return Err(RecvError::Closed),
            Err(TryRecvError::Empty) => {}
        }
        let slot = pin!(Waiter::slot(None));
        let mut operation = Operation::new(&self.0.channel, Side::Receive, slot);
        operation.enlist(state, waker(), None, wake_may_wait);
        operation.wait()?;
        operation.item().take().ok_or_else(RecvError::closed)
    }

    /// Receives a batch of at least one item and at most `max`, oldest first.
    ///
    /// It waits for the first item for as long as that takes. It then goes on gathering until the
    /// batch is full, `linger` has passed, or the channel is closed and empty. With a `linger` of
    /// zero it takes only what is there already.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (sender, receiver) = loomlet::channel::bounded(16);
    /// (1..=5).try_for_each(|row| sender.send(row))?;
    /// let linger = Duration::from_millis(5);
    /// assert_eq!(receiver.recv_batch(3, linger)?, [1, 2, 3]); // full at once
    /// assert_eq!(receiver.recv_batch(3, linger)?, [4, 5]); // after 5 ms
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the channel is closed and empty before the first item.
    ///
    /// # Cancellation
    ///
    /// Returns what it has gathered, and fails only if that is nothing.
    ///
    /// # Panics
    ///
    /// If `max` is zero.
    #[track_caller]
    #[doc(alias("recv_many", "chunks_timeout"))]
    pub fn recv_batch(&self, max: usize, linger: Duration) -> Result<Vec<T>, RecvError> {
        assert!(max > 0, "a batch of 0 items could hold nothing; use a `max` of 1 or more");
        let first = self.recv()?;
        let available = self.0.channel.lock().available().min(max - 1);
        let mut batch = Vec::with_capacity(1 + available);
        batch.push(first);
        timeout(linger, || {
            batch.extend(self.try_iter().take(available));
            let room = max - batch.len();
            batch.extend(std::iter::from_fn(|| self.recv().ok()).take(room));
        });
        Ok(batch)
    }

    /// Receives an item if one is buffered, or a sender is waiting.
    ///
    /// # Errors
    ///
    /// If there is none; the error says whether more can come.
    #[inline]
    #[doc(alias("poll", "remove"))]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        let mut state = self.0.channel.lock();
        let (item, sender) = state.take()?;
        finish_receive(state, sender, wake);
        Ok(item)
    }

    /// Receives until the channel is closed and empty.
    ///
    /// # Cancellation
    ///
    /// Gives one `Err` and ends, so that a cancel is not mistaken for the end of the input.
    pub fn iter(&self) -> Iter<T> {
        self.clone().into_iter()
    }

    /// Receives for as long as that needs no waiting.
    #[doc(alias = "drainTo")]
    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    /// Closes the channel for all. Waiting senders get their items back, and what is buffered can
    /// still be received.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether the channel is closed. Items may still be buffered.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// How many items are buffered.
    #[doc(alias = "size")]
    pub fn len(&self) -> usize {
        self.0.channel.lock().buffer.len()
    }

    /// Whether no item is buffered.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many items fit, or `None` if there is no bound.
    pub fn capacity(&self) -> Option<usize> {
        self.0.capacity()
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("Receiver", f)
    }
}

/// The items of a channel; see [`Receiver::iter`].
pub struct Iter<T> {
    receiver: Receiver<T>,
    has_ended: bool,
}

impl<T> Iterator for Iter<T> {
    type Item = Result<T, Cancelled>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let received = self.receiver.recv();
        self.has_ended = received.is_err();
        match received {
            Ok(item) => Some(Ok(item)),
            Err(RecvError::Cancelled(cancelled)) => Some(Err(cancelled)),
            Err(RecvError::Closed) => None,
        }
    }
}

impl<T> FusedIterator for Iter<T> {}

impl<T> fmt::Debug for Iter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.receiver.0.describe("Iter", f)
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = Result<T, Cancelled>;
    type IntoIter = Iter<T>;

    fn into_iter(self) -> Iter<T> {
        Iter { receiver: self, has_ended: false }
    }
}

impl<T> IntoIterator for &Receiver<T> {
    type Item = Result<T, Cancelled>;
    type IntoIter = Iter<T>;

    fn into_iter(self) -> Iter<T> {
        self.iter()
    }
}
