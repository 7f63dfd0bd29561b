//! The state behind a future: one source, a queue of stages, and one consumer.
//!
//! A combinator consumes its future, so nobody can see the futures in the middle of a run of stages.
//! The whole run is therefore one object with one region. Its stages run in a loop, and cancelling
//! the last future cancels them all.
//!
//! # Invariants
//!
//! 1. A pending chain has one *runner*: whoever its source hands the outcome to. Only the runner
//!    visits the region, and it has left before it passes the chain on.
//! 2. A finished chain stays finished, and later stages go on a new one. A cancel finishes a chain
//!    behind its runner's back; the runner finds that out at its next step, and stops.
//! 3. A pending chain and its source hold each other. Finishing lets go of both source and consumer.
//! 4. Whatever may hold a user's value or waker is dropped after the lock is.

pub(super) mod endpoints;
mod queue;
mod runner;
pub(super) mod stage;

use std::mem::{replace, take};
use std::panic::Location;
use std::sync::Arc;
use std::task::{Poll, Waker};

use self::endpoints::{Consumer, Source, Upstream};
use self::queue::Queue;
use self::stage::{Outcome, Stage, StageExecutor, skip_all};
use super::state::FutureState;
use super::trampoline::{self, contain};
use crate::engine::{self, CachedArc, Cancellable, DetachedRegion, FailureOrder, Site};
use crate::error::{CancelReason, Error};
use crate::shim::{SpinLock, SpinLockGuard};
use crate::unhandled::report;

#[derive(Clone)]
pub(super) struct Chain(CachedArc<Inner>);

struct Inner {
    state: SpinLock<State>,
    region: DetachedRegion,
    site: Site,
}

struct State {
    status: FutureState,
    cancelled: Option<CancelReason>,
    /// Set from when the chain finishes until it is read.
    outcome: Option<Outcome>,
    source: Source,
    stages: Queue<Stage>,
    /// Whether it has had a stage with an executor, or a clean-up that a cancel must find in `stages`.
    has_special_stage: bool,
    /// Where the next stage to be attached is to run, if not on the runner's thread.
    executor: Option<Arc<dyn StageExecutor>>,
    consumer: Consumer,
}

impl Chain {
    /// `N` references to a new, pending chain.
    #[inline]
    pub(super) fn new<const N: usize>(site: Site) -> [Self; N] {
        Self::with(site, None)
    }

    #[inline]
    pub(super) fn finished(site: Site, outcome: Outcome) -> Self {
        let [chain] = Self::with(site, Some(outcome));
        chain
    }

    #[inline(always)]
    fn with<const N: usize>(site: Site, outcome: Option<Outcome>) -> [Self; N] {
        let fill = |inner: &mut Inner| {
            inner.site = site;
            if let Some(outcome) = outcome {
                let state = inner.state.get_mut();
                (state.status, state.outcome) = (FutureState::of(&outcome), Some(outcome));
            }
        };
        CachedArc::new(const { Inner::blank() }, fill).map(Self)
    }

    #[inline]
    fn lock(&self) -> SpinLockGuard<'_, State> {
        self.0.state.lock()
    }

    /// Where the work was started.
    #[inline]
    pub(super) fn site(&self) -> Site {
        self.0.site
    }

    #[inline]
    pub(super) fn status(&self) -> FutureState {
        self.lock().status
    }

    /// The outcome, if there is one that has not been read.
    #[inline]
    pub(super) fn read(&self) -> Option<Outcome> {
        self.lock().outcome.take()
    }

    /// Like [`read`](Self::read), but leaves an outcome for which `is_left` holds.
    #[inline]
    pub(super) fn read_unless(&self, is_left: fn(&Outcome) -> bool) -> Option<Outcome> {
        self.lock().outcome.take_if(|outcome| !is_left(outcome))
    }

    /// Ready once the chain has finished; until then `waker` is kept.
    #[inline]
    pub(super) fn poll_done(&self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut state = self.lock();
        if state.status != FutureState::Pending {
            return Poll::Ready(());
        }
        let _previous = replace(&mut state.consumer, Consumer::Handle(Some(waker)));
        drop(state);
        Poll::Pending
    }

    /// Says where the next stage is to run, and gives the previous choice.
    pub(super) fn replace_executor(
        &self,
        executor: Option<Arc<dyn StageExecutor>>,
    ) -> Option<Arc<dyn StageExecutor>> {
        replace(&mut self.lock().executor, executor)
    }

    /// Adds a stage, and runs it if its input is there. Gives the chain that now holds it.
    #[inline]
    pub(super) fn attach(self, mut stage: Stage) -> Self {
        let mut state = self.lock();
        if state.status != FutureState::Pending || state.executor.is_some() || stage.is_special() {
            let next = self.attach_slowly(state, stage);
            return next.unwrap_or(self);
        }
        state.stages.push(stage);
        drop(state);
        self
    }

    /// Gives a new chain if this one has finished.
    #[inline(never)]
    fn attach_slowly(&self, mut state: SpinLockGuard<'_, State>, mut stage: Stage) -> Option<Self> {
        if let Some(executor) = state.executor.take() {
            stage = stage.at(executor);
        }
        let Some(outcome) = state.outcome.take() else {
            state.has_special_stage = true;
            state.stages.push(stage);
            return None;
        };
        drop(state);
        let [chain, runner] = Self::new(self.site());
        if let Some(executor) = stage.take_executor() {
            runner.lock().stages.push(stage);
            runner.move_to(executor, outcome);
        } else if engine::is_async_task() {
            // A tokio task on a carrier, where the stage could not wait.
            runner.lock().stages.push(stage);
            runner.resume(outcome);
        } else {
            runner.begin(|| stage.run(outcome));
        }
        Some(chain)
    }

    /// Gives up the handle for `consumer`, which gets the outcome now or later.
    #[inline(always)]
    pub(super) fn deliver_to(&self, consumer: Consumer) {
        let mut consumer = Some(consumer);
        let outcome = self.read_or_deliver_to(|| consumer.take().unwrap_or_default());
        if let Some(consumer) = consumer {
            consumer.notify(outcome, self.site());
        }
    }

    /// Gives the outcome if it is there, and otherwise has `consumer` get it.
    #[inline(always)]
    pub(super) fn read_or_deliver_to(
        &self,
        consumer: impl FnOnce() -> Consumer,
    ) -> Option<Outcome> {
        let _waker;
        let mut state = self.lock();
        let outcome = state.outcome.take();
        if outcome.is_none() {
            _waker = state.consumer.take_waker();
            state.consumer = consumer();
        }
        outcome
    }

    /// Names what a new chain waits for, unless that has answered already.
    pub(super) fn set_upstream(&self, upstream: Arc<dyn Upstream>) {
        let mut state = self.lock();
        if let Some(reason) = state.cancelled {
            drop(state);
            upstream.cancel(reason);
        } else if state.status == FutureState::Pending {
            state.source = Source::Upstream(upstream);
        }
    }

    /// Ready once nothing would come of the source's value; until then any `waker` is kept.
    pub(super) fn poll_abandoned(&self, waker: Option<&Waker>) -> Poll<()> {
        let mut source = waker.cloned().map(Source::Watcher);
        let mut state = self.lock();
        if state.status != FutureState::Pending || state.is_abandoned() {
            return Poll::Ready(());
        }
        if let Some(source) = &mut source {
            std::mem::swap(&mut state.source, source);
        }
        Poll::Pending
    }

    /// Finishes the chain now, and cancels its work. Returns false if it had finished.
    pub(super) fn cancel(&self, reason: CancelReason) -> bool {
        let mut state = self.lock();
        if state.status != FutureState::Pending {
            return false;
        }
        state.cancelled = Some(reason);
        let (source, stages) = (take(&mut state.source), replace(&mut state.stages, Queue::new()));
        let (consumer, outcome) = state.conclude(Err(Box::new(Error::Cancelled(reason.into()))));
        drop(state);
        self.0.region.cancel(reason);
        let site = self.site();
        trampoline::run(move || {
            contain(|| source.cancel(reason));
            skip_all(stages, reason, site);
            match consumer {
                Consumer::Handle(Some(waker)) => crate::lowlevel::wake(waker),
                other => other.notify(outcome, site),
            }
        });
        true
    }

    /// Gives up the consumer's claim, and lets the work go on.
    #[inline]
    pub(super) fn detach(&self) {
        let _consumer;
        let mut state = self.lock();
        _consumer = take(&mut state.consumer);
        if state.is_abandoned() {
            FailureOrder::note_close();
            let source = state.source.for_abandoning();
            drop(state);
            source.abandon();
        }
    }
}

impl Cancellable for Chain {
    fn is_cancelled(&self) -> bool {
        self.lock().cancelled.is_some()
    }
}

impl Inner {
    const fn blank() -> Self {
        let state = State {
            status: FutureState::Pending,
            cancelled: None,
            outcome: None,
            source: Source::Runner,
            stages: Queue::new(),
            has_special_stage: false,
            executor: None,
            consumer: Consumer::Handle(None),
        };
        Self {
            state: SpinLock::new(state),
            region: DetachedRegion::new(),
            site: Location::caller(),
        }
    }
}

impl Drop for Inner {
    #[inline]
    fn drop(&mut self) {
        if let Some(Err(error)) = &self.state.get_mut().outcome {
            report(error, self.site);
        }
    }
}

impl State {
    #[inline]
    fn is_abandoned(&self) -> bool {
        self.stages.is_empty() && matches!(self.consumer, Consumer::Nobody)
    }

    /// Whether finishing takes no more than keeping the outcome and waking the handle.
    #[inline]
    fn is_only_awaited(&self) -> bool {
        let is_plain =
            matches!((&self.source, &self.consumer), (Source::Runner, Consumer::Handle(_)));
        is_plain && self.status == FutureState::Pending && self.stages.is_empty()
    }

    /// Records the end, and gives the consumer to notify, with the outcome unless that stays here.
    #[inline(always)]
    fn conclude(&mut self, outcome: Outcome) -> (Consumer, Option<Outcome>) {
        self.status = FutureState::of(&outcome);
        let consumer = take(&mut self.consumer);
        if consumer.takes_outcome() {
            return (consumer, Some(outcome));
        }
        self.outcome = Some(outcome);
        (consumer, None)
    }
}
