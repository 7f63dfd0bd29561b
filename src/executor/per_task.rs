//! The executor that starts a virtual thread for each task.

use std::convert::Infallible;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::builder::ExecutorBuilder;
use super::in_flight::InFlight;
use super::shared::{AtLimit, Shared};
use crate::error::{BoxError, CancelReason, Cancelled, Error, is_unwinding};
use crate::future::{Hold, VCompletableFuture};
use crate::lowlevel::{checkpoint, checkpoint_shielded};
use crate::shield;
use crate::shim::Ordering::Relaxed;
use crate::slow_drop::wait_and_report;

/// Starts each task at once on a virtual thread of its own, and can stop them or wait for them all.
///
/// Use it for work that outlives the call which starts it; otherwise prefer a
/// [`scope`](crate::scope()). Put it in an `Arc` for tasks to submit more.
///
/// Dropping it [closes](Self::close) it, which waits. After five seconds the drop prints the tasks
/// that it waits for to standard error. If a panic drops it, the tasks are cancelled first.
///
/// That does not happen if an earlier destructor has waited during the panic, and loomlet can no
/// longer tell which thread is panicking.
///
/// ```
/// use loomlet::VirtualThreadPerTaskExecutor;
///
/// let executor = VirtualThreadPerTaskExecutor::new();
/// let answer = executor.submit(|| Ok(6 * 7));
/// executor.close();
/// assert!(answer.is_done());
/// assert_eq!(answer.join()?, 42);
/// # Ok::<(), loomlet::Error>(())
/// ```
#[doc(alias("newVirtualThreadPerTaskExecutor", "ExecutorService"))]
pub struct VirtualThreadPerTaskExecutor(pub(super) Arc<Shared>);

impl VirtualThreadPerTaskExecutor {
    /// An executor on the caller's runtime, with no limits.
    #[track_caller]
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Settings for a new executor.
    pub fn builder() -> ExecutorBuilder {
        ExecutorBuilder::default()
    }

    /// Starts `task`, as [`VCompletableFuture::supply_async`] does. If the task is refused, the future
    /// has failed already with the error that [`try_submit`](Self::try_submit) gives.
    ///
    /// # Cancellation
    ///
    /// As for `try_submit`.
    #[inline]
    #[track_caller]
    pub fn submit<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> VCompletableFuture<T> {
        match self.try_submit(task) {
            Ok(future) => future,
            Err(refusal) => VCompletableFuture::failed(refusal),
        }
    }

    /// Like [`submit`](Self::submit), but tells a refusal apart from the task's own failure.
    /// Under a limit it waits, as `submit` does; [`try_submit_now`](Self::try_submit_now) never does.
    ///
    /// # Errors
    ///
    /// [`Error::Rejected`] if the executor is shut down or sheds load. The task is dropped.
    ///
    /// # Cancellation
    ///
    /// It waits only under a [limit](ExecutorBuilder::max_concurrency), and then fails with the task
    /// dropped. The caller's cancellation never reaches a task that has been accepted.
    #[inline]
    #[track_caller]
    pub fn try_submit<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<VCompletableFuture<T>, Error> {
        self.0.submit(Location::caller(), AtLimit::Wait, task)
    }

    /// Like [`try_submit`](Self::try_submit), but never waits.
    ///
    /// ```
    /// use std::time::Duration;
    /// use loomlet::{Error, VirtualThreadPerTaskExecutor, sleep};
    ///
    /// let executor = VirtualThreadPerTaskExecutor::builder().max_concurrency(1).build();
    /// executor.try_submit_now(|| Ok(sleep(Duration::MAX)?))?;
    /// assert!(matches!(executor.try_submit_now(|| Ok(())), Err(Error::Rejected(_))));
    /// executor.shutdown_now();
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `try_submit`, and [`AtCapacity`](crate::Rejection::AtCapacity) if as many tasks are
    /// running as the [limit](ExecutorBuilder::max_concurrency) allows.
    #[track_caller]
    pub fn try_submit_now<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<VCompletableFuture<T>, Error> {
        self.0.submit(Location::caller(), AtLimit::Refuse, task)
    }

    /// Starts a task that has no result. Its panic goes to the
    /// [failure hook](crate::set_failure_hook).
    ///
    /// # Errors
    ///
    /// As for [`try_submit`](Self::try_submit).
    ///
    /// # Cancellation
    ///
    /// As for `try_submit`.
    #[inline]
    #[track_caller]
    pub fn execute(&self, task: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let submitted = self.try_submit(|| {
            task();
            Ok(())
        });
        submitted.map(drop)
    }

    /// Runs all the tasks, and gives their outcomes in the same order. A failure cancels nothing.
    ///
    /// ```
    /// let executor = loomlet::VirtualThreadPerTaskExecutor::new();
    /// let parsed = executor.invoke_all(["1", "x"].map(|text| move || Ok(text.parse::<u8>()?)));
    /// assert!(matches!(parsed[..], [Ok(1), Err(_)]));
    /// ```
    ///
    /// # Cancellation
    ///
    /// Unfinished tasks are cancelled and waited for, and give [`Error::Cancelled`]. The outcomes of
    /// finished ones are kept. In a region that is cancelled already, none starts.
    #[track_caller]
    #[doc(alias = "invokeAll")]
    pub fn invoke_all<T: Send + 'static>(
        &self,
        tasks: impl IntoIterator<Item = impl FnOnce() -> Result<T, BoxError> + Send + 'static>,
    ) -> Vec<Result<T, Error>> {
        self.invoke(tasks, |futures| {
            futures.collect::<Vec<_>>().into_iter().map(VCompletableFuture::join).collect()
        })
    }

    /// Runs all the tasks, and gives the first value. The others are cancelled and waited for.
    ///
    /// # Errors
    ///
    /// The earliest failure if all fail, and [`CancelReason::EmptyRace`] if there are no tasks.
    ///
    /// # Cancellation
    ///
    /// All the tasks are cancelled and waited for, and the call fails.
    #[track_caller]
    #[doc(alias = "invokeAny")]
    pub fn invoke_any<T: Send + 'static>(
        &self,
        tasks: impl IntoIterator<Item = impl FnOnce() -> Result<T, BoxError> + Send + 'static>,
    ) -> Result<T, Error> {
        self.invoke(tasks, |futures| VCompletableFuture::first_success(futures).join())
    }

    /// Gives `join` an iterator that submits the tasks, and afterwards waits until all have ended.
    #[track_caller]
    fn invoke<T: Send + 'static, R>(
        &self,
        tasks: impl IntoIterator<Item = impl FnOnce() -> Result<T, BoxError> + Send + 'static>,
        join: impl FnOnce(&mut dyn Iterator<Item = VCompletableFuture<T>>) -> R,
    ) -> R {
        struct Running(Arc<InFlight>);
        impl Drop for Running {
            fn drop(&mut self) {
                self.0.leave();
            }
        }
        let (site, batch) = (Location::caller(), Arc::new(InFlight::default()));
        let mut futures = tasks.into_iter().map(|task| {
            let Ok(()) = batch.enter(|_| Ok::<_, Infallible>(()));
            // Dropped in this order, whether the task runs or not.
            let counted = (task, Running(batch.clone()));
            let task = move || {
                let (task, _running) = { counted };
                task()
            };
            let submitted = checkpoint()
                .map_err(Error::from)
                .and_then(|()| self.0.submit(site, AtLimit::Wait, task));
            submitted.unwrap_or_else(VCompletableFuture::failed)
        });
        let result = join(&mut futures);
        batch.close();
        _ = shield(|| batch.wait());
        result
    }

    /// Refuses new tasks, and returns at once. Running tasks go on, and may still submit more.
    pub fn shutdown(&self) {
        self.0.in_flight.close();
    }

    /// Refuses all new tasks, cancels the running ones, and returns at once. Each future gets what its
    /// task returns; a task that has not started never runs.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) {
        self.0.is_stopped.store(true, Relaxed);
        self.shutdown();
        self.0.token.cancel_for(CancelReason::Shutdown);
        crate::engine::note_cancel();
    }

    /// [Shuts down](Self::shutdown), and waits until every task has ended, cancelled ones included.
    /// Called by one of its own tasks, it does not wait.
    ///
    /// # Cancellation
    ///
    /// Cancels the tasks, as [`shutdown_now`](Self::shutdown_now) does, and goes on waiting. So under
    /// a [`timeout`](crate::timeout) the tasks get that long to finish.
    pub fn close(&self) {
        self.close_with(|| self.0.in_flight.wait());
    }

    fn close_with(&self, wait: impl Fn() -> Result<(), Cancelled>) {
        self.shutdown();
        if !self.0.tag.holds_current() && wait().is_err() {
            self.shutdown_now();
            _ = shield(wait);
        }
    }

    /// Closes it as a destructor should.
    pub(super) fn close_on_drop(&self) {
        // A task that happens to hold the last reference has no say over the others.
        if is_unwinding() && !self.0.is_for_clean_up && !self.0.tag.holds_current() {
            self.shutdown_now();
        }
        if crate::engine::is_async_task() {
            // A tokio task on a carrier cannot wait. The tasks finish by themselves.
            return self.shutdown();
        }
        self.close_with(|| wait_and_report(|| self.0.in_flight.wait(), || self.0.describe_tasks()));
    }

    /// Waits until the executor is shut down and every task has ended.
    ///
    /// # Cancellation
    ///
    /// Fails if the caller is cancelled before that, which leaves the tasks alone.
    ///
    /// # Panics
    ///
    /// In one of the executor's own tasks, which would wait for itself.
    #[track_caller]
    #[doc(alias = "awaitTermination")]
    pub fn await_termination(&self) -> Result<(), Cancelled> {
        assert!(
            !self.0.tag.holds_current(),
            "a task cannot wait for its own executor to end; call `await_termination` from outside"
        );
        checkpoint_shielded();
        self.0.in_flight.wait()
    }

    /// Whether it has been shut down or closed.
    #[doc(alias = "isShutdown")]
    pub fn is_shutdown(&self) -> bool {
        self.0.in_flight.count().is_closed
    }

    /// Whether it is shut down, and every task has ended.
    #[doc(alias = "isTerminated")]
    pub fn is_terminated(&self) -> bool {
        self.0.in_flight.count().is_drained()
    }

    /// How many tasks have been accepted and have not ended.
    pub fn in_flight(&self) -> usize {
        self.0.in_flight.count().in_flight
    }

    /// Like [`try_submit_now`](Self::try_submit_now), for a server's request.
    #[cfg(feature = "tower")]
    pub(crate) fn submit_request<T: Send + 'static>(
        &self,
        site: crate::engine::Site,
        route: Option<Arc<str>>,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<VCompletableFuture<T>, Error> {
        self.0.submit_named(site, route, AtLimit::Refuse, task)
    }
}

impl ExecutorBuilder {
    /// Makes the executor.
    #[track_caller]
    pub fn build(self) -> VirtualThreadPerTaskExecutor {
        VirtualThreadPerTaskExecutor(self.shared(usize::MAX))
    }
}

impl Default for VirtualThreadPerTaskExecutor {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for VirtualThreadPerTaskExecutor {
    fn drop(&mut self) {
        self.close_on_drop();
    }
}

impl fmt::Debug for VirtualThreadPerTaskExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VirtualThreadPerTaskExecutor")
            .field("in_flight", &self.in_flight())
            .field("is_shutdown", &self.is_shutdown())
            .finish_non_exhaustive()
    }
}

impl<T: Send + 'static, H: Hold> VCompletableFuture<T, H> {
    /// Has the next stage run as a task of `executor`. If that refuses it, the stage is skipped and
    /// fails with [`Error::Rejected`].
    ///
    /// ```
    /// let executor = loomlet::VirtualThreadPerTaskExecutor::new();
    /// let stage = loomlet::VCompletableFuture::completed(1).on(&executor).then_apply(|n| n + 1);
    /// assert_eq!(stage.join()?, 2);
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[must_use = "it applies to the next stage"]
    pub fn on(self, executor: &VirtualThreadPerTaskExecutor) -> Self {
        self.at(Some(executor.0.clone()))
    }
}
