//! Calling another service: limits, timeouts, retries, hedging and a circuit breaker in one value.
//!
//! A *call* is what the user makes, and an *attempt* is one run of the user's closure. `call` decides
//! which attempts a call makes. `gate` decides whether and when each may start, and `state` records
//! how it ended in the `breaker`, the `budget` and the `adaptive` limit.

mod adaptive;
mod breaker;
mod budget;
mod builder;
mod call;
mod config;
mod ending;
mod gate;
mod latencies;
mod metrics;
mod state;

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub use breaker::{CircuitBreaker, CircuitState};
pub use builder::DownstreamBuilder;
use call::Call;
use config::Config;
use gate::Gate;
pub use metrics::DownstreamMetrics;
use slab::Slab;

use crate::error::{Cancelled, Rejection};
use crate::time::PerSimulation;

/// Every live downstream, for [`Downstream::all`].
static ALL: Mutex<Slab<Weak<Shared>>> = Mutex::new(Slab::new());

/// A service that you call, with the policies that protect it and its callers.
///
/// Make one for each service, and share it: clones have the same state, and it works from virtual
/// and OS threads alike. Every policy is optional. Those that are set apply in this order:
///
/// 1. Retries and hedging decide which attempts a call makes, within a shared budget.
/// 2. The circuit breaker refuses an attempt while the service keeps failing.
/// 3. The concurrency limit and the rate limit make it wait in a bounded queue.
/// 4. The attempt timeout starts when the attempt does.
///
/// ```
/// use std::sync::LazyLock;
/// use std::time::Duration;
/// use loomlet::{Backoff, CircuitBreaker, Downstream, Error, sleep, timeout};
///
/// static ORDERS: LazyLock<Downstream> = LazyLock::new(|| {
///     Downstream::builder("orders")
///         .max_concurrency(64)
///         .attempt_timeout(Duration::from_secs(1))
///         .retry(Backoff::new())
///         .circuit_breaker(CircuitBreaker::new())
///         .build()
/// });
///
/// fn fetch_order(id: u32) -> Result<String, Error> {
///     sleep(Duration::from_millis(1))?; // stands for a request
///     Ok(format!("order {id}"))
/// }
///
/// let order = timeout(Duration::from_secs(5), || ORDERS.call(|| fetch_order(7)))?;
/// assert_eq!(order, "order 7");
/// # Ok::<(), Error>(())
/// ```
///
/// Each [simulation](crate::testing::simulate) sees a downstream as if it were new, with limits,
/// a breaker and metrics of its own. So one in a `static` carries nothing from test to test.
#[derive(Clone)]
#[doc(alias("Bulkhead", "Resilience", "Polly"))]
pub struct Downstream(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    gate: Gate,
    simulated_gates: PerSimulation<Gate>,
    key_in_all: usize,
    #[cfg(feature = "metrics")]
    id: u64,
}

impl Downstream {
    /// Starts to describe a downstream. `name` appears in its rejections and its metrics.
    pub fn builder(name: &'static str) -> DownstreamBuilder {
        DownstreamBuilder::new(name)
    }

    fn new(config: Config) -> Self {
        let config = Arc::new(config);
        let gate = Gate::new(config.clone());
        Self(Arc::new_cyclic(|this| {
            let key_in_all = lock_all().insert(this.clone());
            Shared {
                config,
                gate,
                simulated_gates: PerSimulation::new(),
                key_in_all,
                #[cfg(feature = "metrics")]
                id: crate::engine::next_id(),
            }
        }))
    }

    /// Calls `attempt` under the policies. Every `Err` is retried, and counts against the circuit
    /// breaker; use [`call_with`](Self::call_with) to choose.
    ///
    /// `attempt` may borrow, and runs on the calling thread, except for a hedge. With retries or
    /// hedging it may run more than once, so the request must be safe to repeat.
    ///
    /// # Errors
    ///
    /// A [`Rejection`] if the first attempt was refused, so that the service never saw the call.
    /// Otherwise the error of the last attempt that ran.
    ///
    /// # Cancellation
    ///
    /// It ends a wait in the queue or a pause with [`Cancelled`], and reaches the attempts in
    /// progress, which are waited for. The circuit breaker ignores those attempts, whatever they
    /// return. A pause that would outlast the caller's deadline is not begun.
    ///
    /// # Panics
    ///
    /// If `attempt` does. It is not retried, and its permit is given back.
    #[inline]
    #[track_caller]
    pub fn call<T, E>(&self, attempt: impl Fn() -> Result<T, E> + Sync) -> Result<T, E>
    where
        T: Send,
        E: From<Cancelled> + From<Rejection> + Send,
    {
        self.call_with(|_| true, attempt)
    }

    /// Like [`call`](Self::call), but only an error that `is_transient` is retried and counts as
    /// a failure. Any other, such as "not found", is an answer from a healthy service.
    ///
    /// An attempt that fails after its [timeout](DownstreamBuilder::attempt_timeout) always counts
    /// as a failure, but it too is retried only if `is_transient` says so.
    ///
    /// ```
    /// use loomlet::{Backoff, Cancelled, Downstream, Rejection};
    ///
    /// #[derive(Debug, thiserror::Error)]
    /// enum StockError {
    ///     #[error("no such item")]
    ///     NotFound,
    ///     #[error(transparent)]
    ///     Cancelled(#[from] Cancelled),
    ///     #[error(transparent)]
    ///     Rejected(#[from] Rejection),
    /// }
    ///
    /// let stock = Downstream::builder("stock").retry(Backoff::new()).build();
    /// let is_transient = |error: &StockError| !matches!(error, StockError::NotFound);
    /// let level = stock.call_with(is_transient, || Err::<u32, _>(StockError::NotFound));
    /// assert!(matches!(level, Err(StockError::NotFound)));
    /// assert_eq!(stock.metrics().attempts, 1);
    /// ```
    ///
    /// # Cancellation
    ///
    /// As for [`call`](Self::call), and so are errors and panics.
    #[inline]
    #[track_caller]
    pub fn call_with<T, E>(
        &self,
        is_transient: impl Fn(&E) -> bool + Sync,
        attempt: impl Fn() -> Result<T, E> + Sync,
    ) -> Result<T, E>
    where
        T: Send,
        E: From<Cancelled> + From<Rejection> + Send,
    {
        let site = Location::caller();
        self.with_gate(|gate| Call { gate, site, is_transient, attempt }.run())
    }

    /// The name that it was built with.
    pub fn name(&self) -> &'static str {
        self.0.config.name
    }

    /// Its counters and its state, as of now.
    pub fn metrics(&self) -> DownstreamMetrics {
        self.with_gate(Gate::metrics)
    }

    /// Every downstream in the process that has not been dropped, for a metrics exporter or a status
    /// page. Several may have the same name.
    ///
    /// ```
    /// use loomlet::Downstream;
    ///
    /// let _search = Downstream::builder("search").build();
    /// for metrics in Downstream::all().iter().map(Downstream::metrics) {
    ///     println!("{}: {} calls, circuit {}", metrics.name, metrics.calls, metrics.circuit);
    /// }
    /// ```
    pub fn all() -> Vec<Self> {
        lock_all().iter().filter_map(|(_, shared)| shared.upgrade().map(Self)).collect()
    }

    /// Tells downstreams of one name apart.
    #[cfg(feature = "metrics")]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    fn with_gate<R>(&self, f: impl FnOnce(&Gate) -> R) -> R {
        let Shared { config, gate, simulated_gates, .. } = &*self.0;
        let simulated = simulated_gates.get_or_init(|| Gate::new(config.clone()));
        f(simulated.as_deref().unwrap_or(gate))
    }
}

fn lock_all() -> std::sync::MutexGuard<'static, Slab<Weak<Shared>>> {
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Shared {
    fn drop(&mut self) {
        lock_all().remove(self.key_in_all);
    }
}

impl fmt::Debug for Downstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Downstream").field(&self.metrics()).finish()
    }
}
