//! One step of a chain, with its types erased, and the values that pass between steps.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use smallbox::space::S1;
use smallbox::{SmallBox, smallbox};

use super::chain::Chain;
use super::trampoline::contain;
use crate::engine::{Bindings, CancelToken, Plan, Region, Site, Spawner, Start};
use crate::error::{CancelReason, Error, catch};
use crate::unhandled::report;

/// A future's value. The handle's type says what it is.
pub(super) struct Value(SmallBox<dyn Any + Send, S1>);

impl Value {
    #[inline]
    pub(super) fn new(value: impl Any + Send) -> Self {
        Self(smallbox!(value))
    }

    #[inline]
    pub(super) fn take<T: Any>(self) -> T {
        self.0.downcast::<T>().expect("a handle has the type of its last stage").into_inner()
    }
}

pub(super) type Outcome = Result<Value, Error>;

/// Drops an outcome that is no longer wanted. An error may only echo a cancel, but a panic is news.
#[cold]
pub(super) fn discard(outcome: Outcome, site: Site) {
    if let Err(panic @ Error::Panicked(_)) = &outcome {
        report(panic, site);
    }
    contain(|| drop(outcome));
}

/// Where a chain's next outcome comes from.
pub(super) enum Step {
    Ready(Outcome),
    Follow(Arc<Chain>),
}

impl Step {
    #[inline]
    pub(super) fn ready<T: Any + Send>(result: Result<T, Error>) -> Self {
        Self::Ready(result.map(Value::new))
    }

    /// Runs user code. Its panic becomes the outcome.
    #[inline]
    pub(super) fn of(bindings: &Bindings, f: impl FnOnce() -> Self) -> Self {
        catch(|| bindings.run(f)).unwrap_or_else(|panic| Self::Ready(Err(Error::from_panic(panic))))
    }
}

/// A job that learns whether it may start. If not, it only tidies up.
pub(crate) type Job = Box<dyn FnOnce(Result<(), Error>) + Send>;

/// Something that makes threads for stages.
pub(crate) trait Venue: Send + Sync {
    /// Runs `job` on a new thread, or tells it why not.
    fn launch(self: Arc<Self>, site: Site, job: Job);

    /// What else cancels the stages that run here.
    fn token(&self) -> Option<CancelToken> {
        None
    }
}

impl Venue for Spawner {
    fn launch(self: Arc<Self>, site: Site, job: Job) {
        let plan = Plan { inherits_locals: false, ..Plan::at(site) };
        plan.detached(|start: Start| job(start.map_err(Error::from))).start_on(&self);
    }
}

pub(super) struct Stage {
    action: Box<dyn FnOnce(Outcome) -> Step + Send>,
    bindings: Bindings,
    needs: Option<Box<Needs>>,
}

/// What few stages have, kept apart so that the rest stay small.
#[derive(Default)]
struct Needs {
    venue: Option<Arc<dyn Venue>>,
    /// Set for a stage that runs even if it is cancelled: the runtime to run it on then.
    cleans_up_on: Option<Spawner>,
}

impl Stage {
    /// A stage that sees the caller's bindings, and runs on a thread of `venue` if there is one.
    #[inline]
    pub(super) fn new(
        venue: Option<Arc<dyn Venue>>,
        action: impl FnOnce(Outcome) -> Step + Send + 'static,
    ) -> Self {
        let stage = Self { action: Box::new(action), bindings: Bindings::current(), needs: None };
        match venue {
            Some(venue) => stage.at(venue),
            None => stage,
        }
    }

    fn at(mut self, venue: Arc<dyn Venue>) -> Self {
        if let Some(token) = venue.token() {
            let action = self.action;
            self.action = Box::new(move |outcome| token.run(|| action(outcome)));
        }
        self.needs.get_or_insert_default().venue = Some(venue);
        self
    }

    #[track_caller]
    pub(super) fn always(mut self) -> Self {
        self.needs.get_or_insert_default().cleans_up_on = Some(Spawner::current());
        self
    }

    fn cleans_up_on(&self) -> Option<&Spawner> {
        self.needs.as_ref()?.cleans_up_on.as_ref()
    }

    #[inline]
    pub(super) fn take_venue(&mut self) -> Option<Arc<dyn Venue>> {
        self.needs.as_mut()?.venue.take()
    }

    #[inline]
    pub(super) fn run(self, outcome: Outcome) -> Step {
        let Self { action, bindings, .. } = self;
        Step::of(&bindings, || action(outcome))
    }

    /// Drops the stage, or runs it with `error` if it is a clean-up.
    #[cold]
    pub(super) fn skip(self, error: &Error) {
        contain(|| {
            if self.cleans_up_on().is_some() {
                self.run(Err(error.clone()));
            }
        });
    }
}

/// Disposes of the stages of a cancelled chain. Its clean-ups run in order, on a new thread.
pub(super) fn skip_all(stages: VecDeque<Stage>, reason: CancelReason, site: Site) {
    let runtime = stages.iter().find_map(Stage::cleans_up_on).cloned();
    let error = Error::Cancelled(reason.into());
    let skip = move || stages.into_iter().for_each(|stage| stage.skip(&error));
    let Some(runtime) = runtime else { return skip() };
    let clean_up = move |_| {
        let region = Region::new();
        region.cancel(reason);
        region.isolate(skip);
    };
    Arc::new(runtime).launch(site, Box::new(clean_up));
}
