//! The sending end.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::error::{SendError, TrySendError};
use super::operation::Operation;
use super::shared::{End, unlock_and_wake};
use super::state::{Side, Waiter};
use crate::cancel::check_cancelled;
use crate::error::Cancelled;
use crate::lowlevel::{checkpoint, wake, wake_may_wait, waker};

/// Sends items into a [channel](super). Clone it, or share it by reference, for many senders.
/// Dropping the last one closes the channel.
pub struct Sender<T>(pub(super) End<T>);

impl<T> Sender<T> {
    /// Sends `item`, waiting behind earlier senders while the channel is full. On an
    /// [unbounded](super::unbounded) channel it never waits, and no other thread runs during it.
    ///
    /// # Errors
    ///
    /// If the channel is closed. The error holds the item.
    ///
    /// # Cancellation
    ///
    /// Fails and gives the item back, even if there is room. A send that took effect before the
    /// cancel was noticed is a success.
    #[inline(always)]
    #[doc(alias("put", "transfer"))]
    pub fn send(&self, item: T) -> Result<(), SendError<T>> {
        let can_wait = self.0.is_bounded;
        if let Err(cancelled) = if can_wait { checkpoint() } else { check_cancelled() } {
            return Err(SendError::Cancelled(item, cancelled));
        }
        let mut state = self.0.channel.lock();
        let item = match state.put(item) {
            Ok(receiver) => {
                let wake = |waker| if can_wait { wake_may_wait(waker) } else { wake(waker) };
                unlock_and_wake(state, receiver, wake);
                return Ok(());
            }
            Err(TrySendError::Closed(item)) => return Err(SendError::Closed(item)),
            Err(TrySendError::Full(item)) => item,
        };
        let slot = pin!(Waiter::slot(Some(item)));
        let mut operation = Operation::new(&self.0.channel, Side::Send, slot);
        operation.enlist(state, waker(), None, wake_may_wait);
        match (operation.wait(), operation.item().take()) {
            (_, None) => Ok(()),
            (Ok(()), Some(item)) => Err(SendError::closed(item)),
            (Err(cancelled), Some(item)) => Err(SendError::Cancelled(item, cancelled)),
        }
    }

    /// Like [`send`](Self::send), but if the channel is closed it drops the item and gives `false`.
    ///
    /// Its error holds no item, so `?` works for items that borrow, and with any error type that
    /// has `From<Cancelled>`.
    ///
    /// ```
    /// use loomlet::channel::{Sender, bounded};
    ///
    /// fn split<'a>(text: &'a str, words: &Sender<&'a str>) -> anyhow::Result<()> {
    ///     for word in text.split(' ') {
    ///         if !words.send_if_open(word)? {
    ///             break; // nobody wants any more
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// let (sender, receiver) = bounded(8);
    /// split("green tea", &sender)?;
    /// assert_eq!(receiver.len(), 2);
    /// # anyhow::Ok(())
    /// ```
    ///
    /// # Cancellation
    ///
    /// Fails and drops the item, in the cases where `send` would give it back.
    #[inline]
    pub fn send_if_open(&self, item: T) -> Result<bool, Cancelled> {
        match self.send(item) {
            Ok(()) => Ok(true),
            Err(SendError::Closed(_)) => Ok(false),
            Err(SendError::Cancelled(_, cancelled)) => Err(cancelled),
        }
    }

    /// Sends `item` if there is room, or a thread is waiting to receive.
    ///
    /// # Errors
    ///
    /// If the channel is full or closed. The error holds the item.
    #[inline]
    #[doc(alias("offer", "add"))]
    pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        let mut state = self.0.channel.lock();
        state.put(item).map(|receiver| unlock_and_wake(state, receiver, wake))
    }

    /// Like [`send`](Self::send), for async code on any executor.
    ///
    /// # Cancellation
    ///
    /// Regions do not reach it. Dropping the future drops the item, unless that has been sent.
    pub async fn send_async(&self, item: T) -> Result<(), SendError<T>> {
        let Err(refused) = self.try_send(item) else { return Ok(()) };
        let slot = pin!(Waiter::slot(None));
        let mut operation = Operation::new(&self.0.channel, Side::Send, slot);
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        {
            let mut state = self.0.channel.lock();
            match state.put(refused.into_inner()) {
                Ok(receiver) => {
                    unlock_and_wake(state, receiver, wake);
                    return Ok(());
                }
                Err(TrySendError::Closed(item)) => return Err(SendError::Closed(item)),
                Err(TrySendError::Full(item)) => {
                    *operation.item() = Some(item);
                    operation.enlist(state, waker, None, wake);
                }
            }
        }
        // This poll's waker is stored already.
        let mut is_first = true;
        poll_fn(|context| match std::mem::take(&mut is_first) || operation.renew(context.waker()) {
            true => Poll::Pending,
            false => {
                Poll::Ready(operation.item().take().map(SendError::closed).map_or(Ok(()), Err))
            }
        })
        .await
    }

    /// Closes the channel for all. Waiting senders get their items back, and receivers drain what
    /// is buffered.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether the channel is closed.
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

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("Sender", f)
    }
}
