//! A reference to a runtime that does not own it.

use crate::engine::{self, Metrics, SpawnOptions, ThreadDump, dump_one};
use crate::thread::JoinHandle;

/// Starts threads on one [`Runtime`](crate::Runtime), from anywhere.
///
/// It is cheap to clone, and does not keep the runtime from shutting down. After that, a thread
/// that it spawns never runs, and joining it gives [`Rejection::ShutDown`](crate::Rejection::ShutDown).
///
/// ```
/// let runtime = loomlet::Runtime::new()?;
/// let handle = runtime.handle().clone();
/// let caller = std::thread::spawn(move || handle.spawn(|| 42).join());
/// assert_eq!(caller.join().unwrap()?, 42);
/// # Ok::<(), loomlet::BoxError>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "Handle")]
pub struct RuntimeHandle(pub(crate) engine::RuntimeHandle);

impl RuntimeHandle {
    /// The runtime that the caller's threads go to: its own, or else the default one.
    ///
    /// # Panics
    ///
    /// If that is the default runtime, and it cannot start.
    #[track_caller]
    pub fn current() -> Self {
        Self(engine::RuntimeHandle::current())
    }

    /// As [`Runtime::run`](crate::Runtime::run).
    ///
    /// # Cancellation
    ///
    /// `f` runs in the caller's region, and is always waited for. If the runtime has shut down, `f`
    /// runs on the default one, and every wait in it fails.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.0.run(f)
    }

    /// As [`Runtime::spawn`](crate::Runtime::spawn).
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (thread, handle) = JoinHandle::prepare(SpawnOptions::new(), f);
        thread.start_on(&self.0);
        handle
    }

    /// As [`Runtime::parallelism`](crate::Runtime::parallelism).
    pub fn parallelism(&self) -> usize {
        self.0.0.config.parallelism
    }

    /// As [`Runtime::dump`](crate::Runtime::dump).
    ///
    /// # Cancellation
    ///
    /// It is ignored.
    pub fn dump(&self) -> ThreadDump {
        dump_one(&self.0.0)
    }

    /// As [`Runtime::metrics`](crate::Runtime::metrics).
    pub fn metrics(&self) -> Metrics {
        Metrics { blocking: crate::blocking::metrics(), ..self.0.0.metrics() }
    }
}
