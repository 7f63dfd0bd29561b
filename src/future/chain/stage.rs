//! One step of a chain, with its types erased, and the values that pass between steps.

use std::any::Any;
use std::sync::Arc;

use super::Chain;
use super::queue::Queue;
use crate::cancel::CancelToken;
use crate::engine::{AnyBox, Bindings, Region, RuntimeHandle, Site, SpawnOptions, Start};
use crate::error::{CancelReason, Error, catch};
use crate::future::trampoline::contain;
use crate::unhandled::report;

/// The handle's type says what is in the box. The error is boxed to keep this to two words.
pub(in crate::future) type Outcome = Result<AnyBox, Box<Error>>;

#[inline(always)]
pub(in crate::future) fn erased<T: Any + Send>(result: Result<T, Error>) -> Outcome {
    result.map(AnyBox::new).map_err(Box::new)
}

#[inline(always)]
pub(in crate::future) fn typed<T: Any>(outcome: Outcome) -> Result<T, Error> {
    outcome.map(AnyBox::take).map_err(|error| *error)
}

/// Drops an outcome that nobody will read. Its failure goes to the hook.
pub(in crate::future) fn drop_unread(outcome: Outcome, site: Site) {
    match outcome {
        Err(error) => report(&error, site),
        Ok(value) => contain(|| drop(value)),
    }
}

/// Drops an outcome that is no longer wanted. An error may only be the result of the cancel, so only
/// a panic is reported.
#[cold]
pub(in crate::future) fn discard(outcome: Outcome, site: Site) {
    if let Err(error) = &outcome
        && let Error::Panicked(_) = **error
    {
        report(error, site);
    }
    contain(|| drop(outcome));
}

/// What a stage gives: an outcome, or a chain to take one from. It is flat to stay in registers.
pub(in crate::future) enum Step {
    Value(AnyBox),
    Failure(Box<Error>),
    Follow(Chain),
}

impl From<Outcome> for Step {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        outcome.map_or_else(Self::Failure, Self::Value)
    }
}

impl Step {
    #[inline(always)]
    pub(in crate::future) fn ready<T: Any + Send>(result: Result<T, Error>) -> Self {
        erased(result).into()
    }

    pub(in crate::future) fn failed(error: impl Into<Error>) -> Self {
        Self::Failure(Box::new(error.into()))
    }

    /// Runs user code. Its panic becomes the outcome.
    #[inline]
    pub(in crate::future) fn of(bindings: &Bindings, f: impl FnOnce() -> Self) -> Self {
        catch(|| bindings.run(f)).unwrap_or_else(|panic| Self::failed(Error::from_panic(panic)))
    }
}

/// A job that learns whether it may start. If not, it only cleans up.
pub(crate) type Job = Box<dyn FnOnce(Result<(), Error>) + Send>;

/// Something that makes threads for stages.
pub(crate) trait StageExecutor: Send + Sync {
    /// Runs `job` on a new thread, or tells it why not.
    fn launch(self: Arc<Self>, site: Site, job: Job);

    /// What else cancels the stages that run here.
    fn token(&self) -> Option<CancelToken> {
        None
    }
}

impl StageExecutor for RuntimeHandle {
    fn launch(self: Arc<Self>, site: Site, job: Job) {
        let options = SpawnOptions::at(site).without_locals();
        options.detached(|start: Start| job(start.map_err(Error::from))).start_on(&self);
    }
}

/// A closure, and the function that knows its type.
pub(in crate::future) struct Stage {
    closure: AnyBox,
    call: fn(AnyBox, Outcome) -> Step,
}

/// The closure of a stage that needs more than to be called.
struct Special {
    stage: Stage,
    executor: Option<Arc<dyn StageExecutor>>,
    /// Set for a stage that runs even if it is cancelled: the runtime to run it on then.
    cleans_up_on: Option<RuntimeHandle>,
}

impl Stage {
    /// A stage that sees the caller's bindings.
    #[inline]
    pub(in crate::future) fn new(action: impl FnOnce(Outcome) -> Step + Send + 'static) -> Self {
        let bindings = Bindings::current();
        Self::plain(move |outcome| Step::of(&bindings, || action(outcome)))
    }

    #[inline]
    fn plain<F: FnOnce(Outcome) -> Step + Send + 'static>(f: F) -> Self {
        Self { closure: AnyBox::new(f), call: |f, outcome| f.take::<F>()(outcome) }
    }

    /// Has it run on a thread of `executor`.
    pub(in crate::future) fn at(mut self, executor: Arc<dyn StageExecutor>) -> Self {
        let cleans_up_on = self.cleans_up_on();
        let stage = match executor.token() {
            Some(token) => Self::plain(move |outcome| token.run(|| self.run(outcome))),
            None => self,
        };
        Self::special(Special { stage, executor: Some(executor), cleans_up_on })
    }

    /// Makes it a clean-up.
    #[track_caller]
    pub(in crate::future) fn always(self) -> Self {
        Self::special(Special {
            stage: self,
            executor: None,
            cleans_up_on: Some(RuntimeHandle::current()),
        })
    }

    fn special(special: Special) -> Self {
        let call = |special: AnyBox, outcome| special.take::<Special>().stage.run(outcome);
        Self { closure: AnyBox::new(special), call }
    }

    #[inline]
    pub(super) fn is_special(&mut self) -> bool {
        self.closure.get_mut::<Special>().is_some()
    }

    fn cleans_up_on(&mut self) -> Option<RuntimeHandle> {
        self.closure.get_mut::<Special>()?.cleans_up_on.clone()
    }

    #[inline]
    pub(in crate::future) fn take_executor(&mut self) -> Option<Arc<dyn StageExecutor>> {
        self.closure.get_mut::<Special>()?.executor.take()
    }

    #[inline]
    pub(in crate::future) fn run(self, outcome: Outcome) -> Step {
        (self.call)(self.closure, outcome)
    }

    /// Drops the stage, or runs it with `error` if it is a clean-up.
    #[cold]
    pub(in crate::future) fn skip(mut self, error: &Error) {
        contain(move || {
            if self.cleans_up_on().is_some() {
                self.run(Err(Box::new(error.clone())));
            }
        });
    }
}

/// Disposes of the stages of a cancelled chain. Its clean-ups run in order, on a new thread.
pub(super) fn skip_all(mut stages: Queue<Stage>, reason: CancelReason, site: Site) {
    let runtime = stages.iter_mut().find_map(Stage::cleans_up_on);
    let error = Error::Cancelled(reason.into());
    let mut skip = move || std::iter::from_fn(|| stages.pop()).for_each(|stage| stage.skip(&error));
    let Some(runtime) = runtime else { return skip() };
    let clean_up = move |_| {
        let region = Region::new();
        region.cancel(reason);
        region.isolate(skip);
    };
    Arc::new(runtime).launch(site, Box::new(clean_up));
}
