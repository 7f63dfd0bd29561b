//! Letting attempts start, and recording how they end.
//!
//! An attempt takes a permit and then a token, so that attempts start at the rate however long they
//! queued. The breaker is asked before the queue, to refuse early, and again after it, when it counts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::adaptive::AdaptiveLimit;
use super::breaker::{Circuit, CircuitState, Epoch};
use super::budget::Budget;
use super::config::Config;
use super::latencies::{self, Latencies};
use super::metrics::DownstreamMetrics;
use crate::error::{Cancelled, Rejection};
use crate::shim::{SpinLock, SpinLockGuard};
use crate::sync::{Permit, RateLimiter, Semaphore};
use crate::time;

/// Reading the clock twice would double the cost of a call. So unless the limit adapts, or attempts
/// have queued lately, only one attempt in this many is timed.
const SAMPLE_EVERY: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AttemptKind {
    First,
    Retry,
    Hedge,
}

/// How an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// With a value, or an error that is not transient.
    Answered,
    Failed,
    TimedOut,
    /// Its caller's deadline passed.
    CallerTimedOut,
    /// Its caller was cancelled in another way, another attempt won, or it panicked.
    Abandoned,
}

/// Why an attempt did not start.
pub(super) enum Refusal {
    Rejected(Rejection),
    Cancelled(Cancelled),
}

/// All of a downstream's state.
pub(super) struct Gate {
    pub(super) config: Arc<Config>,
    permits: Option<Semaphore>,
    tokens: Option<RateLimiter>,
    state: SpinLock<State>,
}

struct State {
    metrics: DownstreamMetrics,
    circuit: Option<Circuit>,
    budget: Budget,
    adaptive: Option<AdaptiveLimit>,
    latencies: Latencies,
    /// The next this many attempts are all timed.
    to_time: usize,
}

/// An attempt that may run. Dropping it records its `ending`, and gives its permit back.
pub(super) struct Admission<'a> {
    pub(super) ending: Ending,
    gate: &'a Gate,
    epoch: Epoch,
    started: Option<Instant>,
    permit: Option<Permit<'a>>,
}

impl Gate {
    pub(super) fn new(config: Arc<Config>) -> Self {
        let ceiling = config.max_concurrency.unwrap_or(Semaphore::MAX_PERMITS);
        let adaptive = config.is_adaptive.then(|| AdaptiveLimit::new(ceiling));
        let limit = adaptive.as_ref().map(AdaptiveLimit::limit).or(config.max_concurrency);
        let state = State {
            metrics: DownstreamMetrics { name: config.name, limit, ..Default::default() },
            circuit: config.breaker.map(Circuit::new),
            budget: Budget::new(config.budget_ratio, config.budget_per_second),
            adaptive,
            latencies: Latencies::default(),
            to_time: latencies::KEPT,
        };
        Self {
            permits: limit.map(Semaphore::new),
            tokens: config.rate_limit.map(|(tokens, period)| RateLimiter::new(tokens, period)),
            state: SpinLock::new(state),
            config,
        }
    }

    pub(super) fn metrics(&self) -> DownstreamMetrics {
        self.state.lock().metrics.clone()
    }

    /// Waits until a first attempt or a retry may start.
    #[inline]
    pub(super) fn admit(&self, kind: AttemptKind) -> Result<Admission<'_>, Refusal> {
        let permit = self.try_permit().filter(|_| self.try_token());
        let permit = permit.map_or_else(|| self.wait_in_queue(), Ok);
        let admission = permit.and_then(|permit| self.start(kind, permit));
        admission.inspect_err(|refusal| self.count_refusal(kind, refusal))
    }

    /// Lets a hedge start, if that needs no waiting and the budget pays for it.
    pub(super) fn admit_hedge(&self) -> Option<Admission<'_>> {
        let permit = self.try_permit()?;
        let has_token = self.tokens.as_ref().is_none_or(|tokens| tokens.time_until(1).is_zero());
        if !(has_token && self.pay_for_attempt_after(Duration::ZERO) && self.try_token()) {
            return None;
        }
        self.start(AttemptKind::Hedge, permit).ok()
    }

    /// Takes a retry or a hedge from the budget, unless the breaker would refuse it after `pause`.
    pub(super) fn pay_for_attempt_after(&self, pause: Duration) -> bool {
        let now = time::now();
        let mut state = self.state.lock();
        if state.circuit_refuses_after(pause) {
            return false;
        }
        let is_paid = state.budget.withdraw(now);
        state.metrics.over_budget += u64::from(!is_paid);
        is_paid
    }

    /// The inner option is empty if there is no limit.
    #[inline]
    fn try_permit(&self) -> Option<Option<Permit<'_>>> {
        self.permits.as_ref().map_or(Some(None), |permits| permits.try_acquire().map(Some))
    }

    #[inline]
    fn try_token(&self) -> bool {
        self.tokens.as_ref().is_none_or(RateLimiter::try_acquire)
    }

    #[inline(never)]
    fn wait_in_queue(&self) -> Result<Option<Permit<'_>>, Refusal> {
        let downstream = self.config.name;
        let mut state = self.state.lock();
        let ahead = state.metrics.queued;
        if state.circuit_refuses_after(Duration::ZERO) {
            return Err(Refusal::Rejected(Rejection::CircuitOpen { downstream }));
        } else if ahead >= self.config.max_queue {
            return Err(Refusal::Rejected(Rejection::QueueFull { downstream }));
        }
        state.metrics.queued += 1;
        state.to_time = latencies::KEPT;
        drop(state);
        let _leave = LeaveQueue(self);

        self.check_deadline(ahead)?;
        let permit = self.permits.as_ref().map(Semaphore::acquire).transpose()?;
        // The queue may have moved more slowly than expected. If so, others can use the permit.
        if self.permits.as_ref().is_some_and(|permits| permits.queue_length() > 0) {
            self.check_deadline(0)?;
        }
        self.tokens.as_ref().map(RateLimiter::acquire).transpose()?;
        Ok(permit)
    }

    /// Refuses an attempt that is unlikely to end in time, if it waits for `ahead` others.
    fn check_deadline(&self, ahead: usize) -> Result<(), Refusal> {
        let Some(left) = time::remaining() else { return Ok(()) };
        let state = self.state.lock();
        let (latencies, limit) = (state.latencies, state.metrics.limit);
        drop(state);
        let (latency, narrow) = (latencies.estimate(), |n| u32::try_from(n).unwrap_or(u32::MAX));
        let for_permit =
            limit.map(|limit| latency.median.saturating_mul(narrow(ahead)) / narrow(limit));
        let for_token = self.tokens.as_ref().map(|tokens| tokens.time_until(narrow(ahead + 1)));
        if for_permit.max(for_token).unwrap_or_default().saturating_add(latency.slow) > left {
            let downstream = self.config.name;
            return Err(Refusal::Rejected(Rejection::DeadlineTooClose { downstream }));
        }
        Ok(())
    }

    #[inline]
    fn start<'a>(
        &'a self,
        kind: AttemptKind,
        permit: Option<Permit<'a>>,
    ) -> Result<Admission<'a>, Refusal> {
        let mut state = self.state.lock();
        let Some(epoch) = state.circuit.as_mut().map_or(Some(Epoch::default()), Circuit::admit)
        else {
            return Err(Refusal::Rejected(Rejection::CircuitOpen { downstream: self.config.name }));
        };
        let State { metrics, budget, to_time, .. } = &mut *state;
        match kind {
            AttemptKind::First => {
                metrics.calls += 1;
                budget.deposit();
            }
            AttemptKind::Retry => metrics.retries += 1,
            AttemptKind::Hedge => metrics.hedges += 1,
        }
        metrics.attempts += 1;
        metrics.in_flight += 1;
        let is_timed = self.config.is_adaptive
            || *to_time > 0
            || metrics.attempts.is_multiple_of(SAMPLE_EVERY);
        *to_time = to_time.saturating_sub(1);
        let mut admission =
            Admission { ending: Ending::Abandoned, gate: self, epoch, started: None, permit };
        let change = unlock(state);
        self.report(change);
        admission.started = is_timed.then(time::now);
        Ok(admission)
    }

    #[cold]
    fn count_refusal(&self, kind: AttemptKind, refusal: &Refusal) {
        let metrics = &mut self.state.lock().metrics;
        metrics.calls += u64::from(kind == AttemptKind::First);
        match refusal {
            Refusal::Rejected(Rejection::CircuitOpen { .. }) => metrics.rejected_circuit_open += 1,
            Refusal::Rejected(Rejection::QueueFull { .. }) => metrics.rejected_queue_full += 1,
            Refusal::Rejected(_) => metrics.rejected_deadline += 1,
            Refusal::Cancelled(_) => {}
        }
    }

    #[inline]
    fn report(&self, change: Option<CircuitState>) {
        if let (Some(change), Some(hook)) = (change, &self.config.on_circuit_change) {
            hook(change);
        }
    }
}

/// Releases the lock, and gives the circuit's state if that has changed under it.
#[inline]
fn unlock(mut state: SpinLockGuard<'_, State>) -> Option<CircuitState> {
    let State { circuit, metrics, .. } = &mut *state;
    metrics.circuit = circuit.as_ref().map(Circuit::state).filter(|now| *now != metrics.circuit)?;
    match metrics.circuit {
        CircuitState::Open => metrics.circuit_opened += 1,
        CircuitState::HalfOpen => metrics.circuit_half_opened += 1,
        CircuitState::Closed => metrics.circuit_closed += 1,
    }
    Some(metrics.circuit)
}

impl State {
    fn circuit_refuses_after(&self, delay: Duration) -> bool {
        self.circuit.as_ref().is_some_and(|circuit| circuit.refuses_after(delay))
    }

    #[inline]
    fn record(&mut self, epoch: Epoch, ending: Ending) {
        let (counter, has_failed) = match ending {
            Ending::Answered => (&mut self.metrics.successes, Some(false)),
            Ending::Failed | Ending::TimedOut => (&mut self.metrics.failures, Some(true)),
            Ending::CallerTimedOut | Ending::Abandoned => (&mut self.metrics.cancelled, None),
        };
        *counter += 1;
        self.metrics.timeouts += u64::from(ending == Ending::TimedOut);
        self.metrics.in_flight -= 1;
        if let Some(circuit) = &mut self.circuit {
            circuit.record(epoch, has_failed);
        }
    }

    /// Returns by how much the concurrency limit changes.
    #[inline(never)]
    fn record_time(&mut self, ending: Ending, started: Instant, now: Instant) -> isize {
        let took = now - started;
        self.latencies.record(took);
        self.budget.advance(now);

        let Some(adaptive) = &mut self.adaptive else { return 0 };
        let (before, in_flight) = (adaptive.limit(), self.metrics.in_flight + 1);
        match ending {
            Ending::Answered => adaptive.record(took, in_flight),
            Ending::TimedOut | Ending::CallerTimedOut => adaptive.record_timeout(took, in_flight),
            // A quick error says nothing of how long an answer takes.
            Ending::Failed | Ending::Abandoned => {}
        }
        self.metrics.limit = Some(adaptive.limit());
        adaptive.limit().cast_signed() - before.cast_signed()
    }
}

impl Drop for Admission<'_> {
    #[inline]
    fn drop(&mut self) {
        let times = self.started.map(|started| (started, time::now()));
        let mut state = self.gate.state.lock();
        state.record(self.epoch, self.ending);
        let growth = times.map_or(0, |(started, now)| state.record_time(self.ending, started, now));
        let change = unlock(state);
        match &self.gate.permits {
            Some(permits) if growth > 0 => permits.add_permits(growth.unsigned_abs()),
            Some(permits) if growth < 0 => permits.remove_permits(growth.unsigned_abs()),
            _ => {}
        }
        self.permit = None;
        self.gate.report(change);
    }
}

struct LeaveQueue<'a>(&'a Gate);

impl Drop for LeaveQueue<'_> {
    fn drop(&mut self) {
        self.0.state.lock().metrics.queued -= 1;
    }
}

impl From<Cancelled> for Refusal {
    fn from(cancelled: Cancelled) -> Self {
        Self::Cancelled(cancelled)
    }
}
