//! Giving back the memory that a carrier's threads no longer use.

use std::time::Duration;

use crate::engine::alloc::block_cache;
use crate::engine::carrier::local::Carrier;
use crate::engine::fiber::table::Fibers;
use crate::engine::time::clock::Moment;
use crate::engine::time::timer_queue::TimerQueue;
use crate::engine::wake::ready_queue::ReadyQueue;

/// Stacks that go unused for one whole period are given back.
const PERIOD: Duration = Duration::from_secs(2);

/// Decides when one carrier gives memory back, and does it in short steps.
pub(crate) struct Trimmer {
    due: Moment,
}

impl Trimmer {
    pub(crate) fn new() -> Self {
        Self { due: Moment::NEVER }
    }

    /// Does up to a millisecond of trimming if any is due, and publishes the count of stacks.
    /// Returns when it next wants to run, which is never once memory has settled.
    ///
    /// A carrier calls this between threads: about every millisecond while it is busy, and before
    /// each sleep. A simulation does not call it, as its choices depend on real time.
    pub(crate) fn step(
        &mut self,
        carrier: &Carrier,
        fibers: &mut Fibers,
        timers: &mut TimerQueue,
        now: Moment,
    ) -> Moment {
        if now >= self.due {
            fibers.dismiss_cached(carrier);
            if fibers.trim() {
                self.due = Moment::NEVER;
                if !fibers.has_surplus() {
                    let slots = ReadyQueue::with(ReadyQueue::shrink);
                    fibers.shrink(slots);
                    timers.shrink(slots);
                    carrier.sampler.shrink(slots);
                    carrier.statuses.borrow_mut().truncate(&carrier.registration.statuses, slots);
                    block_cache::reset(true);
                }
            }
        }
        let (count, bytes) = fibers.stacks();
        carrier.remote.progress.stacks.set(count as u64);
        carrier.remote.progress.stack_bytes.set(bytes as u64);
        if self.due == Moment::NEVER && fibers.has_surplus() {
            self.due = now + PERIOD;
        }
        self.due
    }
}
