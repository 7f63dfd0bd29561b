//! A carrier's loop: choose a thread, run it until it suspends, and now and then do the
//! [maintenance](super::maintenance).

use super::maintenance::Schedule;
use crate::engine::carrier::async_runtime::TaskDriver;
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::time_share::Source;
use crate::engine::fiber::table::Fibers;
use crate::engine::fiber::trim::Trimmer;
use crate::engine::observe::status::Status;
use crate::engine::task::context::{Resume, Suspend};
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::Moment;
use crate::engine::time::timer_queue::TimerQueue;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::engine::wake::spin::SpinHistory;

/// What only the loop itself uses. Its methods are spread over the files of this folder.
pub(crate) struct Scheduler<'a> {
    pub(crate) carrier: &'a Carrier,
    pub(crate) fibers: Fibers,
    pub(super) timers: TimerQueue,
    pub(super) schedule: Schedule,
    pub(super) task_driver: Option<Box<dyn TaskDriver>>,
    pub(super) spin: SpinHistory,
    /// A buffer for wake-ups from other OS threads.
    pub(super) remote_wakes: Vec<WakeKey>,
    pub(super) trimmer: Trimmer,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn new(carrier: &'a Carrier, fibers: Fibers) -> Self {
        Self {
            carrier,
            fibers,
            timers: TimerQueue::default(),
            schedule: Schedule::new(Moment::refresh()),
            task_driver: carrier
                .runtime
                .async_runtime()
                .and_then(|it| it.driver(carrier.remote.index)),
            spin: SpinHistory::of_long_waits(),
            remote_wakes: Vec::new(),
            trimmer: Trimmer::new(),
        }
    }

    /// Runs threads until the carrier should leave.
    pub(crate) fn run(&mut self) {
        let carrier = self.carrier;
        if !self.idle() {
            return;
        }
        loop {
            if !carrier.begin_tick() {
                self.maintain();
                continue;
            }
            let (source, started) = ReadyQueue::with(
                #[inline(always)]
                |queue| match carrier.shares.choose(carrier.waiting_sources(queue)) {
                    source @ Some(Source::Woken) => {
                        (source, queue.pop_woken(&carrier.remote.waits))
                    }
                    source @ Some(Source::Yielded) => (source, queue.yielded.pop_front()),
                    source => (source, None),
                },
            );
            let slot = match (source, started) {
                (Some(source), Some(slot)) => {
                    carrier.source.set(source);
                    carrier.sampler.on_resume(slot);
                    Some(slot)
                }
                (Some(source), None) => self.start_next(source),
                (None, _) if self.find_work() => None,
                (None, _) => return,
            };
            if let Some(slot) = slot {
                self.resume(slot);
            }
        }
    }

    #[inline(never)]
    fn start_next(&mut self, source: Source) -> Option<u32> {
        self.carrier.take_unstarted(source).and_then(|task| self.launch(task))
    }

    /// Called with every queue empty. Returns false when the carrier should leave.
    #[inline(never)]
    fn find_work(&mut self) -> bool {
        self.carrier.pending_exits.flush()
            || self.take_remote_wakes()
            || self.carrier.look_at_shared_queues()
            || self.idle()
    }

    /// Gives a thread a fiber, and returns the slot to resume. `None` means that it must wait.
    #[inline]
    pub(super) fn launch(&mut self, task: Runnable) -> Option<u32> {
        if task.stack_size().is_some() {
            // It needs a fiber of its own, and the cached ones may have the last stacks to be had.
            self.empty_fiber_cache();
        }
        let Some(slot) = self.carrier.fiber_cache.pop() else { return self.fibers.launch(task) };
        self.carrier.fiber_cache.hand(task);
        Some(slot)
    }

    /// Ends the cached fibers, so that each fiber that is left has a thread.
    pub(crate) fn empty_fiber_cache(&mut self) {
        self.fibers.dismiss_cached(self.carrier);
    }

    /// Runs the fiber in `slot` until it suspends or ends.
    #[inline(always)]
    pub(super) fn resume(&mut self, slot: u32) {
        let carrier = self.carrier;
        carrier.pending_exits.flush_before(|| {
            let statuses = carrier.statuses.borrow();
            statuses.get(slot).and_then(Status::identity).map_or(0, |it| it.sibling_key)
        });
        self.worth_prefetching().into_iter().for_each(|next| self.fibers.prefetch(next));
        carrier.publish(Some(slot));
        let Some(suspend) = self.fibers.resume(slot, Resume::Run) else { return self.retire(slot) };
        carrier.sampler.on_suspend(&carrier.runtime.profiles, slot);
        if suspend == Suspend::YIELD {
            ReadyQueue::with(|queue| queue.yielded.push_back(slot));
        } else if suspend == Suspend::CACHED {
            self.timers.set(slot, Moment::NEVER);
            if self.fibers.has_starved() {
                self.empty_fiber_cache();
            }
        } else {
            self.timers.set(slot, suspend.0);
            ReadyQueue::with(|queue| queue.park(slot));
        }
    }

    /// The thread that will probably run next, if its stack has probably left the caches.
    #[inline(always)]
    pub(crate) fn worth_prefetching(&self) -> Option<u32> {
        let next = |queue: &mut ReadyQueue| queue.woken.front().or(queue.yielded.front()).copied();
        if self.fibers.is_crowded() { ReadyQueue::with(next) } else { None }
    }

    #[inline(never)]
    fn retire(&mut self, slot: u32) {
        self.timers.set(slot, Moment::NEVER);
        if let Some(starved) = self.fibers.retire(slot) {
            self.carrier.push_assigned(starved);
        }
    }

    /// Delivers the wake-ups from other OS threads, and says whether any thread is woken.
    #[inline]
    pub(super) fn take_remote_wakes(&mut self) -> bool {
        let remote_queue = &self.carrier.registration.remote_queue;
        remote_queue.is_notified() && {
            remote_queue.collect(&mut self.remote_wakes);
            ReadyQueue::with(|queue| {
                self.remote_wakes.drain(..).for_each(|key| _ = queue.wake(key));
                !queue.woken.is_empty()
            })
        }
    }
}
