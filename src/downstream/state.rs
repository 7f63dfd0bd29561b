//! All that a downstream keeps under its lock. Nothing here waits or runs user code.

use std::time::{Duration, Instant};

use super::adaptive::AdaptiveLimit;
use super::breaker::{Circuit, CircuitState, Epoch};
use super::budget::Budget;
use super::config::Config;
use super::ending::Ending;
use super::latencies::{self, Latencies};
use super::metrics::DownstreamMetrics;
use crate::error::Rejection;
use crate::sync::Semaphore;

/// Reading the clock twice would double the cost of a call. So unless the limit adapts, or a call
/// with a deadline has queued lately, only one attempt in this many is timed.
const SAMPLE_EVERY: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AttemptKind {
    First,
    Retry,
    Hedge,
}

/// An attempt that has started.
pub(super) struct Start {
    pub(super) epoch: Epoch,
    pub(super) is_timed: bool,
    /// The circuit's new state, if this attempt changed it.
    pub(super) change: Option<CircuitState>,
}

pub(super) struct State {
    pub(super) metrics: DownstreamMetrics,
    /// An attempt has a permit from when it leaves the queue until it has ended.
    permits_taken: usize,
    circuit: Option<Circuit>,
    budget: Budget,
    adaptive: Option<AdaptiveLimit>,
    latencies: Latencies,
    /// The next this many attempts are all timed.
    to_time: usize,
}

impl State {
    pub(super) fn new(config: &Config) -> Self {
        let ceiling = config.max_concurrency.unwrap_or(Semaphore::MAX_PERMITS);
        let adaptive = config.is_adaptive.then(|| AdaptiveLimit::new(ceiling));
        let limit = adaptive.as_ref().map(AdaptiveLimit::limit).or(config.max_concurrency);
        Self {
            metrics: DownstreamMetrics { name: config.name, limit, ..Default::default() },
            permits_taken: 0,
            circuit: config.breaker.map(Circuit::new),
            budget: Budget::new(config.budget_ratio, config.budget_per_second),
            adaptive,
            latencies: Latencies::default(),
            to_time: latencies::KEPT,
        }
    }

    #[inline]
    pub(super) fn has_free_permit(&self) -> bool {
        self.metrics.limit.is_none_or(|limit| self.permits_taken < limit)
    }

    #[inline]
    pub(super) fn take_permit(&mut self) {
        self.permits_taken += 1;
    }

    #[inline]
    pub(super) fn release_permit(&mut self) {
        self.permits_taken -= 1;
    }

    /// Counts an attempt into the queue, and gives the number ahead of it.
    pub(super) fn enqueue(&mut self, max_queue: usize) -> Result<usize, Rejection> {
        let (downstream, ahead) = (self.metrics.name, self.metrics.queued);
        if self.circuit_refuses_after(Duration::ZERO) {
            return Err(Rejection::CircuitOpen { downstream });
        } else if ahead >= max_queue {
            return Err(Rejection::QueueFull { downstream });
        }
        self.metrics.queued += 1;
        Ok(ahead)
    }

    /// The latest latencies. Asking for them keeps them fresh.
    pub(super) fn latencies(&mut self) -> Latencies {
        self.to_time = latencies::KEPT;
        self.latencies
    }

    /// Takes a retry or a hedge from the budget, unless the breaker would refuse it after `pause`.
    pub(super) fn pay_for_attempt(&mut self, now: Instant, pause: Duration) -> bool {
        if self.circuit_refuses_after(pause) {
            return false;
        }
        let is_paid = self.budget.withdraw(now);
        self.metrics.over_budget += u64::from(!is_paid);
        is_paid
    }

    /// Starts an attempt that has a permit. If the breaker refuses it, the permit is released.
    #[inline]
    pub(super) fn start(&mut self, kind: AttemptKind) -> Result<Start, Rejection> {
        let Some(epoch) = self.circuit.as_mut().map_or(Some(Epoch::default()), Circuit::admit)
        else {
            self.release_permit();
            return Err(Rejection::CircuitOpen { downstream: self.metrics.name });
        };
        match kind {
            AttemptKind::First => {
                self.metrics.calls += 1;
                self.budget.deposit();
            }
            AttemptKind::Retry => self.metrics.retries += 1,
            AttemptKind::Hedge => self.metrics.hedges += 1,
        }
        self.metrics.attempts += 1;
        self.metrics.in_flight += 1;
        let is_timed = self.adaptive.is_some()
            || self.to_time > 0
            || self.metrics.attempts.is_multiple_of(SAMPLE_EVERY);
        self.to_time = self.to_time.saturating_sub(1);
        Ok(Start { epoch, is_timed, change: self.note_circuit_change() })
    }

    /// Records an attempt that did not start. With no `rejection`, it was cancelled in the queue.
    pub(super) fn refuse(&mut self, kind: AttemptKind, rejection: Option<Rejection>) {
        self.metrics.calls += u64::from(kind == AttemptKind::First);
        match rejection {
            Some(Rejection::CircuitOpen { .. }) => {
                self.metrics.rejected_circuit_open += 1;
                self.circuit.iter_mut().for_each(Circuit::record_refusal);
            }
            Some(Rejection::QueueFull { .. }) => self.metrics.rejected_queue_full += 1,
            Some(_) => self.metrics.rejected_deadline += 1,
            None => {}
        }
    }

    /// Records the latency of an attempt that is about to [`end`](Self::end).
    #[inline(never)]
    pub(super) fn record_time(&mut self, ending: Ending, started: Instant, now: Instant) {
        let (took, in_flight) = (now - started, self.metrics.in_flight);
        self.latencies.record(took);
        self.budget.advance(now);
        let Some(adaptive) = &mut self.adaptive else { return };
        match ending {
            Ending::Answered => adaptive.record(took, in_flight),
            Ending::TimedOut | Ending::CallerTimedOut => adaptive.record_timeout(took, in_flight),
            // A quick error says nothing of how long an answer takes.
            Ending::Failed | Ending::Abandoned => {}
        }
        self.metrics.limit = Some(adaptive.limit());
    }

    /// Ends an attempt and releases its permit. Gives the circuit's new state, if that changed.
    #[inline]
    pub(super) fn end(&mut self, epoch: Epoch, ending: Ending) -> Option<CircuitState> {
        let counter = match ending {
            Ending::Answered => &mut self.metrics.successes,
            Ending::Failed | Ending::TimedOut => &mut self.metrics.failures,
            Ending::CallerTimedOut | Ending::Abandoned => &mut self.metrics.cancelled,
        };
        *counter += 1;
        self.metrics.timeouts += u64::from(ending == Ending::TimedOut);
        self.metrics.in_flight -= 1;
        self.release_permit();
        self.circuit.as_mut()?.record(epoch, ending);
        self.note_circuit_change()
    }

    fn circuit_refuses_after(&self, delay: Duration) -> bool {
        self.circuit.as_ref().is_some_and(|circuit| circuit.refuses_after(delay))
    }

    #[inline]
    fn note_circuit_change(&mut self) -> Option<CircuitState> {
        let Self { circuit, metrics, .. } = self;
        metrics.circuit =
            circuit.as_ref().map(Circuit::state).filter(|it| *it != metrics.circuit)?;
        match metrics.circuit {
            CircuitState::Open => metrics.circuit_opened += 1,
            CircuitState::HalfOpen => metrics.circuit_half_opened += 1,
            CircuitState::Closed => metrics.circuit_closed += 1,
        }
        Some(metrics.circuit)
    }
}
