//! A downstream's settings.

use std::sync::Arc;
use std::time::Duration;

use super::breaker::{CircuitBreaker, CircuitState};
use crate::retry::Backoff;

#[derive(Clone)]
pub(super) struct Config {
    pub(super) name: &'static str,
    pub(super) max_concurrency: Option<usize>,
    pub(super) is_adaptive: bool,
    pub(super) max_queue: usize,
    /// So many attempts in each period.
    pub(super) rate_limit: Option<(u32, Duration)>,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) backoff: Option<Backoff>,
    pub(super) budget_ratio: f64,
    pub(super) budget_per_second: u32,
    pub(super) hedge_after: Option<Duration>,
    pub(super) breaker: Option<CircuitBreaker>,
    pub(super) on_circuit_change: Option<Arc<dyn Fn(CircuitState) + Send + Sync>>,
}

impl Config {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            max_concurrency: None,
            is_adaptive: false,
            max_queue: 10_000,
            rate_limit: None,
            attempt_timeout: None,
            backoff: None,
            budget_ratio: 0.2,
            budget_per_second: 5,
            hedge_after: None,
            breaker: None,
            on_circuit_change: None,
        }
    }

    /// The most attempts of one call, hedges included.
    #[inline]
    pub(super) fn max_attempts(&self) -> u32 {
        let least = if self.hedge_after.is_some() { 2 } else { 1 };
        self.backoff.map_or(least, |backoff| backoff.attempts.max(least))
    }
}
