//! The kinds of case that a [`Select`](super::Select) chooses among.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::error::{RecvError, SendError, TryRecvError, TrySendError};
use super::operation::Operation;
use super::shared::{Channel, finish_receive};
use super::slot::Slot;
use super::state::{Choice, Readiness, Side, Waiter};
use crate::lowlevel::waker;
use crate::time::Ticker;

/// How to wake the other side: one of `lowlevel`'s two functions.
pub(super) type Wake = fn(Waker);

pub(super) trait Case<R> {
    /// Does the operation if that needs no waiting, and says whether it is done or has failed.
    fn attempt(&mut self, wake: Wake) -> bool;
    fn readiness(&self) -> Readiness;
    /// Joins the channel's queue. Returns false instead if another attempt is worth making.
    fn enlist(&mut self, choice: &Arc<Choice>, wake: Wake) -> bool;
    /// How long it is until the case becomes ready by itself.
    fn time_left(&self) -> Duration {
        Duration::MAX
    }
    /// Leaves the queue, if it is in it, and says whether it was served there.
    fn leave(&mut self) -> bool;
    /// Calls the user's closure. It is called once, on the case that was done.
    fn finish(&mut self) -> R;
}

/// A case's entry in a channel's queue. It is on the heap, and made only if the select waits.
type Queued<'a, T> = Box<Operation<'a, T, Box<Slot<Waiter<T>>>>>;

/// Queues an operation, which takes `item` with it, unless the channel is ready for it.
fn enlist<'a, T>(
    channel: &'a Channel<T>,
    side: Side,
    item: &mut Option<T>,
    choice: &Arc<Choice>,
    wake: Wake,
) -> Option<Queued<'a, T>> {
    let mut operation = Box::new(Operation::new(channel, side, Box::pin(Waiter::slot(None))));
    let (waker, state) = (waker(), channel.lock());
    if state.readiness(side, Some(choice)) == Readiness::Ready {
        return None;
    }
    *operation.item() = item.take();
    operation.enlist(state, waker, Some(choice.clone()), wake);
    Some(operation)
}

/// Leaves the queue, and moves what is in the slot to `item`.
fn leave<T>(queued: &mut Option<Queued<'_, T>>, item: &mut Option<T>) {
    if let Some(mut operation) = queued.take() {
        operation.leave();
        *item = operation.item().take();
    }
}

fn call_once<A, R>(then: &mut Option<impl FnOnce(A) -> R>, argument: A) -> R {
    then.take().expect("a case is finished once")(argument)
}

pub(super) struct Receiving<'a, T, F> {
    channel: &'a Channel<T>,
    item: Option<T>,
    queued: Option<Queued<'a, T>>,
    then: Option<F>,
}

impl<'a, T, F> Receiving<'a, T, F> {
    #[inline]
    pub(super) fn new(channel: &'a Channel<T>, then: F) -> Self {
        Self { channel, item: None, queued: None, then: Some(then) }
    }
}

impl<T, R, F: FnOnce(Result<T, RecvError>) -> R> Case<R> for Receiving<'_, T, F> {
    fn attempt(&mut self, wake: Wake) -> bool {
        let mut state = self.channel.lock();
        match state.take() {
            Ok((item, sender)) => {
                finish_receive(state, sender, wake);
                self.item = Some(item);
                true
            }
            Err(error) => error == TryRecvError::Closed,
        }
    }

    fn readiness(&self) -> Readiness {
        self.channel.lock().readiness(Side::Receive, None)
    }

    fn enlist(&mut self, choice: &Arc<Choice>, wake: Wake) -> bool {
        self.queued = enlist(self.channel, Side::Receive, &mut None, choice, wake);
        self.queued.is_some()
    }

    fn leave(&mut self) -> bool {
        leave(&mut self.queued, &mut self.item);
        self.item.is_some()
    }

    fn finish(&mut self) -> R {
        call_once(&mut self.then, self.item.take().ok_or_else(RecvError::closed))
    }
}

/// The item is in the slot while the case is queued, and otherwise with the caller.
pub(super) struct Sending<'a, T, F> {
    channel: &'a Channel<T>,
    item: &'a mut Option<T>,
    queued: Option<Queued<'a, T>>,
    then: Option<F>,
}

impl<'a, T, F> Sending<'a, T, F> {
    #[inline]
    pub(super) fn new(channel: &'a Channel<T>, item: &'a mut Option<T>, then: F) -> Self {
        Self { channel, item, queued: None, then: Some(then) }
    }
}

impl<T, R, F: FnOnce(Result<(), SendError<T>>) -> R> Case<R> for Sending<'_, T, F> {
    fn attempt(&mut self, wake: Wake) -> bool {
        let item = self.item.take().expect("a case that is not done has its item");
        let sent = self.channel.lock().put(item);
        let is_full = matches!(sent, Err(TrySendError::Full(_)));
        *self.item = sent.map(|receiver| receiver.map(wake)).err().map(TrySendError::into_inner);
        !is_full
    }

    fn readiness(&self) -> Readiness {
        self.channel.lock().readiness(Side::Send, None)
    }

    fn enlist(&mut self, choice: &Arc<Choice>, wake: Wake) -> bool {
        self.queued = enlist(self.channel, Side::Send, self.item, choice, wake);
        self.queued.is_some()
    }

    fn leave(&mut self) -> bool {
        leave(&mut self.queued, self.item);
        self.item.is_none()
    }

    fn finish(&mut self) -> R {
        call_once(&mut self.then, self.item.take().map(SendError::closed).map_or(Ok(()), Err))
    }
}

/// If the wait panics, the caller still gets its unsent item back.
impl<T, F> Drop for Sending<'_, T, F> {
    fn drop(&mut self) {
        leave(&mut self.queued, self.item);
    }
}

pub(super) struct Ticking<'a, F> {
    ticker: &'a mut Ticker,
    tick: Option<Instant>,
    then: Option<F>,
}

impl<'a, F> Ticking<'a, F> {
    pub(super) fn new(ticker: &'a mut Ticker, then: F) -> Self {
        Self { ticker, tick: None, then: Some(then) }
    }
}

impl<R, F: FnOnce(Instant) -> R> Case<R> for Ticking<'_, F> {
    fn attempt(&mut self, _: Wake) -> bool {
        self.tick = self.ticker.try_tick();
        self.tick.is_some()
    }

    fn readiness(&self) -> Readiness {
        if self.ticker.remaining().is_zero() { Readiness::Ready } else { Readiness::NotReady(0) }
    }

    fn enlist(&mut self, _: &Arc<Choice>, _: Wake) -> bool {
        true
    }

    fn time_left(&self) -> Duration {
        self.ticker.remaining()
    }

    fn leave(&mut self) -> bool {
        false
    }

    fn finish(&mut self) -> R {
        call_once(&mut self.then, self.tick.expect("the case was done"))
    }
}
