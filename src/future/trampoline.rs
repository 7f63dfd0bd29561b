//! Keeps the stack shallow when one completion or cancel sets off the next.
//!
//! Calls nest up to a fixed depth. A deeper one is queued, and run by the call around it once that
//! has done its own work. If the thread waits before then, it may be waiting for that very work, so
//! a new thread takes the queue over. Running it in the midst of the wait would nest without bound,
//! and could queue the thread for a lock behind itself.

use std::collections::VecDeque;

use crate::engine::{Context, Deferred, DeferredJob, SpawnOptions};
use crate::error::{catch, discard_panic};

const MAX_DEPTH: usize = 8;

/// Runs `job` now if the stack allows, and otherwise soon.
#[inline(always)]
pub(super) fn run(job: impl FnOnce() + Send + 'static) {
    Context::with(
        #[inline(always)]
        |context| {
            let deferred = &context.deferred;
            let depth = deferred.depth.get();
            if depth == MAX_DEPTH {
                return defer(Box::new(job));
            }
            deferred.depth.set(depth + 1);
            contain(job);
            if deferred.before_wait.get().is_some() {
                catch_up(deferred, depth);
            }
            deferred.depth.set(depth);
        },
    );
}

/// Queues `job` behind the call of [`run`] that is in progress.
#[cold]
pub(super) fn defer(job: DeferredJob) {
    with_queue(|queue| queue.push_back(job));
}

/// Runs `f`, which may reach a user's destructor or waker. Its panic has been printed, and must not
/// break off the completion of other futures.
#[inline(always)]
pub(super) fn contain(f: impl FnOnce()) {
    catch(f).unwrap_or_else(discard_panic);
}

fn with_queue(change: impl FnOnce(&mut VecDeque<DeferredJob>)) {
    Context::with(|Context { deferred, .. }| {
        deferred.before_wait.set(Some(hand_over));
        let mut queues = deferred.queues.borrow_mut();
        queues.resize_with(MAX_DEPTH, VecDeque::new);
        change(&mut queues[deferred.depth.get() - 1]);
    });
}

#[cold]
fn catch_up(deferred: &Deferred, level: usize) {
    let next = || deferred.queues.borrow_mut().get_mut(level)?.pop_front();
    std::iter::from_fn(next).for_each(contain);
    if level == 0 {
        deferred.before_wait.set(None);
        deferred.queues.take();
    }
}

fn hand_over(deferred: &Deferred) {
    for jobs in deferred.queues.take().into_iter().filter(|jobs| !jobs.is_empty()) {
        let options = SpawnOptions::new().without_locals();
        options.detached(|_| run(|| with_queue(|queue| *queue = jobs))).start();
    }
}
