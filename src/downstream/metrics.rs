//! What can be read of a downstream.

use super::breaker::CircuitState;

/// A snapshot of a [`Downstream`](crate::Downstream). The `u64` fields are counters, which only
/// grow, and the `usize` fields are gauges.
///
/// Each attempt that has ended counts in one of `successes`, `failures` and `cancelled`.
///
/// ```
/// use loomlet::{Downstream, Error};
///
/// let mail = Downstream::builder("mail").build();
/// _ = mail.call(|| Err::<(), _>(Error::new("down")));
/// let metrics = mail.metrics();
/// assert_eq!((metrics.calls, metrics.failures, metrics.in_flight), (1, 1, 0));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DownstreamMetrics {
    /// The downstream's name.
    pub name: &'static str,
    /// Calls whose first attempt has started, been refused, or been cancelled in the queue.
    pub calls: u64,
    /// Attempts that have started, retries and hedges included.
    pub attempts: u64,
    /// Attempts that started after another of their call had failed.
    pub retries: u64,
    /// Attempts that started while another of their call was running.
    pub hedges: u64,
    /// Retries and hedges that were left out because the budget was spent.
    pub over_budget: u64,
    /// Attempts that gave a value, or an error that is not transient.
    pub successes: u64,
    /// Attempts that gave a transient error, or timed out.
    pub failures: u64,
    /// The failures that came after the attempt timeout.
    pub timeouts: u64,
    /// Attempts whose caller was cancelled, that lost to another attempt, or that panicked.
    pub cancelled: u64,
    /// Attempts refused with [`CircuitOpen`](crate::Rejection::CircuitOpen).
    pub rejected_circuit_open: u64,
    /// Attempts refused with [`QueueFull`](crate::Rejection::QueueFull).
    pub rejected_queue_full: u64,
    /// Attempts refused with [`DeadlineTooClose`](crate::Rejection::DeadlineTooClose).
    pub rejected_deadline: u64,
    /// Attempts that are running.
    pub in_flight: usize,
    /// Attempts that wait for the concurrency limit or the rate limit.
    pub queued: usize,
    /// The concurrency limit, if there is one.
    pub limit: Option<usize>,
    /// The circuit breaker's state. With no breaker it is closed.
    pub circuit: CircuitState,
    /// How often the circuit breaker has opened, also after a failed probe.
    pub circuit_opened: u64,
    /// How often it has begun to probe.
    pub circuit_half_opened: u64,
    /// How often it has closed again.
    pub circuit_closed: u64,
}
