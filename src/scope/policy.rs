//! What a scope does when a subtask ends.

use std::ops::ControlFlow;

use crate::engine::FailureOrder;
use crate::error::{CancelReason, Cancelled};

/// The first error cancels the other subtasks and the body, and is the scope's result. This is the
/// policy of [`scope`](crate::scope()).
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias("awaitAllSuccessfulOrThrow", "allSuccessfulOrThrow"))]
pub struct ShutdownOnFailure;

/// The first success cancels the other subtasks, and is the scope's result.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{Error, ShutdownOnSuccess, StructuredTaskScope, sleep};
///
/// let fastest = StructuredTaskScope::new(ShutdownOnSuccess).run(|race| -> Result<(), Error> {
///     race.fork(|| Ok(sleep(Duration::MAX).map(|()| "far replica")?));
///     race.fork(|| Ok("near replica"));
///     Ok(())
/// })?;
/// assert_eq!(fastest, "near replica");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "anySuccessfulResultOrThrow")]
pub struct ShutdownOnSuccess;

/// Subtasks' errors cancel nothing, and [`Subtask::outcome`](crate::Subtask::outcome) gives each.
/// One that nobody reads goes to the [failure hook](crate::set_failure_hook).
///
/// ```
/// use loomlet::{AwaitAll, BoxError, StructuredTaskScope};
///
/// let outcomes = StructuredTaskScope::new(AwaitAll).run(|s| -> Result<_, BoxError> {
///     let parsed = ["1", "x"].map(|text| s.fork(move || Ok(text.parse::<u8>()?)));
///     Ok(parsed.map(|subtask| subtask.outcome().is_ok()))
/// })?;
/// assert_eq!(outcomes, [true, false]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "awaitAll")]
pub struct AwaitAll;

/// A rule of your own for when a scope has seen enough, and what its result is.
///
/// ```
/// use std::ops::ControlFlow;
/// use loomlet::{Error, Policy, StructuredTaskScope};
///
/// /// Succeeds with the first `needed` answers.
/// struct Quorum {
///     needed: usize,
///     answers: Vec<u32>,
/// }
///
/// impl Policy for Quorum {
///     type Value = u32;
///     type Error = Error;
///     type Output = Vec<u32>;
///
///     fn on_complete(&mut self, result: Result<u32, Error>) -> ControlFlow<()> {
///         self.answers.extend(result);
///         if self.answers.len() < self.needed { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
///     }
///
///     fn finish(self) -> Result<Vec<u32>, Error> {
///         if self.answers.len() < self.needed { Err(Error::new("no quorum")) } else { Ok(self.answers) }
///     }
/// }
///
/// let answers = StructuredTaskScope::new(Quorum { needed: 2, answers: vec![] }).run(|replicas| {
///     replicas.fork(|| Ok(7));
///     replicas.fork(|| Err(Error::new("down")));
///     replicas.fork(|| Ok(7));
///     Ok(())
/// })?;
/// assert_eq!(answers, [7, 7]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("Joiner", "allUntil"))]
pub trait Policy: Send {
    /// What each subtask returns.
    type Value;
    /// The error of the subtasks, the body and the scope.
    type Error: From<Cancelled> + Send;
    /// What the scope returns.
    type Output;

    /// Takes a subtask's result, on that subtask's thread, one call at a time. `Break` decides the
    /// scope: the other subtasks are cancelled, and this is not called again.
    ///
    /// An error that follows a cancel is taken to be its effect, and is left out. A panic fails the scope.
    #[doc(alias("onComplete", "handleComplete"))]
    fn on_complete(&mut self, result: Result<Self::Value, Self::Error>) -> ControlFlow<()>;

    /// Gives the scope's result, once every subtask has ended.
    fn finish(self) -> Result<Self::Output, Self::Error>;
}

/// The state of [`ShutdownOnSuccess`]. It holds the winner, or until then the earliest error.
pub(super) struct FirstSuccess<T, E>(Option<Result<T, (E, FailureOrder)>>);

impl<T, E> FirstSuccess<T, E> {
    pub(super) fn new() -> Self {
        Self(None)
    }
}

impl<T: Send, E: From<Cancelled> + Send> Policy for FirstSuccess<T, E> {
    type Value = T;
    type Error = E;
    type Output = T;

    fn on_complete(&mut self, result: Result<T, E>) -> ControlFlow<()> {
        let error = match result {
            Ok(value) => {
                self.0 = Some(Ok(value));
                return ControlFlow::Break(());
            }
            Err(error) => error,
        };
        let order = FailureOrder::noted().unwrap_or_else(FailureOrder::next);
        if !matches!(self.0, Some(Err((_, earliest))) if earliest <= order) {
            self.0 = Some(Err((error, order)));
        }
        ControlFlow::Continue(())
    }

    /// If there is no result, every entrant was cancelled by the scope's own body or subtasks.
    fn finish(self) -> Result<T, E> {
        let Some(result) = self.0 else {
            return Err(Cancelled::from(CancelReason::Shutdown).into());
        };
        result.map_err(|(error, order)| {
            FailureOrder::inherit(Some(order));
            error
        })
    }
}
