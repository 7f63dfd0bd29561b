//! What a chain's runner does: run the stages, and finish the chain or pass it on.

use std::mem::{replace, take};
use std::sync::Arc;

use super::Chain;
use super::endpoints::{Consumer, Source};
use super::queue::Queue;
use super::stage::{Outcome, Stage, StageExecutor, Step, discard, skip_all};
use crate::engine::{self, RuntimeHandle};
use crate::error::Error;
use crate::future::trampoline::{self, contain};

/// Why a runner passes its chain on.
enum Handover {
    Move(Arc<dyn StageExecutor>, Outcome),
    Follow(Chain),
}

impl Chain {
    /// Runs the stages, with the source's outcome. The caller becomes the runner.
    #[inline]
    pub(in crate::future) fn resume(self, outcome: Outcome) {
        let mut state = self.lock();
        if !state.is_only_awaited() {
            drop(state);
            return self.begin(|| outcome.into());
        }
        let (consumer, outcome) = state.conclude(outcome);
        drop(state);
        // A foreign waker may complete another future, or leave this reference as the last one.
        trampoline::run(move || consumer.notify(outcome, self.site()));
    }

    /// Runs `first` in the chain's region, and then the stages. The caller becomes the runner.
    #[inline(always)]
    pub(in crate::future) fn begin(self, first: impl FnOnce() -> Step + Send + 'static) {
        trampoline::run(
            #[inline(always)]
            move || {
                let mut handover = None;
                self.0.region.visit(
                    #[inline(always)]
                    || self.run_stages(first(), &mut handover),
                );
                match handover {
                    None => {}
                    Some(Handover::Move(executor, outcome)) => self.move_to(executor, outcome),
                    Some(Handover::Follow(inner)) => self.follow(inner),
                }
            },
        );
    }

    fn run_stages(&self, mut step: Step, handover: &mut Option<Handover>) {
        // A stage may wait, so it does not run where that would stall a carrier.
        let must_not_wait = engine::must_not_wait();
        loop {
            let outcome = match step {
                Step::Value(value) => Ok(value),
                Step::Failure(error) => Err(error),
                Step::Follow(inner) => match inner.read() {
                    Some(outcome) => outcome,
                    None => return *handover = Some(Handover::Follow(inner)),
                },
            };
            let mut state = self.lock();
            if !matches!(state.source, Source::Runner) {
                let source = take(&mut state.source);
                drop(state);
                contain(|| drop(source));
                state = self.lock();
            }
            if state.cancelled.is_some() {
                drop(state);
                return discard(outcome, self.site());
            }
            if let Some(executor) = state.stages.front_mut().and_then(Stage::take_executor) {
                return *handover = Some(Handover::Move(executor, outcome));
            }
            if !state.stages.is_empty() && must_not_wait {
                drop(state);
                return *handover =
                    Some(Handover::Move(Arc::new(RuntimeHandle::current()), outcome));
            }
            let Some(stage) = state.stages.pop() else {
                let (consumer, outcome) = state.conclude(outcome);
                drop(state);
                return consumer.notify(outcome, self.site());
            };
            if state.stages.is_empty() || state.has_special_stage {
                drop(state);
                step = stage.run(outcome);
            } else {
                let rest = replace(&mut state.stages, Queue::new());
                drop(state);
                step = self.run_unlocked(stage.run(outcome), rest);
            }
        }
    }

    /// Runs stages that have been taken from the chain together, which saves a lock for each. Those
    /// that cannot run now go back to the front of its queue.
    #[inline(always)]
    fn run_unlocked(&self, mut step: Step, mut stages: Queue<Stage>) -> Step {
        while !matches!(step, Step::Follow(_))
            && !self.0.region.is_cancelled()
            && let Some(stage) = stages.pop()
        {
            step = stage.run(match step {
                Step::Value(value) => Ok(value),
                Step::Failure(error) => Err(error),
                Step::Follow(_) => unreachable!("no stage is taken after it"),
            });
        }
        if !stages.is_empty() {
            self.put_back(stages);
        }
        step
    }

    #[inline(never)]
    fn put_back(&self, mut stages: Queue<Stage>) {
        let mut state = self.lock();
        if let Some(reason) = state.cancelled {
            drop(state);
            return skip_all(stages, reason, self.site());
        }
        std::iter::from_fn(|| state.stages.pop()).for_each(|later| stages.push(later));
        state.stages = stages;
    }

    /// Goes on from a thread of `executor`. If there is none to be had, the next stage fails.
    #[inline(never)]
    pub(super) fn move_to(self, executor: Arc<dyn StageExecutor>, outcome: Outcome) {
        let site = self.site();
        let job = move |start: Result<(), Error>| {
            let Err(refusal) = start else { return self.resume(outcome) };
            let stage = self.lock().stages.pop();
            self.begin(move || {
                let error = outcome.as_ref().err().map_or(refusal, |error| Error::clone(error));
                stage.into_iter().for_each(|stage| stage.skip(&error));
                contain(|| drop(outcome));
                Step::failed(error)
            });
        };
        executor.launch(site, Box::new(job));
    }

    /// Waits for `inner`. A chain with nothing left to do but pass the outcome to another steps out
    /// from between the two, so that a loop of compositions takes constant memory.
    #[inline(never)]
    fn follow(mut self, inner: Self) {
        loop {
            let mut state = self.lock();
            if let Some(reason) = state.cancelled {
                drop(state);
                inner.cancel(reason);
                return;
            }
            if !state.stages.is_empty() || !matches!(state.consumer, Consumer::Chain(_)) {
                let previous = replace(&mut state.source, Source::Chain(inner.clone()));
                drop((state, previous));
                return inner.deliver_to(Consumer::Chain(self));
            }
            let Consumer::Chain(outer) = take(&mut state.consumer) else { unreachable!() };
            drop(state);
            self = outer;
        }
    }
}
