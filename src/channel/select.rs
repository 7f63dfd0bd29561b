//! Waiting for the first of several sends and receives.
//!
//! A select either attempts its cases, while it is in no queue, or waits in all their queues, where
//! one [`Choice`] lets only one be served. It never does both at once, so at most one takes effect.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallbox::space::S8;
use smallbox::{SmallBox, smallbox};

use super::case::{Case, Receiving, Sending, Ticking, Wake};
use super::error::{RecvError, SendError};
use super::receiver::Receiver;
use super::sender::Sender;
use super::state::{Choice, Readiness};
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, park, wake, wake_may_wait};
use crate::time::Ticker;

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
    /// A case of up to eight words needs no allocation of its own.
    cases: Vec<SmallBox<dyn Case<R> + 'a, S8>>,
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
        self.push(Receiving::new(&receiver.0.channel, then));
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
            self.push(Sending::new(&sender.0.channel, item, then));
        }
        self
    }

    /// Adds the next tick of `ticker`, which is used up only if this case is chosen. The closure
    /// gets the time that the tick was due.
    ///
    /// ```
    /// use std::time::Duration;
    /// use loomlet::{channel::{Select, bounded}, time::Ticker};
    ///
    /// let (_events, inbox) = bounded::<u32>(8);
    /// let mut flush = Ticker::new(Duration::from_millis(1));
    /// let next = Select::new().recv(&inbox, |_| "event").tick(&mut flush, |_| "flush").wait()?;
    /// assert_eq!(next, "flush");
    /// # Ok::<(), loomlet::Cancelled>(())
    /// ```
    pub fn tick(mut self, ticker: &'a mut Ticker, then: impl FnOnce(Instant) -> R + 'a) -> Self {
        self.push(Ticking::new(ticker, then));
        self
    }

    /// Among ready cases, picks the one that was added first.
    pub fn biased(self) -> Self {
        Self { is_biased: true, ..self }
    }

    /// Does one case that is ready now, if there is any. It never waits.
    ///
    /// `None` means that there was an instant during the call at which no case was ready.
    pub fn try_now(mut self) -> Option<R> {
        loop {
            if let Some(chosen) = self.attempt(wake) {
                return Some(self.finish(chosen));
            }
            // One pass proves nothing: a case that it has passed can become ready while a later
            // one stops being so. Two passes that find the same versions do.
            if self.versions().is_some_and(|first| self.versions() == Some(first)) {
                return None;
            }
        }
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
            if let Some(chosen) = self.attempt(wake_may_wait).or_else(|| self.wait_in_queues()) {
                return Ok(self.finish(chosen));
            }
        }
    }

    #[inline]
    fn push(&mut self, case: impl Case<R> + 'a) {
        self.cases.push(smallbox!(case));
    }

    /// Does a case that needs no waiting, and gives its index.
    #[inline]
    fn attempt(&mut self, wake: Wake) -> Option<usize> {
        let cases = &mut self.cases[..];
        if self.is_biased {
            // A case is attempted only after those before it have failed since it was seen ready.
            // Otherwise an item sent to a later case could pass one sent earlier to the first.
            let ready = cases.iter().position(|case| case.readiness() == Readiness::Ready)?;
            return cases[..=ready].iter_mut().position(|case| case.attempt(wake));
        }
        (0..cases.len()).find(|&next| {
            cases.swap(next, fastrand::usize(next..cases.len()));
            cases[next].attempt(wake)
        })
    }

    /// The sum of the cases' versions, if none is ready.
    fn versions(&self) -> Option<u32> {
        self.cases.iter().try_fold(0_u32, |sum, case| match case.readiness() {
            Readiness::Ready => None,
            Readiness::NotReady(version) => Some(sum.wrapping_add(version)),
        })
    }

    /// Waits in every case's queue, and gives the index of the case that was served. It gives `None`
    /// if a case may have become ready in another way, and on a cancel.
    fn wait_in_queues(&mut self) -> Option<usize> {
        let choice = Arc::new(Choice::default());
        if self.cases.iter_mut().all(|case| case.enlist(&choice, wake_may_wait)) {
            while !choice.is_made() {
                let time_left = self.cases.iter().map(|case| case.time_left());
                let time_left = time_left.fold(Duration::MAX, Duration::min);
                if time_left.is_zero() || park(WaitKind::Channel.wait().timeout(time_left)).is_err()
                {
                    break;
                }
            }
        }
        let served = self.cases.iter_mut().map(|case| case.leave()).enumerate();
        served.fold(None, |found, (index, is_served)| found.or(is_served.then_some(index)))
    }

    #[inline]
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
