//! Computations that suspend themselves from any depth, and go on when they are run again.

use std::fmt;
use std::panic::{Location, resume_unwind};
use std::rc::Rc;

use corosensei::CoroutineResult;

use crate::engine::{
    BadYield, InvalidSetting, RawContinuation, Refusal, Site, SuspendPoint, checked_stack_size,
};
use crate::error::{Cancelled, Error};
use crate::unhandled;

/// A body with a stack of its own, which runs on its caller's thread until it yields.
///
/// Each [`run`](Self::run) takes an `Input`, and gives a `Yield` or at last a `Return`. The body
/// keeps the scoped values of the place where it was made, and has a region of its own: the
/// caller's deadline and cancellation do not reach it, though the drop of the caller's runtime
/// does. Waiting inside it parks the caller's thread.
///
/// Dropping a suspended continuation cancels its region and runs it to its end, with every yield
/// failing, so its destructors run. A panic from that goes to the
/// [failure hook](crate::set_failure_hook). Forgetting one leaks its stack, and on a virtual thread
/// keeps its carrier's OS thread for good. One that is still suspended when a plain OS thread ends
/// is leaked too.
///
/// Do not yield while a std [`thread_local!`] is borrowed or set by a guard: other code can change it
/// meanwhile, and the borrow could outlive a plain OS thread. [`per_thread!`](crate::per_thread)
/// variables are safe.
///
/// ```
/// use loomlet::continuation::{Continuation, Step};
///
/// let mut total = Continuation::new(|yielder, mut sum: u32| {
///     while let Ok(more @ 1..) = yielder.suspend(sum) {
///         sum += more;
///     }
///     format!("{sum} in all")
/// });
/// assert_eq!(total.run(1)?, Step::Yielded(1));
/// assert_eq!(total.run(2)?, Step::Yielded(3));
/// assert_eq!(total.run(0)?, Step::Returned("3 in all".into()));
/// assert!(total.is_done());
/// # Ok::<(), loomlet::continuation::RunError>(())
/// ```
#[must_use = "a continuation does nothing until it is run"]
#[doc(alias("Coroutine", "Generator"))]
pub struct Continuation<Input = (), Yield = (), Return = ()> {
    raw: RawContinuation<Input, Yield, Return>,
    site: Site,
}

/// How a [`run`](Continuation::run) ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step<Yield, Return> {
    /// The body yielded this, and can be run again.
    Yielded(Yield),
    /// The body returned this, and is done.
    Returned(Return),
}

/// Why a continuation did not run.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Its body has returned or panicked.
    #[error("this continuation has finished; check `is_done` before running it")]
    Finished,
    /// Another virtual thread started it, and passed it on through a std `thread_local!`. Dropping
    /// it here cancels its region and leaks its stack.
    #[error("another thread started this continuation, and only that thread can run it")]
    WrongThread,
    /// Its OS thread is destroying its thread-locals, which the suspended body may have borrowed.
    /// Dropping it now cancels its region and leaks its stack.
    #[error("this thread has begun to end; finish or drop a continuation before its thread ends")]
    ThreadEnding,
    /// The OS had no memory or mappings left for its stack. It can be run again later.
    #[error(
        "no stack could be mapped for the continuation; keep fewer suspended at once, lower their \
         stack size, or raise the address-space or mapping limit"
    )]
    NoStack,
    /// A `LOOMLET_*` variable is invalid, so the default stack size is unknown.
    #[error(transparent)]
    Setting(InvalidSetting),
}

impl<Input: 'static, Yield: 'static, Return: 'static> Continuation<Input, Yield, Return> {
    /// Wraps `body`, which gets the input of the first run. Nothing runs until then. Its stack is
    /// as large as a virtual thread's.
    #[track_caller]
    pub fn new(body: impl FnOnce(Yielder<Input, Yield>, Input) -> Return + 'static) -> Self {
        Self::sized(None, body)
    }

    /// Like [`new`](Self::new), with a stack of at least `bytes`.
    ///
    /// # Errors
    ///
    /// Unless that is from 32 KiB to 1 GiB.
    #[track_caller]
    pub fn with_stack_size(
        bytes: usize,
        body: impl FnOnce(Yielder<Input, Yield>, Input) -> Return + 'static,
    ) -> Result<Self, InvalidSetting> {
        Ok(Self::sized(Some(checked_stack_size(bytes)?), body))
    }

    #[track_caller]
    fn sized(
        stack_size: Option<usize>,
        body: impl FnOnce(Yielder<Input, Yield>, Input) -> Return + 'static,
    ) -> Self {
        let raw =
            RawContinuation::new(stack_size, Box::new(|point, input| body(Yielder(point), input)));
        Self { raw, site: Location::caller() }
    }

    /// Runs the body until it yields or returns. `input` is its argument the first time, and after
    /// that what its [`suspend`](Yielder::suspend) returns.
    ///
    /// # Errors
    ///
    /// If it has finished, belongs to another thread or to one that is ending, or can get no stack.
    ///
    /// # Cancellation
    ///
    /// The caller's does not reach the body. To end its waits from outside, run them under a
    /// [`CancelToken`](crate::CancelToken).
    ///
    /// # Panics
    ///
    /// If the body does, which finishes it.
    #[inline]
    #[doc(alias = "resume")]
    pub fn run(&mut self, input: Input) -> Result<Step<Yield, Return>, RunError> {
        match self.raw.resume(input) {
            Ok(CoroutineResult::Yield(value)) => Ok(Step::Yielded(value)),
            Ok(CoroutineResult::Return(Ok(value))) => Ok(Step::Returned(value)),
            Ok(CoroutineResult::Return(Err(panic))) => resume_unwind(panic),
            Err(Refusal::Finished) => Err(RunError::Finished),
            Err(Refusal::WrongThread) => Err(RunError::WrongThread),
            Err(Refusal::ThreadEnding) => Err(RunError::ThreadEnding),
            Err(Refusal::NoStack) => Err(RunError::NoStack),
            Err(Refusal::Setting(setting)) => Err(RunError::Setting(setting)),
        }
    }
}

impl<Input, Yield, Return> Continuation<Input, Yield, Return> {
    /// Whether the body has returned or panicked.
    #[doc(alias = "isDone")]
    pub fn is_done(&self) -> bool {
        self.raw.is_done()
    }
}

impl<Input, Yield, Return> Drop for Continuation<Input, Yield, Return> {
    fn drop(&mut self) {
        if let Some(panic) = self.raw.cancel() {
            unhandled::report(&Error::from_panic(panic), self.site);
        }
    }
}

impl<Input, Yield, Return> fmt::Debug for Continuation<Input, Yield, Return> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuation").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}

/// Suspends one [`Continuation`]. Move a clone into an inner continuation to suspend both.
///
/// ```
/// use loomlet::continuation::{Continuation, Step};
///
/// let mut outer = Continuation::new(|to_outer, ()| {
///     let mut inner: Continuation<(), (), _> =
///         Continuation::new(move |_, ()| to_outer.suspend("from within"));
///     inner.run(()).is_ok()
/// });
/// assert_eq!(outer.run(())?, Step::Yielded("from within"));
/// assert_eq!(outer.run(())?, Step::Returned(true));
/// # Ok::<(), loomlet::continuation::RunError>(())
/// ```
#[doc(alias = "ContinuationScope")]
pub struct Yielder<Input = (), Yield = ()>(Rc<SuspendPoint<Input, Yield>>);

impl<Input, Yield> Yielder<Input, Yield> {
    /// Makes the continuation's `run` return `value`, and gives the input of the next run.
    /// Continuations that are running inside it are suspended with it; subtasks run on.
    ///
    /// # Cancellation
    ///
    /// Fails once the continuation has been dropped, even under a [`shield`](crate::shield), and
    /// for no other reason. The body should then return: the drop waits for that.
    ///
    /// # Panics
    ///
    /// Unless the caller is running inside this continuation. A subtask of it is not. Also inside
    /// the initialiser of a std `thread_local!`, where that can be detected.
    #[inline]
    #[track_caller]
    #[doc(alias = "yield")]
    pub fn suspend(&self, value: Yield) -> Result<Input, Cancelled> {
        match self.0.suspend(value) {
            Ok(input) => input,
            Err(BadYield::NotRunning) => panic!(
                "this yielder's continuation is not running beneath the caller; yield from its body, \
                 or from a continuation that its body runs, and not from a subtask"
            ),
            Err(BadYield::InsideInitialiser) => panic!(
                "a continuation cannot yield inside the initialiser of a `thread_local!`, which could \
                 then run twice; make the value first, or use `per_thread!`"
            ),
        }
    }
}

impl<Input, Yield> Clone for Yielder<Input, Yield> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Input, Yield> fmt::Debug for Yielder<Input, Yield> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Yielder").finish_non_exhaustive()
    }
}
