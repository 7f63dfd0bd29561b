//! A race between a chain and a timer.

use std::sync::Arc;

use super::chain::Chain;
use super::chain::endpoints::{Consumer, Sink, Upstream};
use super::chain::stage::{Outcome, drop_unread};
use super::timer::{Timer, TimerCallback};
use super::trampoline::contain;
use crate::engine::{Moment, Site};
use crate::error::{CancelReason, Cancelled, Error};
use crate::shim::SpinLock;

/// Whoever takes the race decides it: the input, the timer, or a cancel of the output.
struct Timeout(SpinLock<Option<Race>>);

struct Race {
    input: Chain,
    output: Chain,
    /// What the output gets when the time is up, if not a timeout error.
    fallback: Option<Outcome>,
    timer: Option<Timer>,
}

/// A chain that gets the outcome of `input`, if that comes by `due`.
#[track_caller]
pub(super) fn limit(input: Chain, due: Moment, fallback: Option<Outcome>, site: Site) -> Chain {
    let [output, claim] = Chain::new(site);
    let race = Race { input: input.clone(), output, fallback, timer: None };
    let timeout = Arc::new(Timeout(SpinLock::new(Some(race))));
    let mut timer = Some(Timer::set(due, site, timeout.clone()));
    if let Some(race) = &mut *timeout.0.lock() {
        race.timer = timer.take();
    }
    input.deliver_to(Consumer::Sink(timeout.clone(), 0));
    claim.set_upstream(timeout);
    claim
}

impl Timeout {
    /// Takes the race, with its timer stopped.
    fn decide(&self) -> Option<Race> {
        let race = self.0.lock().take();
        race.map(|race| Race { timer: None, ..race })
    }
}

impl Sink for Timeout {
    fn accept(self: Arc<Self>, _: usize, outcome: Outcome, site: Site) {
        let Some(Race { output, fallback, .. }) = self.decide() else {
            return drop_unread(outcome, site);
        };
        contain(|| drop(fallback));
        output.resume(outcome);
    }
}

impl TimerCallback for Timeout {
    fn fire(&self, waited: Result<(), Cancelled>) {
        let Some(Race { input, output, mut fallback, .. }) = self.decide() else { return };
        let reason = waited.err().map_or(CancelReason::Deadline, |cancelled| cancelled.reason());
        input.cancel(reason);
        let outcome = fallback.take_if(|_| waited.is_ok());
        contain(|| drop(fallback));
        output.resume(outcome.unwrap_or_else(|| Err(Box::new(Error::Cancelled(reason.into())))));
    }
}

impl Upstream for Timeout {
    fn cancel(&self, reason: CancelReason) {
        if let Some(race) = self.decide() {
            race.input.cancel(reason);
        }
    }
}
