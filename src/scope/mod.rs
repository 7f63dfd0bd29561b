//! Structured concurrency: subtasks that cannot outlive the block that forks them.

mod fork;
mod limit;
mod policy;
mod race;
mod subtask;
mod subtask_set;
mod supervisor;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

pub use fork::Scope;
use policy::FirstSuccess;
pub use policy::{AwaitAll, Policy, ShutdownOnFailure, ShutdownOnSuccess};
pub use race::Race;
pub use subtask::{Subtask, SubtaskState};
pub(crate) use subtask_set::SubtaskSet;
use supervisor::{OnError, Options, Supervisor};

use crate::error::{CancelReason, Cancelled, Error};

/// Runs `body`, which forks subtasks, and returns once they have all ended. The first failure
/// cancels the rest and is the result.
///
/// This is `StructuredTaskScope::new(ShutdownOnFailure).run(body)`. Subtasks run in parallel, may
/// borrow from outside the scope, and inherit its scoped values, deadline and cancellation.
///
/// ```
/// use loomlet::{Error, scope};
///
/// let name = String::from("ada");
/// let (length, shouted) = scope(|s| -> Result<_, Error> {
///     let length = s.fork(|| Ok(name.len()));
///     let shouted = s.fork(|| Ok(name.to_uppercase()));
///     Ok((length.join()?, shouted.join()?))
/// })?;
/// assert_eq!((length, &*shouted), (3, "ADA"));
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// The first `Err`, from the body or a subtask, that came before the scope was cancelled. Failing
/// that, [`Cancelled`] if the body returned `Ok` but a deadline or a cancel from outside made a
/// subtask fail or be skipped. Otherwise the result is the body's. Any later error stays with its
/// subtask, for [`Subtask::outcome`].
///
/// A later error that nobody asks for is dropped without a report, even if it is a second real
/// failure or one during clean-up. To see it, call `shield(|| subtask.outcome())` in place of `join`,
/// or use [`AwaitAll`].
///
/// ## Which error is the first
///
/// A subtask or a body that fails drops what it owns before the scope sees its error. If that
/// includes a channel end, a `Promise` or a future, another thread may notice and fail sooner. The
/// scope still returns the real error, because that error counts from the moment of the drop. It
/// replaces any error that came after that moment, and a `shutdown` or `cancel` after that moment
/// does not hide it. In the same way, the error of an inner scope counts from when that scope failed.
/// For an error that has been replaced, `outcome` gives `Cancelled`.
///
/// This has some limits:
///
/// - It does not apply if, between the drop and its return, the failing thread makes a call that can
///   wait, or sees a cancel or a closed channel. Its error may then be an effect itself. To clean up
///   after a failure, keep the channel end until the clean-up is done.
/// - It covers only loomlet's own channels and futures, and only errors. If two threads panic, the
///   first to end wins.
/// - A [`Policy`] of your own gets results as they arrive, so it may get the effect before the cause.
/// - A receiver still cannot tell a failed sender from one that has finished. If it must not commit
///   partial input, let the sender borrow its end and call `close` only when it has succeeded.
///
/// # Cancellation
///
/// It reaches the body and every subtask, and the scope still waits for them all.
///
/// # Panics
///
/// A panic in the body or a subtask cancels the rest, and is resumed here once they have ended.
#[inline]
#[track_caller]
pub fn scope<'env, R, E: From<Cancelled> + 'env>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, E>) -> Result<R, E>,
) -> Result<R, E> {
    StructuredTaskScope::new(ShutdownOnFailure).run(body)
}

/// A [`scope`] with a policy of your choice, a name, a deadline or a limit.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{Error, ShutdownOnFailure, StructuredTaskScope, sleep};
///
/// let result = StructuredTaskScope::new(ShutdownOnFailure)
///     .name("checkout")
///     .timeout(Duration::from_millis(5))
///     .run(|s| -> Result<(), Error> {
///         s.fork(|| Ok(sleep(Duration::MAX)?));
///         Ok(())
///     });
/// assert!(result.unwrap_err().is_timeout());
/// ```
#[derive(Clone, Debug)]
#[must_use = "a scope does nothing until it is run"]
pub struct StructuredTaskScope<P> {
    policy: P,
    options: Options,
}

impl<P> StructuredTaskScope<P> {
    /// A scope that follows `policy`: [`ShutdownOnFailure`], [`ShutdownOnSuccess`], [`AwaitAll`]
    /// or a [`Policy`] of your own.
    #[inline]
    #[doc(alias = "open")]
    pub fn new(policy: P) -> Self {
        Self { policy, options: Options::default() }
    }

    /// Names the scope in thread dumps.
    #[doc(alias = "withName")]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(Arc::from(name.into()));
        self
    }

    /// Gives the body and the subtasks a deadline, counted from the call of `run`.
    #[doc(alias("withTimeout", "joinUntil"))]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.timeout = Some(limit);
        self
    }

    /// Lets at most `limit` subtasks run at once.
    ///
    /// At the limit the body's `fork` waits, before anything is allocated, so memory follows the
    /// limit. A subtask's `fork` must not wait for itself to end, so it queues the new subtask, and
    /// joining a queued subtask starts it at once.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn max_concurrency(mut self, limit: usize) -> Self {
        assert!(limit > 0, "a concurrency limit of 0 would let nothing run; use 1 or more");
        self.options.max_concurrency = Some(limit);
        self
    }
}

impl StructuredTaskScope<ShutdownOnFailure> {
    /// Runs `body` and waits for its subtasks, exactly as [`scope`] does.
    ///
    /// # Cancellation
    ///
    /// It reaches the body and every subtask, and the scope still waits for them all.
    #[inline]
    #[track_caller]
    #[doc(alias("close", "throwIfFailed"))]
    pub fn run<'env, R, E: From<Cancelled> + 'env>(
        self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, E>) -> Result<R, E>,
    ) -> Result<R, E> {
        Supervisor::new(OnError::FailScope, &self.options, ())
            .run(self.options, |raw| body(Scope::new(raw)))
    }
}

impl StructuredTaskScope<AwaitAll> {
    /// Runs `body` and waits for its subtasks, whose errors fail nothing. Otherwise it is like
    /// [`scope`].
    ///
    /// # Cancellation
    ///
    /// It reaches the body and every subtask, and the scope still waits for them all.
    #[track_caller]
    pub fn run<'env, R, E: From<Cancelled> + Debug + 'env>(
        self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, E>) -> Result<R, E>,
    ) -> Result<R, E> {
        let on_error = OnError::Keep(|error: E| Error::new(format!("{error:?}")));
        Supervisor::new(on_error, &self.options, ()).run(self.options, |raw| body(Scope::new(raw)))
    }
}

impl StructuredTaskScope<ShutdownOnSuccess> {
    /// Runs `body`, which forks the entrants of a race, and gives the first success once the losers
    /// have been cancelled and have ended.
    ///
    /// # Errors
    ///
    /// With no winner: the body's error, or else the earliest subtask's, or else [`Cancelled`],
    /// which is also the result when nothing was forked.
    ///
    /// Any other errors of the entrants are dropped without a report.
    ///
    /// # Cancellation
    ///
    /// It reaches the body and every subtask. A winner is returned all the same.
    #[track_caller]
    #[doc(alias = "result")]
    pub fn run<'env, T: Send + 'env, E: From<Cancelled> + Send + 'env>(
        self,
        body: impl for<'scope> FnOnce(&'scope Race<'scope, 'env, T, E>) -> Result<(), E>,
    ) -> Result<T, E> {
        let mut has_entrants = false;
        let policy = race::run(FirstSuccess::new(), self.options, |race| {
            let result = body(race);
            has_entrants = race.has_entrants();
            result
        })?;
        if has_entrants {
            policy.finish()
        } else {
            Err(Cancelled::from(CancelReason::EmptyRace).into())
        }
    }
}

impl<P: Policy> StructuredTaskScope<P> {
    /// Runs `body`, shows the policy each subtask's result, and gives the policy's result once all
    /// have ended.
    ///
    /// # Errors
    ///
    /// Unless the policy had decided: the body's error, or [`Cancelled`] if a deadline or a cancel
    /// from outside cut a subtask short.
    ///
    /// # Cancellation
    ///
    /// It reaches the body and every subtask. A policy that has decided gives its result anyway.
    #[track_caller]
    pub fn run<'env>(
        self,
        body: impl for<'scope> FnOnce(
            &'scope Race<'scope, 'env, P::Value, P::Error>,
        ) -> Result<(), P::Error>,
    ) -> Result<P::Output, P::Error>
    where
        P: 'env,
    {
        race::run(self.policy, self.options, body)?.finish()
    }
}
