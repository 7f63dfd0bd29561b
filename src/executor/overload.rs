//! The executor that sheds load.

use std::ops::Deref;
use std::time::Duration;
use std::{fmt, io};

use super::builder::ExecutorBuilder;
use super::load::Load;
use super::monitor::{Monitor, OverloadEvent};
use super::per_task::VirtualThreadPerTaskExecutor;
use crate::cancel::CancelToken;
use crate::engine::{self, SpawnOptions};
use crate::shim::Ordering::Relaxed;

/// A [`VirtualThreadPerTaskExecutor`], to which it dereferences, that refuses new tasks with
/// [`Error::Rejected`](crate::Error::Rejected) while the process is overloaded.
///
/// It samples the process's [`Load`] each second. Five samples in a row with CPU or memory above 99%
/// trip it, and the next sample with neither resets it. Running tasks are never disturbed. Sampling
/// has an OS thread of its own, so it goes on however busy the carriers are.
///
/// ```
/// use loomlet::{Error, OverloadRejectingExecutor};
///
/// let executor = OverloadRejectingExecutor::builder().max_in_flight(10_000).build()?;
/// let status = match executor.try_submit(|| Ok(200)) {
///     Err(Error::Rejected(_)) => 503,
///     accepted => accepted?.join()?,
/// };
/// assert_eq!(status, 200);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct OverloadRejectingExecutor {
    executor: VirtualThreadPerTaskExecutor,
    stop_sampling: CancelToken,
}

impl OverloadRejectingExecutor {
    /// An executor on the caller's runtime, with the default settings.
    ///
    /// # Errors
    ///
    /// If the OS gives no thread for sampling.
    #[track_caller]
    pub fn new() -> io::Result<Self> {
        Self::builder().build()
    }

    /// Settings for a new executor.
    pub fn builder() -> OverloadBuilder {
        let monitor = Monitor::default();
        OverloadBuilder { executor: ExecutorBuilder::default(), cap: usize::MAX, monitor }
    }

    /// Whether it refuses tasks for overload now.
    pub fn is_overloaded(&self) -> bool {
        self.executor.0.is_overloaded.load(Relaxed)
    }
}

impl Deref for OverloadRejectingExecutor {
    type Target = VirtualThreadPerTaskExecutor;

    fn deref(&self) -> &Self::Target {
        &self.executor
    }
}

impl Drop for OverloadRejectingExecutor {
    fn drop(&mut self) {
        self.executor.close_on_drop();
        self.stop_sampling.cancel();
    }
}

/// Settings for an [`OverloadRejectingExecutor`].
#[must_use]
pub struct OverloadBuilder {
    executor: ExecutorBuilder,
    cap: usize,
    monitor: Monitor,
}

impl OverloadBuilder {
    /// The share of the allowed CPU time above which a sample is high. The default is 0.99.
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn cpu_threshold(mut self, share: f64) -> Self {
        self.monitor.thresholds.cpu = checked_share(share);
        self
    }

    /// The share of the allowed memory above which a sample is high. The default is 0.99.
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub fn memory_threshold(mut self, share: f64) -> Self {
        self.monitor.thresholds.memory = checked_share(share);
        self
    }

    /// The time between samples. The default is a second.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn period(mut self, period: Duration) -> Self {
        assert!(!period.is_zero(), "a sampling period of zero would take a core; try one second");
        self.monitor.period = period;
        self
    }

    /// How many high samples in a row trip the executor. The default is five.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn samples_to_trip(mut self, samples: u32) -> Self {
        assert!(samples > 0, "`samples_to_trip(0)` would refuse every task; ask for at least 1");
        self.monitor.samples_to_trip = samples;
        self
    }

    /// Also refuses a task, with [`AtCapacity`](crate::Rejection::AtCapacity), while this many are in
    /// flight. There is no cap by default.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn max_in_flight(self, cap: usize) -> Self {
        assert!(cap > 0, "`max_in_flight(0)` would refuse every task; allow at least 1");
        Self { cap, ..self }
    }

    /// Measures the load with this in place of a [`ProcessSampler`](super::ProcessSampler). If it
    /// panics, the panic goes to the [failure hook](crate::set_failure_hook) and the sample counts
    /// as no load.
    pub fn sampler(mut self, sampler: impl FnMut() -> Load + Send + 'static) -> Self {
        self.monitor.sampler = Some(Box::new(sampler));
        self
    }

    /// Tells `listener` of each change of state, and of each sample. It runs on the sampling thread.
    /// By default changes are printed to standard error.
    pub fn on_event(mut self, listener: impl FnMut(OverloadEvent) + Send + 'static) -> Self {
        self.monitor.listener = Box::new(listener);
        self
    }

    /// The settings of the executor underneath.
    pub fn executor(self, executor: ExecutorBuilder) -> Self {
        Self { executor, ..self }
    }

    /// Makes the executor, and starts sampling until it is terminated. In a
    /// [simulation](crate::testing::simulate), sampling follows the virtual clock.
    ///
    /// # Errors
    ///
    /// If the OS gives no thread for sampling.
    #[track_caller]
    pub fn build(self) -> io::Result<OverloadRejectingExecutor> {
        let (options, shared) = (SpawnOptions::new(), self.executor.shared(self.cap));
        let (site, executor) = (options.site, VirtualThreadPerTaskExecutor(shared.clone()));
        let stop_sampling = CancelToken::new();
        let token = stop_sampling.clone();
        let sample = move || token.run(|| self.monitor.run(&shared, site));
        if engine::is_simulated() {
            options.detached(|_| sample()).start();
        } else {
            crate::platform::start_thread("loomlet-load", sample)?;
        }
        Ok(OverloadRejectingExecutor { executor, stop_sampling })
    }
}

impl fmt::Debug for OverloadBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OverloadBuilder")
            .field("thresholds", &self.monitor.thresholds)
            .field("period", &self.monitor.period)
            .field("samples_to_trip", &self.monitor.samples_to_trip)
            .field("max_in_flight", &self.cap)
            .finish_non_exhaustive()
    }
}

#[track_caller]
fn checked_share(share: f64) -> f64 {
    assert!(
        (0.0..=1.0).contains(&share),
        "a threshold is a share from 0 to 1, not {share}; write 0.9 for 90%"
    );
    share
}
