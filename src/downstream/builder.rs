//! Choosing a downstream's policies.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Downstream;
use super::breaker::{CircuitBreaker, CircuitState};
use super::config::Config;
use crate::retry::Backoff;
use crate::sync::{RateLimiter, Semaphore};

/// Chooses the policies of a [`Downstream`]. Each is optional, and the order of the calls does not
/// matter.
///
/// ```
/// use std::time::Duration;
/// use loomlet::Downstream;
///
/// let search = Downstream::builder("search")
///     .adaptive_concurrency()
///     .hedge_after(Duration::from_millis(50))
///     .build();
/// assert_eq!(search.name(), "search");
/// ```
#[derive(Clone)]
#[must_use = "call `build` to get the downstream"]
pub struct DownstreamBuilder(Config);

impl DownstreamBuilder {
    pub(super) fn new(name: &'static str) -> Self {
        Self(Config::new(name))
    }

    /// Lets at most `limit` attempts run at once, retries and hedges included. Further ones wait in
    /// a [queue](Self::max_queue), in the order that they came.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn max_concurrency(mut self, limit: usize) -> Self {
        assert!(limit > 0, "a concurrency limit of 0 would let nothing run; use 1 or more");
        self.0.max_concurrency = Some(limit.min(Semaphore::MAX_PERMITS));
        self
    }

    /// Finds the concurrency limit from the latency of attempts. The limit starts at 4, rises while
    /// it is in full use, and falls when more concurrency only makes the service slower.
    ///
    /// It never passes [`max_concurrency`](Self::max_concurrency), if that is set too.
    ///
    /// It also falls when attempts time out. A fixed limit does better if you know the service's
    /// capacity, because this one has to exceed the capacity now and then to find it. It assumes a
    /// steady mix of quick and slow requests, so give very different kinds of request a downstream
    /// each.
    pub fn adaptive_concurrency(mut self) -> Self {
        self.0.is_adaptive = true;
        self
    }

    /// Sets how many attempts may wait for the concurrency limit and the rate limit together. The
    /// default is 10,000, and with zero none waits.
    ///
    /// One more is refused with [`QueueFull`](crate::Rejection::QueueFull). One that would have to
    /// wait, and by recent latencies could not end before its caller's deadline, is refused with
    /// [`DeadlineTooClose`](crate::Rejection::DeadlineTooClose).
    pub fn max_queue(mut self, length: usize) -> Self {
        self.0.max_queue = length;
        self
    }

    /// Lets `attempts` start in each `period`, retries and hedges included, as a [`RateLimiter`]
    /// does. That many may start at once after a quiet spell, so for smaller bursts give the same
    /// rate over a shorter period.
    ///
    /// # Panics
    ///
    /// If either is zero.
    #[track_caller]
    pub fn rate_limit(mut self, attempts: u32, period: Duration) -> Self {
        // This panics at the caller's line if the rate is invalid.
        RateLimiter::new(attempts, period);
        self.0.rate_limit = Some((attempts, period));
        self
    }

    /// Gives each attempt a deadline, counted from when it leaves the queue. To limit a whole call,
    /// put it under a [`timeout`](crate::timeout).
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        assert!(!limit.is_zero(), "a timeout of 0 would fail every attempt; leave it out for none");
        self.0.attempt_timeout = Some(limit);
        self
    }

    /// Tries a failed call again after the pauses of `backoff`, while the
    /// [budget](Self::retry_budget) lasts. No permit is held during a pause.
    pub fn retry(mut self, backoff: Backoff) -> Self {
        self.0.backoff = Some(backoff);
        self
    }

    /// Limits the retries and hedges of all calls together to `ratio` times the number of calls,
    /// plus `per_second` in each second. The default is 0.2 and 5.
    ///
    /// What a second's calls earn is kept for about a second more, and ten retries are kept for good.
    ///
    /// # Panics
    ///
    /// Unless `ratio` is finite, and zero or more.
    #[track_caller]
    pub fn retry_budget(mut self, ratio: f64, per_second: u32) -> Self {
        assert!(
            ratio >= 0.0 && ratio.is_finite(),
            "a retry budget's ratio is finite, and 0 or more"
        );
        (self.0.budget_ratio, self.0.budget_per_second) = (ratio, per_second);
        self
    }

    /// Starts a second attempt, a *hedge*, on a thread of its own if the first has run for `delay`.
    /// The first answer is the result, and the other attempt is cancelled and waited for. A good
    /// delay is the service's 95th percentile of latency.
    ///
    /// If a call's first attempt fails sooner, the second starts at once. A hedge never waits: it
    /// is left out if the downstream is at a limit, or the [budget](Self::retry_budget) is spent.
    /// Hedges count among the [attempts](Backoff::attempts) of a call, which are two without
    /// [`retry`](Self::retry).
    pub fn hedge_after(mut self, delay: Duration) -> Self {
        self.0.hedge_after = Some(delay);
        self
    }

    /// Refuses calls at once while the service keeps failing.
    pub fn circuit_breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.0.breaker = Some(breaker);
        self
    }

    /// Calls `hook` with the new state whenever the circuit breaker changes state. It runs on the
    /// thread whose attempt caused the change, so two calls of it may overlap.
    pub fn on_circuit_change(
        mut self,
        hook: impl Fn(CircuitState) + Send + Sync + 'static,
    ) -> Self {
        self.0.on_circuit_change = Some(Arc::new(hook));
        self
    }

    /// Makes the downstream. It starts no thread and never waits, so it suits a `LazyLock`.
    pub fn build(self) -> Downstream {
        Downstream::new(self.0)
    }
}

impl fmt::Debug for DownstreamBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DownstreamBuilder").field("name", &self.0.name).finish_non_exhaustive()
    }
}
