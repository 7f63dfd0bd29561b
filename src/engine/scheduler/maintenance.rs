//! What a busy carrier does between threads: it fires timers, takes wake-ups from elsewhere, polls
//! for I/O, and ends time slices.
//!
//! Reading the clock costs more than a switch. So the carrier counts ticks instead, and adapts the
//! count to the time that its threads take. If they suddenly take longer, the watchdog cuts it short.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::io_driver;
use super::run::Scheduler;
use super::sweep::Sweeps;
use crate::engine::carrier::remote::Offer;
use crate::engine::carrier::time_share::Source;
use crate::engine::fiber::inspect;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{IO_POLL_PERIOD, MAINTENANCE_PERIOD, MANY, STUCK_AFTER, TIME_SLICE};
use crate::engine::wake::ready_queue::ReadyQueue;

/// When each part of the maintenance is due.
pub(super) struct Schedule {
    /// The ticks from one maintenance to the next.
    ticks: u32,
    /// The time that threads have run since the last maintenance, in the busy spells that have ended.
    /// With the current spell, it is how long those ticks took.
    pub(super) ran_before_idling: Duration,
    /// The time up to which the carrier's work has been counted.
    counted_until: Moment,
    next_poll: Moment,
    slice_end: Moment,
    /// Whether the carrier has slept, and so polled for I/O, since it last had work.
    pub(super) has_slept: bool,
    /// Since when assigned threads have been waiting at the end of every slice.
    assigned_since: Option<Moment>,
    pub(super) sweeps: Sweeps,
}

impl Schedule {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            ticks: 1,
            ran_before_idling: Duration::ZERO,
            counted_until: now,
            next_poll: now,
            slice_end: now,
            has_slept: false,
            assigned_since: None,
            sweeps: Sweeps::default(),
        }
    }

    /// Leaves `time` out of what is next counted as the work of threads.
    pub(super) fn skip(&mut self, time: Duration) {
        self.counted_until = self.counted_until + time;
    }

    /// Called as the carrier finds work after being idle. One that always finds work before it
    /// sleeps must still poll and end slices, so those are put off only by a sleep.
    pub(super) fn restart(&mut self, now: Moment) {
        self.counted_until = now;
        if std::mem::take(&mut self.has_slept) {
            self.assigned_since = None;
            (self.next_poll, self.slice_end) = (now + IO_POLL_PERIOD, now + TIME_SLICE);
        }
    }
}

impl Scheduler<'_> {
    #[inline(never)]
    pub(super) fn maintain(&mut self) {
        let (carrier, now) = (self.carrier, Moment::refresh());
        let elapsed = self.pause(now);
        let ticks = u64::from(self.schedule.ticks);
        let ran = elapsed + std::mem::take(&mut self.schedule.ran_before_idling);
        let fitting = ticks * MAINTENANCE_PERIOD.as_nanos() as u64 / (ran.as_nanos() as u64).max(1);
        self.schedule.ticks = fitting.clamp(1, (2 * ticks).min(MANY as u64)) as u32;

        ReadyQueue::with(|queue| queue.age_of_events = elapsed / 2);
        self.collect_events(now);
        if now >= self.schedule.next_poll {
            if self.task_driver.is_some() {
                self.run_async_tasks(None);
                let spent = Moment::refresh().since(now);
                carrier.remote.progress.busy_nanos.add(spent.as_nanos() as u64);
                self.schedule.skip(spent);
            } else if let Some(driver) = io_driver::watching() {
                driver.poll(Some(Duration::ZERO));
            }
            self.schedule.next_poll = Moment::recent() + IO_POLL_PERIOD;
        }
        ReadyQueue::with(|queue| queue.age_of_events = Duration::ZERO);
        carrier.look_at_shared_queues();
        if now >= self.schedule.slice_end {
            self.end_slice(now);
        }
        carrier.remote.progress.ready.set(ReadyQueue::with(|queue| queue.runnable()) as u64);
        carrier.maintenance_tick.set(carrier.tick.get().wrapping_add(self.schedule.ticks));
    }

    /// Tells observers that no thread is running, counts the time since the last pause, and returns it.
    pub(super) fn pause(&mut self, now: Moment) -> Duration {
        let (carrier, remote) = (self.carrier, &self.carrier.remote);
        carrier.publish(None);
        remote.progress.is_maintenance_due.store(false, Relaxed);
        carrier.registration.stall_level.end();
        if remote.is_stuck() {
            remote.load.is_stuck.store(false, Relaxed);
        }
        if remote.load.live.get() != remote.live() {
            remote.load.live.set(remote.live());
        }
        let elapsed = now.since(std::mem::replace(&mut self.schedule.counted_until, now));
        remote.progress.busy_nanos.add(elapsed.as_nanos() as u64);
        carrier.shares.charge(carrier.source.replace(Source::Woken), elapsed);
        elapsed
    }

    /// Does what the clock and other OS threads ask for.
    #[inline]
    pub(super) fn collect_events(&mut self, now: Moment) {
        self.take_remote_wakes();
        if self.carrier.registration.requests.any() {
            self.empty_fiber_cache();
            inspect::answer_stack_requests(self.carrier, &mut self.fibers);
        }
        ReadyQueue::with(|queue| self.timers.fire(now, |slot| queue.wake_slot(slot)));
    }

    /// Gives other queues and batches their turn, and shares work with other carriers.
    #[cold]
    fn end_slice(&mut self, now: Moment) {
        let (carrier, remote) = (self.carrier, &self.carrier.remote);
        self.schedule.slice_end = now + TIME_SLICE;
        self.trim(now);
        self.sweep(now);
        let is_newly_behind = remote.with_local(|local| {
            local.threads.end_slice();
            std::mem::replace(&mut local.has_lasted, true) && remote.raise_offer(Offer::Behind)
        });
        // A burst takes a few slices to start. Turning it away would leave the carriers uneven for good.
        let since = &mut self.schedule.assigned_since;
        *since = (!remote.assigned.is_empty()).then(|| since.unwrap_or(now));
        remote.set_overloaded(since.is_some_and(|since| now.since(since) >= STUCK_AFTER));
        if is_newly_behind || remote.is_overloaded() {
            carrier.runtime.wake_idle_carrier();
        }
        if carrier.takes_shared_work() {
            carrier.steal(if remote.local_len() == 0 { Offer::Behind } else { Offer::Stuck });
        }
        if carrier.shares.end_slice(ReadyQueue::with(|queue| carrier.waiting_sources(queue))) {
            // The threads of the queue that now goes first may take much longer each.
            self.schedule.ticks = 1;
        }
    }

    /// Gives some memory back if that is due, and returns when more will be.
    pub(super) fn trim(&mut self, now: Moment) -> Moment {
        // 128 KiB is no burden, and only a burst needs more.
        self.remote_wakes.shrink_to(1 << 14);
        self.trimmer.step(self.carrier, &mut self.fibers, &mut self.timers, now)
    }
}
