//! Moving cancelled and overdue threads to the front, so that they do not wait behind a backlog.
//!
//! A cancel only marks a region, and does not know where the threads under it are queued. So a
//! carrier that has been busy for a time slice looks through its queues.

use std::sync::atomic::Ordering::Relaxed;

use super::run::Scheduler;
use crate::engine::carrier::runtime_state::take;
use crate::engine::task::cancel_count;
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::HOUSEKEEPING_SHARE;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::shim::Injector;

#[derive(Default)]
pub(super) struct Sweeps {
    /// The two kinds have a pace each, so that a long queue of one does not slow the other.
    next_of_started: Moment,
    next_of_unstarted: Moment,
}

/// Runs `sweep` if it is due, and plans the next so that sweeps keep to their share of the time.
fn paced(next: &mut Moment, now: Moment, sweep: impl FnOnce()) {
    if now >= *next {
        sweep();
        *next = now + Moment::now().since(now) * HOUSEKEEPING_SHARE;
    }
}

impl Scheduler<'_> {
    pub(crate) fn sweep(&mut self, now: Moment) {
        let (carrier, sweeps) = (self.carrier, &mut self.schedule.sweeps);
        let (runtime, remote) = (&carrier.runtime, &carrier.remote);
        paced(&mut sweeps.next_of_started, now, || {
            let statuses = carrier.statuses.borrow();
            let is_overdue = |slot| statuses.get(slot).is_some_and(|it| it.deadline() <= now);
            ReadyQueue::with(|queue| {
                let mut overdue = Vec::new();
                for slots in [&mut queue.woken, &mut queue.yielded] {
                    slots.retain(|&slot| {
                        let goes_first = is_overdue(slot);
                        overdue.extend(goes_first.then_some(slot));
                        !goes_first
                    });
                }
                overdue.into_iter().rev().for_each(|slot| queue.woken.push_front(slot));
            });
        });
        paced(&mut sweeps.next_of_unstarted, Moment::now(), || {
            let cancels = cancel_count::current();
            let hurry = |task| runtime.urgent.push(task);
            let sweeps_own = remote.progress.swept_at.get() != cancels && remote.backlog() > 0;
            if sweeps_own {
                // The queue is taken out, so that its lock does not cover the walk.
                let offer = remote.offer();
                let mut local = remote.with_local(std::mem::take);
                local.threads.extract(Runnable::is_cancelled, hurry);
                remote.with_local(|emptied| *emptied = local);
                remote.raise_offer(offer);
                sweep_shared(&remote.assigned, hurry);
            }
            remote.progress.swept_at.set(cancels);
            let sweeps_injected =
                !runtime.injected.is_empty() && runtime.swept_at.swap(cancels, Relaxed) != cancels;
            if sweeps_injected {
                sweep_shared(&runtime.injected, hurry);
            }
            // Other carriers may have fallen asleep while a queue seemed empty.
            if (sweeps_own || sweeps_injected) && runtime.has_work_for_idle() {
                runtime.wake_idle_carrier();
            }
        });
        carrier.look_at_shared_queues();
    }
}

/// Empties `queue`, and puts back the threads that are not cancelled.
///
/// Putting each back at once would upset their order: for each thread that another carrier took
/// meanwhile, one of the oldest would go round again, and end up last.
fn sweep_shared(queue: &Injector<Runnable>, hurry: impl Fn(Runnable)) {
    let tasks: Vec<_> = std::iter::from_fn(|| take(queue)).take(queue.len()).collect();
    for task in tasks {
        if task.is_cancelled() { hurry(task) } else { queue.push(task) }
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;
    use crate::engine::tests::fixture::{MICRO, advance, empty_task, with_carriers};
    use crate::error::CancelReason;

    #[test]
    fn slow_sweeps_keep_to_their_share_of_the_time() {
        with_carriers(1, |[_]| {
            let (mut next, mut sweeps) = (Moment::default(), 0);
            for _ in 0..10_000 {
                advance(10 * MICRO);
                paced(&mut next, Moment::now(), || {
                    sweeps += 1;
                    advance(100 * MICRO);
                });
            }
            assert!((25..=35).contains(&sweeps), "{sweeps} sweeps");
        });
    }

    #[test]
    fn a_shared_queue_keeps_its_order_though_another_carrier_takes_from_it() {
        let queue = Injector::new();
        for index in 0..8 {
            let task = empty_task();
            if index == 2 {
                task.region.cancel(CancelReason::Requested);
            }
            queue.push(task);
        }
        sweep_shared(&queue, |_cancelled| _ = take(&queue));
        let ids: Vec<_> = std::iter::from_fn(|| take(&queue)).map(|task| task.id).collect();
        assert!(ids.len() == 6 && ids.is_sorted(), "{ids:?}");
    }
}
