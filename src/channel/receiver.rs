//! The receiving end.

use std::fmt;
use std::iter::FusedIterator;
use std::pin::pin;

use super::error::{RecvError, TryRecvError};
use super::shared::{End, Place, unlock_and_wake};
use super::state::{Side, Waiter};
use crate::error::Cancelled;
use crate::lowlevel::{checkpoint, waker};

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
                unlock_and_wake(state, sender);
                return Ok(item);
            }
            Err(TryRecvError::Closed) => return Err(RecvError::Closed),
            Err(TryRecvError::Empty) => {}
        }
        let slot = pin!(Waiter::slot(None));
        let mut place = Place::new(&self.0.channel, Side::Receive, slot);
        place.enlist(state, waker(), None);
        place.wait()?;
        place.item().take().ok_or(RecvError::Closed)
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
        unlock_and_wake(state, sender);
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
        self.0.channel.lock().is_closed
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
