//! Waiting for the first of several sends and receives.
//!
//! A `select` either tries its cases, while it is in no line, or stands in all their lines, where
//! one [`Choice`] lets only one be served. It never does both at once, so at most one takes effect.

use std::fmt;
use std::sync::Arc;

use super::error::{RecvError, SendError, TryRecvError, TrySendError};
use super::receiver::Receiver;
use super::sender::Sender;
use super::shared::Place;
use super::slot::Slot;
use super::state::{Choice, Side, Waiter};
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, park, waker};

/// Does exactly one of several sends and receives, and gives what that case's closure returns.
///
/// A closed channel is always ready, and its closure gets the `Closed` error. Among ready cases one
/// is picked at random, so that none starves.
///
/// ```
/// use loomlet::channel::{Select, bounded};
///
/// let ((_orders, inbox), (outbox, _replies)) = (bounded::<u32>(1), bounded(1));
/// let mut reply = Some("done");
/// let event = Select::new()
///     .recv(&inbox, |order| format!("received {order:?}"))
///     .send(&outbox, &mut reply, |_| String::from("sent"))
///     .wait()?;
/// assert_eq!((&*event, reply), ("sent", None));
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
#[must_use = "a select does nothing until `wait` or `try_now` is called"]
pub struct Select<'a, R> {
    cases: Vec<Box<dyn Case<R> + 'a>>,
    is_biased: bool,
}

impl<'a, R> Select<'a, R> {
    /// A select with no cases yet.
    pub fn new() -> Self {
        Self { cases: Vec::new(), is_biased: false }
    }

    /// Adds a receive.
    pub fn recv<T>(
        mut self,
        receiver: &'a Receiver<T>,
        then: impl FnOnce(Result<T, RecvError>) -> R + 'a,
    ) -> Self {
        let place = Place::new(&receiver.0.channel, Side::Receive, Box::pin(Waiter::slot(None)));
        self.cases.push(Box::new(Receiving { receiver, place, then }));
        self
    }

    /// Adds a send of `item`, which is taken only if this case is chosen. With `None`, the case is
    /// left out.
    pub fn send<T>(
        mut self,
        sender: &'a Sender<T>,
        item: &'a mut Option<T>,
        then: impl FnOnce(Result<(), SendError<T>>) -> R + 'a,
    ) -> Self {
        if item.is_some() {
            let place = Place::new(&sender.0.channel, Side::Send, Box::pin(Waiter::slot(None)));
            self.cases.push(Box::new(Sending { sender, item, place, then }));
        }
        self
    }

    /// Among ready cases, picks the one that was added first.
    pub fn biased(self) -> Self {
        Self { is_biased: true, ..self }
    }

    /// Does one case that is ready now, if there is any.
    pub fn try_now(mut self) -> Option<R> {
        self.attempt().map(|chosen| self.finish(chosen))
    }

    /// Waits until one case is done. For a time limit, put it under a [`timeout`](crate::timeout).
    ///
    /// # Cancellation
    ///
    /// Fails having done no case, even if one is ready. A case that took effect before the cancel
    /// was noticed is a success.
    ///
    /// # Panics
    ///
    /// If there are no cases.
    #[track_caller]
    pub fn wait(mut self) -> Result<R, Cancelled> {
        assert!(!self.cases.is_empty(), "a Select with no cases would wait for ever; add one");
        loop {
            checkpoint()?;
            if let Some(chosen) = self.attempt() {
                return Ok(self.finish(chosen));
            }
            let choice = Arc::new(Choice::default());
            if self.cases.iter_mut().all(|case| case.enlist(&choice)) {
                // A cancel is reported by the next checkpoint, unless a case has been served.
                while !choice.is_made() && park(WaitKind::Channel.wait()).is_ok() {}
            }
            let served = self.cases.iter_mut().map(|case| case.leave()).enumerate();
            if let Some(chosen) = served.fold(None, |found, (at, is)| found.or(is.then_some(at))) {
                return Ok(self.finish(chosen));
            }
        }
    }

    fn attempt(&mut self) -> Option<usize> {
        let count = self.cases.len();
        (0..count).find(|&next| {
            if !self.is_biased {
                self.cases.swap(next, fastrand::usize(next..count));
            }
            self.cases[next].attempt()
        })
    }

    fn finish(mut self, chosen: usize) -> R {
        self.cases.swap_remove(chosen).finish()
    }
}

impl<R> Default for Select<'_, R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> fmt::Debug for Select<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").field("cases", &self.cases.len()).finish_non_exhaustive()
    }
}

trait Case<R> {
    /// Says whether it could be done, or has failed, without waiting.
    fn attempt(&mut self) -> bool;
    /// Joins the line, unless another attempt is worth making.
    fn enlist(&mut self, choice: &Arc<Choice>) -> bool;
    /// Leaves the line, if it is in it, and says whether it was served.
    fn leave(&mut self) -> bool;
    fn finish(self: Box<Self>) -> R;
}

type BoxedPlace<'a, T> = Place<'a, T, Box<Slot<Waiter<T>>>>;

fn enlist<T>(place: &mut BoxedPlace<'_, T>, choice: &Arc<Choice>) -> bool {
    let state = place.channel.lock();
    let must_wait = !state.is_ready(place.side, Some(choice));
    if must_wait {
        place.enlist(state, waker(), Some(choice.clone()));
    }
    must_wait
}

struct Receiving<'a, T, F> {
    receiver: &'a Receiver<T>,
    place: BoxedPlace<'a, T>,
    then: F,
}

impl<T, R, F: FnOnce(Result<T, RecvError>) -> R> Case<R> for Receiving<'_, T, F> {
    fn attempt(&mut self) -> bool {
        let received = self.receiver.try_recv().map(|item| *self.place.item() = Some(item));
        received != Err(TryRecvError::Empty)
    }

    fn enlist(&mut self, choice: &Arc<Choice>) -> bool {
        enlist(&mut self.place, choice)
    }

    fn leave(&mut self) -> bool {
        self.place.leave();
        self.place.item().is_some()
    }

    fn finish(mut self: Box<Self>) -> R {
        (self.then)(self.place.item().take().ok_or(RecvError::Closed))
    }
}

/// The item is in the slot from `enlist` to `leave`, and otherwise with the caller.
struct Sending<'a, T, F> {
    sender: &'a Sender<T>,
    item: &'a mut Option<T>,
    place: BoxedPlace<'a, T>,
    then: F,
}

impl<T, R, F: FnOnce(Result<(), SendError<T>>) -> R> Case<R> for Sending<'_, T, F> {
    fn attempt(&mut self) -> bool {
        let refused = self.item.take().and_then(|item| self.sender.try_send(item).err());
        let is_full = matches!(refused, Some(TrySendError::Full(_)));
        *self.item = refused.map(TrySendError::into_inner);
        !is_full
    }

    fn enlist(&mut self, choice: &Arc<Choice>) -> bool {
        *self.place.item() = self.item.take();
        enlist(&mut self.place, choice)
    }

    fn leave(&mut self) -> bool {
        self.place.leave();
        *self.item = self.item.take().or(self.place.item().take());
        self.item.is_none()
    }

    fn finish(self: Box<Self>) -> R {
        (self.then)(self.item.take().map(SendError::Closed).map_or(Ok(()), Err))
    }
}
