//! The state behind a future: one source, a queue of stages, and one consumer.
//!
//! A combinator consumes its future, so nobody can see the futures in the middle of a run of stages.
//! The whole run is therefore one object with one region. Its stages run in a loop, and cancelling
//! the last future cancels them all.
//!
//! # Invariants
//!
//! 1. A pending chain has one *runner*: whoever its source hands the outcome to. Only the runner
//!    visits the enclave, and it has left before it passes the chain on or finishes it.
//! 2. A cancel finishes a chain behind its runner's back. The runner finds that out at its next
//!    step, and stops. So a cancelled chain stays finished, and new stages go on a new chain.
//! 3. A pending chain and its source hold each other. Finishing lets go of both source and consumer.
//! 4. Whatever may hold a user's value or waker is dropped after the lock is.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::ends::{Consumer, Source, Upstream};
use super::handle::FutureState;
use super::stage::{Outcome, Stage, Step, Venue, discard, skip_all};
use super::trampoline::{self, contain};
use crate::engine::{Enclave, Site};
use crate::error::{CancelReason, Error};
use crate::shim::{Lock, LockGuard};
use crate::unhandled::report;

pub(super) struct Chain {
    state: Lock<State>,
    enclave: Enclave,
    pub(super) site: Site,
}

struct State {
    status: FutureState,
    cancelled: Option<CancelReason>,
    /// Set from when the chain finishes until it is read.
    outcome: Option<Outcome>,
    source: Source,
    stages: VecDeque<Stage>,
    consumer: Consumer,
}

impl Chain {
    #[inline]
    pub(super) fn new(site: Site, source: Source) -> Arc<Self> {
        let state = State {
            status: FutureState::Pending,
            cancelled: None,
            outcome: None,
            source,
            stages: VecDeque::new(),
            consumer: Consumer::Handle(None),
        };
        Arc::new(Self { state: Lock::new(state), enclave: Enclave::default(), site })
    }

    #[inline]
    pub(super) fn finished(site: Site, outcome: Outcome) -> Arc<Self> {
        let chain = Self::new(site, Source::Runner);
        Self::finish(chain.state.lock(), outcome, site);
        chain
    }

    pub(super) fn status(&self) -> FutureState {
        self.state.lock().status
    }

    /// The outcome, if there is one that has not been read.
    #[inline]
    pub(super) fn read(&self) -> Option<Outcome> {
        self.state.lock().outcome.take()
    }

    /// Ready once the chain has finished; until then `waker` is kept.
    #[inline]
    pub(super) fn poll_done(&self, waker: &Waker) -> Poll<()> {
        let mut consumer = Consumer::Handle(Some(waker.clone()));
        let mut state = self.state.lock();
        if state.status != FutureState::Pending {
            return Poll::Ready(());
        }
        std::mem::swap(&mut state.consumer, &mut consumer);
        Poll::Pending
    }

    /// Adds a stage, and runs it if its input is there. Gives the chain that now holds it.
    #[inline]
    pub(super) fn attach(self: Arc<Self>, stage: Stage) -> Arc<Self> {
        let mut state = self.state.lock();
        if state.status == FutureState::Pending {
            state.stages.push_back(stage);
            drop(state);
            return self;
        }
        let outcome = state.outcome.take().expect("a spent future takes no stages");
        let chain = if state.cancelled.is_some() || self.enclave.is_cancelled() {
            drop(state);
            Self::new(self.site, Source::Runner).attach(stage)
        } else {
            (state.status, state.consumer) = (FutureState::Pending, Consumer::Handle(None));
            state.stages.push_back(stage);
            drop(state);
            self
        };
        chain.clone().resume(outcome);
        chain
    }

    /// Gives up the handle for `consumer`, which gets the outcome now or later.
    #[inline]
    pub(super) fn deliver_to(&self, mut consumer: Consumer) {
        let mut state = self.state.lock();
        if let Some(outcome) = state.outcome.take() {
            drop(state);
            return consumer.notify(Some(outcome), self.site);
        }
        std::mem::swap(&mut state.consumer, &mut consumer);
    }

    /// Names what a new chain waits for, unless that has answered already.
    pub(super) fn set_upstream(&self, upstream: Arc<dyn Upstream>) {
        let mut state = self.state.lock();
        if let Some(reason) = state.cancelled {
            drop(state);
            upstream.cancel(reason);
        } else if state.status == FutureState::Pending {
            state.source = Source::Upstream(upstream);
        }
    }

    /// Ready once nothing would come of the promise's value; until then `waker` is kept.
    pub(super) fn poll_abandoned(&self, waker: Option<&Waker>) -> Poll<()> {
        let mut source = Source::Promise(waker.cloned());
        let mut state = self.state.lock();
        if state.status != FutureState::Pending || state.is_abandoned() {
            return Poll::Ready(());
        }
        if waker.is_some() {
            std::mem::swap(&mut state.source, &mut source);
        }
        Poll::Pending
    }

    /// Runs the stages, with the source's outcome. The caller becomes the runner.
    #[inline]
    pub(super) fn resume(self: Arc<Self>, outcome: Outcome) {
        trampoline::run(|| self.drive(Step::Ready(outcome)));
    }

    /// Runs the chain's first work in its region, and then the stages.
    #[inline]
    pub(super) fn begin(self: Arc<Self>, body: impl FnOnce() -> Step + Send + 'static) {
        trampoline::run(|| {
            let step = self.enclave.visit(body);
            self.drive(step);
        });
    }

    fn drive(self: Arc<Self>, mut step: Step) {
        loop {
            let outcome = match step {
                Step::Ready(outcome) => outcome,
                Step::Follow(inner) => match inner.read() {
                    Some(outcome) => outcome,
                    None => return self.follow(inner),
                },
            };
            let _source;
            let mut state = self.state.lock();
            _source = take(&mut state.source);
            if state.cancelled.is_some() {
                drop(state);
                return discard(outcome, self.site);
            }
            if let Some(venue) = state.stages.front_mut().and_then(Stage::take_venue) {
                drop(state);
                return self.move_to(venue, outcome);
            }
            let Some(stage) = state.stages.pop_front() else {
                return Self::finish(state, outcome, self.site);
            };
            drop(state);
            step = self.enclave.visit(|| stage.run(outcome));
        }
    }

    /// Goes on from a thread of `venue`. If there is none to be had, the next stage fails.
    fn move_to(self: Arc<Self>, venue: Arc<dyn Venue>, outcome: Outcome) {
        let site = self.site;
        let job = move |start: Result<(), Error>| {
            let Err(refusal) = start else { return self.resume(outcome) };
            let error = outcome.as_ref().err().cloned().unwrap_or(refusal);
            let stage = self.state.lock().stages.pop_front();
            self.begin(move || {
                stage.into_iter().for_each(|stage| stage.skip(&error));
                contain(|| drop(outcome));
                Step::Ready(Err(error))
            });
        };
        venue.launch(site, Box::new(job));
    }

    /// Waits for `inner`. A chain with nothing left to do but pass the outcome to another steps out
    /// from between the two, so that a loop of compositions takes constant memory.
    fn follow(mut self: Arc<Self>, inner: Arc<Self>) {
        loop {
            let mut state = self.state.lock();
            if let Some(reason) = state.cancelled {
                drop(state);
                inner.cancel(reason);
                return;
            }
            if !state.stages.is_empty() || !matches!(state.consumer, Consumer::Chain(_)) {
                let previous = replace(&mut state.source, Source::Upstream(inner.clone()));
                drop((state, previous));
                return inner.deliver_to(Consumer::Chain(self));
            }
            let Consumer::Chain(outer) = take(&mut state.consumer) else { unreachable!() };
            drop(state);
            self = outer;
        }
    }

    #[inline]
    fn finish(mut state: LockGuard<'_, State>, outcome: Outcome, site: Site) {
        let (consumer, outcome) = state.conclude(outcome);
        drop(state);
        consumer.notify(outcome, site);
    }

    /// Finishes the chain now, and cancels its work. Returns false if it had finished.
    pub(super) fn cancel(&self, reason: CancelReason) -> bool {
        let mut state = self.state.lock();
        if state.status != FutureState::Pending {
            return false;
        }
        state.cancelled = Some(reason);
        let (source, stages) = (take(&mut state.source), take(&mut state.stages));
        let (consumer, outcome) = state.conclude(Err(Error::Cancelled(reason.into())));
        drop(state);
        self.enclave.cancel(reason);
        let site = self.site;
        trampoline::run(move || {
            contain(|| source.cancel(reason));
            skip_all(stages, reason, site);
            consumer.notify(outcome, site);
        });
        true
    }

    /// Gives up the consumer's claim, and lets the work go on.
    #[inline]
    pub(super) fn detach(&self) {
        let _consumer;
        let mut state = self.state.lock();
        _consumer = take(&mut state.consumer);
        if state.is_abandoned() {
            let source = state.source.for_abandoning();
            drop(state);
            source.abandon();
        }
    }
}

impl Upstream for Chain {
    fn cancel(&self, reason: CancelReason) {
        Self::cancel(self, reason);
    }
}

impl Drop for Chain {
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

    /// Records the end, and gives the consumer to notify, with the outcome unless that stays here.
    #[inline]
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
