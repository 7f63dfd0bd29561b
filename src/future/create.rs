//! Futures that are done from the start, and futures with a thread of their own.

use std::panic::Location;
use std::time::Duration;

use super::chain::Chain;
use super::chain::stage::{Step, erased};
use super::handle::VCompletableFuture;
use crate::engine::{self, Bindings, Cancellable, Moment, SpawnOptions, Start, Unstarted};
use crate::error::{BoxError, Error};
use crate::time::wait_until;

impl<T: Send + 'static> VCompletableFuture<T> {
    /// A future that has this value already.
    #[inline]
    #[track_caller]
    #[doc(alias("completedFuture", "completedStage"))]
    pub fn completed(value: T) -> Self {
        Self::of(Chain::finished(Location::caller(), erased(Ok(value))))
    }

    /// A future that has failed already, with an error or a message.
    #[track_caller]
    #[doc(alias("failedFuture", "failedStage"))]
    pub fn failed(error: impl Into<BoxError>) -> Self {
        Self::of(Chain::finished(Location::caller(), Err(Box::new(Error::new(error)))))
    }

    /// Starts `f` on a new virtual thread, where it may wait as it likes.
    ///
    /// It sees the caller's scoped values, but not the caller's cancellation or deadline. If the
    /// future is cancelled before the thread starts, `f` never runs.
    ///
    /// ```
    /// let answer = loomlet::VCompletableFuture::supply_async(|| Ok("42".parse::<u8>()?));
    /// assert_eq!(answer.join()?, 42);
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    #[doc(alias("supplyAsync", "completeAsync"))]
    pub fn supply_async(f: impl FnOnce() -> Result<T, BoxError> + Send + 'static) -> Self {
        let (thread, future) = Self::prepare(SpawnOptions::new(), (), || f().map_err(Error::new));
        thread.start();
        future
    }

    /// Like [`supply_async`](Self::supply_async), but `f` starts no sooner than `delay` from now.
    #[track_caller]
    #[doc(alias = "delayedExecutor")]
    pub fn supply_after(
        delay: Duration,
        f: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Self {
        let start = Moment::after(delay);
        Self::supply_async(move || {
            wait_until(start)?;
            engine::check()?;
            f()
        })
    }

    /// Makes a thread that runs `f`, then any stages that wait for it, and then drops `guard`.
    #[inline]
    pub(crate) fn prepare(
        options: SpawnOptions,
        guard: impl Cancellable + 'static,
        f: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> (Unstarted, Self) {
        let [chain, claim] = Chain::new(options.site);
        let (future, bindings) = (Self::of(claim), Bindings::current());
        let thread = SpawnOptions { inherits_span: true, ..options }.detached_with(
            (chain, guard),
            move |(chain, _guard), start: Start| {
                chain.begin(move || {
                    Step::of(&bindings, || match start.and_then(|()| engine::check()) {
                        Ok(()) => Step::ready(f()),
                        Err(cancelled) => Step::failed(cancelled),
                    })
                });
            },
        );
        (thread, future)
    }
}

impl VCompletableFuture<()> {
    /// Like [`supply_async`](Self::supply_async), for work that returns nothing.
    #[inline]
    #[track_caller]
    #[doc(alias = "runAsync")]
    pub fn run_async(f: impl FnOnce() + Send + 'static) -> Self {
        Self::supply_async(|| {
            f();
            Ok(())
        })
    }
}
