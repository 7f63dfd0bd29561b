//! Runtimes of one's own, and setting up the default one.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::blocking::still_running;
use crate::engine::{
    InvalidSetting, MakeAsyncRuntime, Metrics, PinEvent, RuntimeHandle, Settings, SpawnOptions,
    ThreadDump, TracePinned, dump_one,
};
use crate::lowlevel::{WaitKind, wait_for};
use crate::slow_drop::wait_and_report;
use crate::thread::JoinHandle;
use crate::{is_virtual, shield, timeout};

/// A set of carriers, the OS threads that virtual threads run on.
///
/// Most programs need none of their own: a default runtime starts on first use. Dropping a runtime
/// refuses new threads, cancels the rest, and waits for them to end; dropped by one of its own
/// threads, it does not wait. After five seconds it prints what it waits for to standard error.
///
/// ```
/// use loomlet::{Runtime, spawn};
///
/// let runtime = Runtime::builder().parallelism(1).build()?;
/// assert_eq!(runtime.run(|| spawn(|| 42).join())?, 42);
/// # Ok::<(), loomlet::BoxError>(())
/// ```
#[derive(Debug)]
pub struct Runtime {
    pub(crate) handle: RuntimeHandle,
}

impl Runtime {
    /// Settings for a new runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder { settings: Settings::default(), async_runtime: None }
    }

    /// Runs `f` on a virtual thread of this runtime, and waits for it. Threads, forks and futures
    /// that start inside use this runtime too. `f` may borrow, and its panic is resumed here.
    ///
    /// # Cancellation
    ///
    /// `f` runs in the caller's region and with its scoped values, and is always waited for.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.handle.run(f)
    }

    /// Starts `f` on a virtual thread of this runtime, as [`spawn`](crate::spawn) does.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (thread, handle) = JoinHandle::prepare(SpawnOptions::new(), f);
        thread.start_on(&self.handle);
        handle
    }

    /// How many carriers it has, spares aside.
    pub fn parallelism(&self) -> usize {
        self.handle.0.config.parallelism
    }

    /// Like [`diagnostics::dump`](crate::diagnostics::dump), for this runtime's threads alone.
    ///
    /// # Cancellation
    ///
    /// It is ignored.
    pub fn dump(&self) -> ThreadDump {
        dump_one(&self.handle.0)
    }

    /// Its counters.
    pub fn metrics(&self) -> Metrics {
        Metrics { blocking: crate::blocking::metrics(), ..self.handle.0.metrics() }
    }

    /// Shuts down as dropping does, but waits for `limit` at most. What is left goes on running,
    /// and the carriers leave when it ends.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let runtime = loomlet::Runtime::builder().build()?;
    /// runtime.spawn(|| loomlet::sleep(Duration::MAX));
    /// runtime.shutdown_timeout(Duration::from_secs(60))?;
    /// # Ok::<(), loomlet::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// With what is still running, if any thread is.
    ///
    /// # Cancellation
    ///
    /// Ends the wait early, as the limit does.
    pub fn shutdown_timeout(self, limit: Duration) -> Result<(), StillRunning> {
        self.handle.0.close();
        timeout(limit, || self.wait_until_closed()).map_err(|_| self.still_running())
    }

    fn still_running(&self) -> StillRunning {
        StillRunning { blocking_calls: still_running(&self.handle), threads: self.dump() }
    }

    /// Waits for the last carrier to leave, after `close`.
    fn wait_until_closed(&self) -> Result<(), crate::Cancelled> {
        let threads = wait_for(WaitKind::Scope.wait(), |waker| self.handle.0.poll_closed(waker))?;
        // Joining would block a carrier, and they are about to end by themselves.
        if !is_virtual() {
            // The caller may be a spare that has left, and is dropping its thread-locals.
            let own = std::thread::current().id();
            let others = threads.into_iter().filter(|thread| thread.thread().id() != own);
            others.for_each(|thread| _ = thread.join());
        }
        Ok(())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let was_open = !self.handle.0.is_closing();
        self.handle.0.close();
        if was_open && !self.handle.is_own_thread() {
            let describe = || {
                let advice = "`Runtime::shutdown_timeout` sets a limit";
                format!("a runtime to shut down ({advice}): {}", self.still_running())
            };
            _ = shield(|| wait_and_report(|| self.wait_until_closed(), describe));
        }
    }
}

/// What had not ended when [`Runtime::shutdown_timeout`] stopped waiting.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the runtime has not shut down\n{}{threads}", lines(.blocking_calls))]
#[non_exhaustive]
pub struct StillRunning {
    /// Its threads, with their stacks.
    pub threads: ThreadDump,
    /// Where each of its [`blocking`](crate::blocking()) calls and name lookups was made.
    pub blocking_calls: Vec<&'static Location<'static>>,
}

fn lines(calls: &[&Location<'_>]) -> String {
    calls.iter().map(|site| format!("a blocking call from {site} is still running\n")).collect()
}

/// Settings for a [`Runtime`].
#[derive(Clone)]
#[must_use]
pub struct RuntimeBuilder {
    settings: Settings,
    pub(crate) async_runtime: Option<MakeAsyncRuntime>,
}

impl RuntimeBuilder {
    /// How many carriers run threads at once, from 1 to 4096. The default is the number of cores
    /// that the process may use, counting a container's quota.
    pub fn parallelism(mut self, carriers: usize) -> Self {
        self.settings.parallelism = Some(carriers);
        self
    }

    /// The most carriers there may be, counting the spares that replace blocked ones. The default
    /// is 256, or the parallelism if that is higher. Setting it to the parallelism turns spares off.
    #[doc(alias = "maxPoolSize")]
    pub fn max_pool_size(mut self, carriers: usize) -> Self {
        self.settings.max_pool_size = Some(carriers);
        self
    }

    /// The bytes reserved for each thread's stack, from 32 KiB to 1 GiB. The default is 1 MiB, or
    /// 2 MiB with debug assertions. Only the pages that a thread touches take memory.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// How much to report when a thread holds its carrier for long.
    pub fn trace_pinned(mut self, detail: TracePinned) -> Self {
        self.settings.trace_pinned = Some(detail);
        self
    }

    /// How long a thread may hold its carrier, while others wait, before it is reported. The
    /// default is 100 ms.
    pub fn pin_threshold(mut self, threshold: Duration) -> Self {
        self.settings.pin_threshold = Some(threshold);
        self
    }

    /// Sends pinning reports to `hook` rather than to standard error. It runs on an OS thread of its
    /// own, once for each call site and then at most once a minute.
    pub fn on_pinned(mut self, hook: impl Fn(&PinEvent) + Send + Sync + 'static) -> Self {
        self.settings.on_pinned = Some(Arc::new(hook));
        self
    }

    /// Wraps the life of each carrier, to set up and tear down state of its OS thread. `around`
    /// must call its argument, once. Of several hooks, the first is outermost.
    ///
    /// ```
    /// thread_local!(static READY: std::cell::Cell<bool> = false.into());
    ///
    /// let builder = loomlet::Runtime::builder().around_carrier(|run| {
    ///     READY.set(true);
    ///     run();
    /// });
    /// assert!(builder.build()?.run(|| READY.get()));
    /// # Ok::<(), loomlet::BuildError>(())
    /// ```
    pub fn around_carrier(
        mut self,
        around: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.settings.around_carrier = Some(match self.settings.around_carrier.take() {
            Some(outer) => Arc::new(move |run| outer(&mut || around(run))),
            None => Arc::new(around),
        });
        self
    }

    /// Starts the runtime. Of the `LOOMLET_*` variables it reads only those for dumps.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the OS gives no threads or memory.
    pub fn build(self) -> Result<Runtime, BuildError> {
        Ok(Runtime { handle: RuntimeHandle::launch(self.settings.check()?, self.async_runtime)? })
    }

    /// Starts the default runtime with these settings, and the `LOOMLET_*` variables for the rest.
    /// Call it first thing in `main`.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), and if the default runtime has started already.
    pub fn build_default(mut self) -> Result<(), BuildError> {
        if let Some(around) = self.settings.around_carrier.take() {
            self = self.around_carrier(move |run| {
                RuntimeHandle::mark_default_carrier();
                around(run);
            });
        }
        let launch = || {
            Ok::<_, BuildError>(RuntimeHandle::launch(
                self.settings.or_environment()?.check()?,
                self.async_runtime,
            )?)
        };
        if !RuntimeHandle::set_default(launch)? {
            return Err(BuildError::AlreadyStarted);
        }
        #[cfg(feature = "tokio")]
        if !is_virtual()
            && let Some(tokio) = RuntimeHandle::current().0.async_runtime()
        {
            crate::tokio::enter_for_good(tokio);
        }
        Ok(())
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { parallelism, max_pool_size, stack_size, .. } = &self.settings;
        f.debug_struct("RuntimeBuilder")
            .field("parallelism", parallelism)
            .field("max_pool_size", max_pool_size)
            .field("stack_size", stack_size)
            .finish_non_exhaustive()
    }
}

/// Why a runtime could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting is out of range or cannot be read.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// The OS gave no thread, or no memory, for a carrier.
    #[error("a carrier could not start: {0}; lower the parallelism, or raise the process's limits")]
    Carrier(#[from] io::Error),
    /// The default runtime is running already.
    #[error("the default runtime has started already; set it up before the first use of loomlet")]
    AlreadyStarted,
}
