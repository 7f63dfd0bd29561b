//! Deciding whether and when an attempt may start.
//!
//! An attempt takes a permit and then a token, so that attempts start at the rate however long they
//! queued. The breaker is asked before the queue, to refuse early, and again after it, when it counts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::breaker::{CircuitState, Epoch};
use super::config::Config;
use super::ending::Ending;
use super::metrics::DownstreamMetrics;
use super::state::{AttemptKind, Start, State};
use crate::cancel::check_cancelled;
use crate::error::{Cancelled, Rejection};
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList};
use crate::sync::RateLimiter;
use crate::time;

pub(super) struct Gate {
    pub(super) config: Arc<Config>,
    /// Its lock guards all of the state, so a call that need not wait takes a lock only twice.
    permits: WaitList<Permits>,
    tokens: Option<RateLimiter>,
}

struct Permits;

impl Resource for Permits {
    type State = State;
    type Request = ();

    #[inline]
    fn offer(&self, state: &mut State, (): &mut (), _: bool) -> Offer {
        if !state.has_free_permit() {
            return Offer::Wait;
        }
        state.take_permit();
        Offer::Grant
    }

    fn revoke(&self, state: &mut State, (): &mut ()) {
        state.release_permit();
    }
}

/// What an attempt finds when it first takes the lock.
enum Arrival {
    /// It need not wait.
    Clear(Result<Start, Rejection>),
    /// It must wait for a permit, behind this many others.
    AtLimit(Result<usize, Rejection>),
    /// A permit is free, but it needs a token too, or others may be ahead of it.
    Unsure,
}

/// Why an attempt did not start.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Rejected(Rejection),
    Cancelled(Cancelled),
}

/// An attempt that may run. Dropping it records its `ending`, and releases its permit.
pub(super) struct Admission<'a> {
    pub(super) ending: Ending,
    gate: &'a Gate,
    epoch: Epoch,
    started: Option<Instant>,
}

/// An attempt that counts as queued. It is dropped only if it gives up.
struct Queued<'a> {
    gate: &'a Gate,
    has_permit: bool,
}

impl Gate {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self {
            permits: WaitList::new(Permits, State::new(&config)),
            tokens: config.rate_limit.map(|(tokens, period)| RateLimiter::new(tokens, period)),
            config,
        }
    }

    pub(super) fn metrics(&self) -> DownstreamMetrics {
        self.permits.with_state(|state| state.metrics.clone())
    }

    /// Waits until a first attempt or a retry may start.
    #[inline]
    pub(super) fn admit(&self, kind: AttemptKind) -> Result<Admission<'_>, Refusal> {
        let arrival = self.permits.with_state(|state| {
            if !state.has_free_permit() {
                Arrival::AtLimit(state.enqueue(self.config.max_queue))
            } else if self.tokens.is_none() && state.metrics.queued == 0 {
                state.take_permit();
                Arrival::Clear(state.start(kind))
            } else {
                Arrival::Unsure
            }
        });
        let start = match arrival {
            Arrival::Clear(start) => start.map_err(Refusal::Rejected),
            Arrival::AtLimit(ahead) => self.wait_and_start(kind, ahead),
            Arrival::Unsure => self.start_now_or_later(kind),
        };
        match start {
            Ok(start) => Ok(self.admission(start)),
            Err(refusal) => Err(self.record_refusal(kind, refusal)),
        }
    }

    /// Lets a hedge start, if that needs no waiting and the budget pays for it.
    pub(super) fn admit_hedge(&self) -> Option<Admission<'_>> {
        let has_token = || self.tokens.as_ref().is_none_or(|it| it.time_until(1).is_zero());
        let may_start = || has_token() && self.pay_for_attempt(Duration::ZERO) && self.try_token();
        self.try_start(AttemptKind::Hedge, may_start)?.ok().map(|start| self.admission(start))
    }

    /// Takes a retry or a hedge from the budget, unless the breaker would refuse it after `pause`.
    pub(super) fn pay_for_attempt(&self, pause: Duration) -> bool {
        let now = time::now();
        self.permits.with_state(|state| state.pay_for_attempt(now, pause))
    }

    /// Starts an attempt if a permit is free, nobody waits for it, and `may_start` then agrees.
    fn try_start(
        &self,
        kind: AttemptKind,
        may_start: impl FnOnce() -> bool,
    ) -> Option<Result<Start, Rejection>> {
        if !self.permits.try_acquire(()) {
            return None;
        }
        if !may_start() {
            self.permits.update(State::release_permit);
            return None;
        }
        Some(self.permits.update(|state| state.start(kind)))
    }

    fn try_token(&self) -> bool {
        self.tokens.as_ref().is_none_or(RateLimiter::try_acquire)
    }

    #[inline(never)]
    fn start_now_or_later(&self, kind: AttemptKind) -> Result<Start, Refusal> {
        if let Some(start) = self.try_start(kind, || self.try_token()) {
            return Ok(start?);
        }
        self.wait_and_start(kind, self.permits.with_state(|it| it.enqueue(self.config.max_queue)))
    }

    /// Goes on from what [`State::enqueue`] gave.
    #[inline(never)]
    fn wait_and_start(
        &self,
        kind: AttemptKind,
        ahead: Result<usize, Rejection>,
    ) -> Result<Start, Refusal> {
        let ahead = ahead?;
        let mut queued = Queued { gate: self, has_permit: false };
        if let Some(left) = time::remaining() {
            self.check_deadline(left, ahead)?;
        }

        self.permits.acquire((), WaitKind::Permit.wait())?;
        queued.has_permit = true;
        // A grant can overtake a cancel, but no attempt starts for a caller that has left.
        check_cancelled()?;
        // The queue may have moved more slowly than expected. If so, others can use the permit.
        if let Some(left) = time::remaining().filter(|_| self.permits.queue_length() > 0) {
            self.check_deadline(left, 0)?;
        }
        self.tokens.as_ref().map(RateLimiter::acquire).transpose()?;

        std::mem::forget(queued);
        Ok(self.permits.update(|state| {
            state.metrics.queued -= 1;
            state.start(kind)
        })?)
    }

    /// Refuses an attempt that is unlikely to end in the time `left`, if it waits for `ahead` others.
    fn check_deadline(&self, left: Duration, ahead: usize) -> Result<(), Rejection> {
        let (latencies, limit) = self.permits.with_state(|it| (it.latencies(), it.metrics.limit));
        let (latency, narrow) = (latencies.estimate(), |n| u32::try_from(n).unwrap_or(u32::MAX));
        let for_permit =
            limit.map(|limit| latency.median.saturating_mul(narrow(ahead)) / narrow(limit));
        let for_token = self.tokens.as_ref().map(|tokens| tokens.time_until(narrow(ahead + 1)));
        if for_permit.max(for_token).unwrap_or_default().saturating_add(latency.slow) > left {
            return Err(Rejection::DeadlineTooClose { downstream: self.config.name });
        }
        Ok(())
    }

    #[inline]
    fn admission(&self, Start { epoch, is_timed, change }: Start) -> Admission<'_> {
        // It is made first, so that a hook that panics loses no permit.
        let mut admission =
            Admission { ending: Ending::Abandoned, gate: self, epoch, started: None };
        self.report(change);
        admission.started = is_timed.then(time::now);
        admission
    }

    #[cold]
    fn record_refusal(&self, kind: AttemptKind, refusal: Refusal) -> Refusal {
        let rejection = if let Refusal::Rejected(it) = refusal { Some(it) } else { None };
        self.permits.with_state(|state| state.refuse(kind, rejection));
        refusal
    }

    #[inline]
    fn report(&self, change: Option<CircuitState>) {
        if let (Some(change), Some(hook)) = (change, &self.config.on_circuit_change) {
            hook(change);
        }
    }
}

impl Drop for Admission<'_> {
    #[inline]
    fn drop(&mut self) {
        let times = self.started.map(|started| (started, time::now()));
        let change = self.gate.permits.update(|state| {
            if let Some((started, now)) = times {
                state.record_time(self.ending, started, now);
            }
            state.end(self.epoch, self.ending)
        });
        self.gate.report(change);
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.gate.permits.update(|state| {
            state.metrics.queued -= 1;
            if self.has_permit {
                state.release_permit();
            }
        });
    }
}

impl From<Cancelled> for Refusal {
    fn from(cancelled: Cancelled) -> Self {
        Self::Cancelled(cancelled)
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}
