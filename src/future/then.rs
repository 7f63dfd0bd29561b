//! Stages with one input.

use std::panic::Location;
use std::sync::Arc;

use super::chain::stage::{Stage, StageExecutor, Step, typed};
use super::handle::{Hold, VCompletableFuture};
use crate::engine::RuntimeHandle;
use crate::error::{BoxError, Error, catch};
use crate::unhandled::report;

impl<T: Send + 'static, H: Hold> VCompletableFuture<T, H> {
    /// Has the next stage run on a new virtual thread of the caller's runtime, even if its input is
    /// there already. This stands for all of Java's `..Async` methods.
    ///
    /// ```
    /// use loomlet::{VCompletableFuture, is_virtual};
    ///
    /// let done = || VCompletableFuture::completed(());
    /// assert!(!done().then_apply(|()| is_virtual()).join()?);
    /// assert!(done().on_new_thread().then_apply(|()| is_virtual()).join()?);
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[must_use = "it applies to the next stage"]
    #[track_caller]
    #[doc(alias("thenApplyAsync", "thenAcceptAsync", "thenRunAsync", "thenComposeAsync"))]
    #[doc(alias("handleAsync", "whenCompleteAsync", "exceptionallyAsync", "thenCombineAsync"))]
    pub fn on_new_thread(self) -> Self {
        self.at(Some(Arc::new(RuntimeHandle::current())))
    }

    pub(crate) fn at(self, executor: Option<Arc<dyn StageExecutor>>) -> Self {
        if executor.is_some() {
            self.hold.claim().chain().replace_executor(executor);
        }
        self
    }

    /// Takes back the wish for where the next stage runs, to pass it to another future.
    pub(super) fn take_executor(&self) -> Option<Arc<dyn StageExecutor>> {
        self.hold.claim().chain().replace_executor(None)
    }

    /// Maps the value. A failure skips `f`.
    #[inline]
    #[track_caller]
    #[doc(alias = "thenApply")]
    pub fn then_apply<U: Send + 'static>(
        self,
        f: impl FnOnce(T) -> U + Send + 'static,
    ) -> VCompletableFuture<U> {
        self.then(|input| Step::ready(input.map(f)))
    }

    /// Like [`then_apply`](Self::then_apply), for an `f` that can fail.
    ///
    /// ```
    /// let text = loomlet::VCompletableFuture::completed("x");
    /// assert!(text.try_then_apply(|text| Ok(text.parse::<u8>()?)).join().is_err());
    /// ```
    #[inline]
    #[track_caller]
    pub fn try_then_apply<U: Send + 'static>(
        self,
        f: impl FnOnce(T) -> Result<U, BoxError> + Send + 'static,
    ) -> VCompletableFuture<U> {
        self.then(|input| Step::ready(input.and_then(|value| f(value).map_err(Error::new))))
    }

    /// Consumes the value. A failure skips `f`.
    #[inline]
    #[track_caller]
    #[doc(alias = "thenAccept")]
    pub fn then_accept(self, f: impl FnOnce(T) + Send + 'static) -> VCompletableFuture<()> {
        self.then_apply(f)
    }

    /// Drops the value and runs `f`. A failure skips `f`.
    #[inline]
    #[track_caller]
    #[doc(alias = "thenRun")]
    pub fn then_run(self, f: impl FnOnce() + Send + 'static) -> VCompletableFuture<()> {
        self.then_apply(|value| {
            drop(value);
            f();
        })
    }

    /// Goes on with the future that `f` makes from the value. A failure skips `f`. A loop written this
    /// way may run for any number of steps, in constant stack and memory.
    ///
    /// ```
    /// use loomlet::VCompletableFuture;
    ///
    /// fn count_down(from: u32) -> VCompletableFuture<&'static str> {
    ///     match from {
    ///         0 => VCompletableFuture::completed("lift-off"),
    ///         _ => VCompletableFuture::completed(from - 1).then_compose(count_down),
    ///     }
    /// }
    /// assert_eq!(count_down(100_000).join()?, "lift-off");
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    #[doc(alias = "thenCompose")]
    pub fn then_compose<U: Send + 'static>(
        self,
        f: impl FnOnce(T) -> VCompletableFuture<U> + Send + 'static,
    ) -> VCompletableFuture<U> {
        self.then(|input| match input {
            Ok(value) => Step::Follow(f(value).into_chain()),
            Err(error) => Step::failed(error),
        })
    }

    /// Maps the outcome, be it a value, a failure or the input's cancellation.
    #[inline]
    #[track_caller]
    pub fn handle<U: Send + 'static>(
        self,
        f: impl FnOnce(Result<T, Error>) -> U + Send + 'static,
    ) -> VCompletableFuture<U> {
        self.then(|input| Step::ready(Ok(f(input))))
    }

    /// Like [`handle`](Self::handle), for an `f` that can fail, or pass the failure on.
    #[inline]
    #[track_caller]
    pub fn try_handle<U: Send + 'static>(
        self,
        f: impl FnOnce(Result<T, Error>) -> Result<U, BoxError> + Send + 'static,
    ) -> VCompletableFuture<U> {
        self.then(|input| Step::ready(f(input).map_err(Error::new)))
    }

    /// Replaces a failure, or the input's cancellation, with a value.
    #[inline]
    #[track_caller]
    pub fn exceptionally(
        self,
        f: impl FnOnce(Error) -> T + Send + 'static,
    ) -> VCompletableFuture<T> {
        self.handle(|input| input.unwrap_or_else(f))
    }

    /// Replaces a failure, or the input's cancellation, with the outcome of another future.
    #[inline]
    #[track_caller]
    #[doc(alias = "exceptionallyCompose")]
    pub fn exceptionally_compose(
        self,
        f: impl FnOnce(Error) -> VCompletableFuture<T> + Send + 'static,
    ) -> VCompletableFuture<T> {
        self.then(|input| match input {
            Ok(value) => Step::ready(Ok(value)),
            Err(error) => Step::Follow(f(error).into_chain()),
        })
    }

    /// Shows `f` the outcome, and passes that on. `f` always runs, exactly once.
    ///
    /// If the future that this returns is cancelled first, `f` gets the cancellation, on a new thread
    /// and in a cancelled region: put clean-up that waits in a [`shield`](crate::shield). A panic in
    /// `f` replaces a value. A failure stays, and the panic goes to the failure hook.
    ///
    /// ```
    /// let (report, reports) = std::sync::mpsc::channel();
    /// let (_promise, future) = loomlet::VCompletableFuture::<u8>::pending();
    /// future.when_complete(move |outcome| report.send(outcome.is_ok()).unwrap()).cancel();
    /// assert_eq!(reports.recv(), Ok(false));
    /// ```
    #[track_caller]
    #[doc(alias = "whenComplete")]
    pub fn when_complete(
        self,
        f: impl FnOnce(&Result<T, Error>) + Send + 'static,
    ) -> VCompletableFuture<T> {
        let site = Location::caller();
        let stage = stage(move |input| match catch(|| f(&input)).map_err(Error::from_panic) {
            Ok(()) => Step::ready(input),
            Err(panic) if input.is_ok() => Step::failed(panic),
            Err(panic) => {
                report(&panic, site);
                Step::ready(input)
            }
        });
        VCompletableFuture::of(self.into_chain().attach(stage.always()))
    }

    /// A future with the same outcome, whose cancellation or timeout leaves the work running.
    ///
    /// ```
    /// let (promise, future) = loomlet::VCompletableFuture::<u8>::pending();
    /// future.shielded().cancel();
    /// assert!(!promise.is_abandoned());
    /// promise.complete(1);
    /// ```
    #[track_caller]
    #[doc(alias = "copy")]
    pub fn shielded(self) -> VCompletableFuture<T> {
        let (executor, (promise, copy)) = (self.take_executor(), VCompletableFuture::pending());
        self.then::<()>(|input| match input {
            Err(unread) if promise.is_abandoned() => Step::failed(unread),
            input => {
                promise.settle(input);
                Step::ready(Ok(()))
            }
        });
        copy.at(executor)
    }

    /// Attaches a stage whose steps give a `U`.
    #[inline]
    #[track_caller]
    fn then<U>(
        self,
        f: impl FnOnce(Result<T, Error>) -> Step + Send + 'static,
    ) -> VCompletableFuture<U> {
        VCompletableFuture::of(self.into_chain().attach(stage(f)))
    }
}

#[inline]
fn stage<T: 'static>(f: impl FnOnce(Result<T, Error>) -> Step + Send + 'static) -> Stage {
    Stage::new(|outcome| f(typed(outcome)))
}
