//! Receiving from async code. An item leaves the channel only in the poll that returns it.

use std::borrow::Borrow;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::{FusedStream, Stream};

use super::error::{RecvError, TryRecvError};
use super::receiver::Receiver;
use super::shared::{finish_receive, unlock_and_wake};
use super::state::{Readiness, Side};
use crate::lowlevel::{Ticket, wake};

impl<T> Receiver<T> {
    /// Like [`recv`](Self::recv), for async code on any executor. Threads that wait in `recv` are
    /// served first.
    ///
    /// # Cancellation
    ///
    /// Regions do not reach it. Dropping the future loses no item.
    pub async fn recv_async(&self) -> Result<T, RecvError> {
        let mut watcher = Watcher::new(self);
        poll_fn(|context| watcher.poll(context)).await.ok_or(RecvError::Closed)
    }

    /// The items as a [`Stream`], which ends when the channel is closed and empty. Dropping it
    /// loses no item that another receiver could take.
    ///
    /// ```
    /// use std::future::poll_fn;
    /// use std::pin::Pin;
    /// use futures_core::Stream;
    ///
    /// let (sender, receiver) = loomlet::channel::bounded(0);
    /// loomlet::spawn(move || sender.send("hello"));
    /// let mut stream = receiver.into_stream();
    /// let next = poll_fn(|context| Pin::new(&mut stream).poll_next(context));
    /// assert_eq!(tokio::runtime::Runtime::new()?.block_on(next), Some("hello"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn into_stream(self) -> RecvStream<T> {
        RecvStream { watcher: Watcher::new(self), has_ended: false }
    }
}

struct Watcher<T, R: Borrow<Receiver<T>>> {
    receiver: R,
    /// Set after a pending poll. If it is no longer queued, this was woken for an item.
    ticket: Option<Ticket>,
    _item: PhantomData<fn() -> T>,
}

impl<T, R: Borrow<Receiver<T>>> Watcher<T, R> {
    fn new(receiver: R) -> Self {
        Self { receiver, ticket: None, _item: PhantomData }
    }

    #[inline]
    fn poll(&mut self, context: &Context<'_>) -> Poll<Option<T>> {
        // Wakers are cloned and dropped outside the lock, so these two outlive its guard.
        let (mut waker, mut _stale) = (None, None);
        loop {
            let mut state = self.receiver.borrow().0.channel.lock();
            if let Some(ticket) = self.ticket.take() {
                _stale = state.watchers.remove(ticket);
            }
            match state.take() {
                Ok((item, sender)) => {
                    finish_receive(state, sender, wake);
                    return Poll::Ready(Some(item));
                }
                Err(TryRecvError::Closed) => return Poll::Ready(None),
                Err(TryRecvError::Empty) => {}
            }
            if let Some(waker) = waker {
                self.ticket = Some(state.watchers.push(waker));
                return Poll::Pending;
            }
            drop(state);
            waker = Some(context.waker().clone());
        }
    }
}

impl<T, R: Borrow<Receiver<T>>> Drop for Watcher<T, R> {
    /// Passes on a wake-up that it has not used.
    #[inline]
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = self.receiver.borrow().0.channel.lock();
        let own = state.watchers.remove(ticket);
        let owes = own.is_none() && state.readiness(Side::Receive, None) == Readiness::Ready;
        let next = if owes { state.next_watcher() } else { None };
        unlock_and_wake(state, next, wake);
    }
}

/// The items of a channel; see [`Receiver::into_stream`].
#[must_use = "a stream does nothing until it is polled"]
pub struct RecvStream<T> {
    watcher: Watcher<T, Receiver<T>>,
    has_ended: bool,
}

impl<T> Stream for RecvStream<T> {
    type Item = T;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let next = self.watcher.poll(context);
        self.has_ended = matches!(next, Poll::Ready(None));
        next
    }
}

impl<T> FusedStream for RecvStream<T> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<T> fmt::Debug for RecvStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.watcher.receiver.0.describe("RecvStream", f)
    }
}
