//! The subtasks behind a [`Pipeline`](super::Pipeline).
//!
//! The consumer never pulls the input, since that may wait while results are ready. A subtask, the
//! *feeder*, pulls as many items as there is room for, forks a subtask for each, and ends. When the
//! consumer makes room again, it forks the next feeder. So a scope can end even if its pipeline is
//! never read, and no feeder is left on a carrier where an item computes for long.
//!
//! A fork from an OS thread costs many times a wake-up. So if that is the consumer, a feeder
//! *lingers* for a moment before it ends, and is woken in place of a fork. If its carrier turns out
//! to be busy, the consumer forks another after all, and the first of the two to run does the work.

use std::panic::Location;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::check_limit;
use super::results::{Joined, Order, Results, Taken};
use crate::cancel::{check_cancelled, timeout};
use crate::error::Cancelled;
use crate::lowlevel::{Bindings, WaitKind, checkpoint, park, waker};
use crate::scope::{Scope, SubtaskSet};
use crate::shim::SpinLock;
use crate::thread::{is_virtual, yield_now};

/// How long a feeder lingers, and how long the consumer waits for one that it has woken.
const LINGER: Duration = Duration::from_micros(200);

/// A [`Stage`], without the types that its consumer need not know.
pub(super) trait Source<T>: Send + Sync {
    /// Waits for the next result. Fails if the caller or the scope is cancelled.
    fn take(&self) -> Taken<T>;

    /// Cancels the input and the calls in progress.
    fn stop(&self);

    /// Tells the scope that a cancel has kept the consumer from the remaining results.
    fn note_cut_short(&self);
}

struct Stage<'scope, 'env, I, F, T, E> {
    this: Weak<Self>,
    scope: &'scope Scope<'scope, 'env, E>,
    site: &'static Location<'static>,
    bindings: Bindings,
    f: F,
    /// It is here while no feeder pulls it, until it ends.
    input: SpinLock<Option<I>>,
    /// How many items have been pulled.
    pulled: AtomicUsize,
    /// How many more may be. Whoever raises this from zero sets `needs_feeder`.
    room: AtomicUsize,
    /// Whoever clears this is the feeder, until it has brought `room` back to zero.
    needs_feeder: AtomicBool,
    lingers: bool,
    lingering: SpinLock<Option<Waker>>,
    results: Results<T>,
    subtasks: SubtaskSet<'scope>,
}

#[track_caller]
pub(super) fn start<'scope, I, F, T, E>(
    scope: &'scope Scope<'scope, '_, E>,
    input: I,
    limit: usize,
    f: F,
    order: Order,
) -> Arc<dyn Source<T> + 'scope>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    T: Send + 'scope,
    E: From<Cancelled> + Send,
{
    check_limit(limit);
    let site = Location::caller();
    let stage = Arc::new_cyclic(|this| Stage {
        this: this.clone(),
        scope,
        site,
        bindings: Bindings::current(),
        f,
        input: SpinLock::new(Some(input)),
        pulled: AtomicUsize::new(0),
        room: AtomicUsize::new(limit.min(usize::MAX / 2)),
        needs_feeder: AtomicBool::new(true),
        lingers: !is_virtual(),
        lingering: SpinLock::new(None),
        results: Results::new(order),
        subtasks: SubtaskSet::default(),
    });
    stage.fork_feeder();
    stage
}

impl<'scope, I, F, T, E> Stage<'scope, '_, I, F, T, E>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    T: Send + 'scope,
    E: From<Cancelled> + Send,
{
    fn make_room(&self) {
        if self.room.fetch_add(1, AcqRel) == 0 {
            self.needs_feeder.store(true, Release);
            match self.lingers.then(|| self.lingering.lock().take()).flatten() {
                Some(feeder) => feeder.wake(),
                None => self.fork_feeder(),
            }
        }
    }

    /// Waits for the next result.
    fn wait(&self) -> Taken<T> {
        if self.lingers && self.needs_feeder.load(Relaxed) {
            if let Ok(result) = timeout(LINGER, || self.results.take()) {
                return Ok(result);
            } else if self.needs_feeder.load(Relaxed) {
                self.fork_feeder();
            }
        } else if is_virtual() {
            // Calls that are about to end do so first, and one feeder then replaces them all.
            yield_now()?;
        }
        self.results.take()
    }

    fn fork_feeder(&self) {
        let this = self.this.upgrade().expect("the caller has a reference");
        let feed = |stage: &Arc<Self>| Ok(stage.feed()?);
        let finish = |stage: &Arc<Self>, result: Joined<()>| {
            if let Err(cancelled) = result {
                stage.results.fail(cancelled);
            }
        };
        let fork = || self.scope.fork_then(self.site, this, feed, finish);
        self.subtasks.insert(self.bindings.run(fork));
    }

    fn feed(self: &Arc<Self>) -> Result<(), Cancelled> {
        while self.needs_feeder.swap(false, AcqRel) {
            let mut room = self.room.load(Acquire);
            while room > 0 {
                if !self.pull(room)? {
                    return Ok(());
                }
                room = self.room.fetch_sub(room, AcqRel) - room;
            }
            if !self.lingers {
                break;
            }
            *self.lingering.lock() = Some(waker());
            if !self.needs_feeder.load(Acquire) {
                _ = park(WaitKind::Permit.wait().timeout(LINGER));
            }
            *self.lingering.lock() = None;
        }
        Ok(())
    }

    /// Forks a subtask for each of the next `count` items. Returns false if the input ends first.
    fn pull(self: &Arc<Self>, count: usize) -> Result<bool, Cancelled> {
        let mut input = self.input.lock().take().expect("there is one feeder at a time");
        let first = self.pulled.load(Relaxed);
        for index in first..first + count {
            checkpoint()?;
            let Some(item) = input.next() else {
                // An input may end early because it was cancelled.
                check_cancelled()?;
                self.results.set_total(index);
                return Ok(false);
            };
            let call = |stage: &Arc<Self>| (stage.f)(item);
            let finish = move |stage: &Arc<Self>, result| stage.results.put(index, result);
            self.subtasks.insert(self.scope.fork_then(self.site, self.clone(), call, finish));
        }
        self.pulled.store(first + count, Relaxed);
        *self.input.lock() = Some(input);
        Ok(true)
    }
}

impl<'scope, I, F, T, E> Source<T> for Stage<'scope, '_, I, F, T, E>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    T: Send + 'scope,
    E: From<Cancelled> + Send,
{
    fn take(&self) -> Taken<T> {
        checkpoint()?;
        let result = match self.results.try_take() {
            Poll::Ready(taken) => taken?,
            Poll::Pending => self.wait()?,
        };
        match result {
            Some(Err(cancelled)) if self.scope.is_cancelled() => return Err(cancelled),
            Some(_) => self.make_room(),
            None => {}
        }
        Ok(result)
    }

    fn stop(&self) {
        self.subtasks.cancel();
    }

    fn note_cut_short(&self) {
        self.scope.note_unfinished_work();
    }
}
