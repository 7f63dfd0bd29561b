//! A carrier's loop: choose a thread, run it until it suspends, and now and then do the chores.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::runtime_state;
use crate::engine::fiber::table::Fibers;
use crate::engine::fiber::trim::Trimmer;
use crate::engine::observe::status::{Status, WaitKind};
use crate::engine::scheduler::io_driver;
use crate::engine::scheduler::steal::Thief;
use crate::engine::task::context::{Resume, Suspend};
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::Moment;
use crate::engine::time::timer_queue::TimerQueue;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::ready_queue::ReadyQueue;

/// Chores are done about this often. The number of turns between them adapts to match.
const CHORES_PERIOD: Duration = Duration::from_micros(20);
const MAX_TURNS_BETWEEN_CHORES: u32 = 256;
/// Polling sockets is a system call, so a busy carrier does it no more often than this.
const POLL_PERIOD: Duration = Duration::from_micros(100);
/// A carrier that has been busy for this long has no time to spare, and starts its oldest
/// unstarted thread, which newer ones would otherwise starve.
const LONG_BUSY: Duration = Duration::from_millis(1);
/// How often a busy carrier lets its [`Trimmer`] take a step.
const TRIM_PERIOD: Duration = Duration::from_millis(1);

/// Stacks shown for a dump before the carrier's threads get a turn again.
const INSPECTION_BATCH: usize = 128;

pub(crate) struct Scheduler<'a> {
    pub(crate) carrier: &'a Carrier,
    pub(crate) fibers: Fibers,
    pub(crate) timers: TimerQueue,
    pub(crate) thief: Thief,
    /// Grows while work keeps arriving soon enough to spin for.
    pub(crate) spin_credit: u32,
    /// The turn by which all that was queued before the first yielder has had time to run.
    yielders_turn: u32,
    turns_between_chores: u32,
    mail: Vec<WakeKey>,
    last_chores: Moment,
    next_poll: Moment,
    next_review: Moment,
    trimmer: Trimmer,
    next_trim: Moment,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn new(carrier: &'a Carrier, fibers: Fibers) -> Self {
        let now = Moment::refresh();
        Self {
            carrier,
            fibers,
            timers: TimerQueue::default(),
            thief: Thief::new(),
            spin_credit: 0,
            yielders_turn: 0,
            turns_between_chores: 1,
            mail: Vec::new(),
            last_chores: now,
            next_poll: now,
            next_review: now,
            trimmer: Trimmer::new(),
            next_trim: now,
        }
    }

    /// Runs threads until the carrier should leave.
    pub(crate) fn run(&mut self) {
        let carrier = self.carrier;
        if !self.idle() {
            return;
        }
        loop {
            let next = if !carrier.begin_turn() {
                self.do_chores().and_then(|oldest| self.launch(oldest))
            } else if !carrier.is_unstarted_turn()
                && let Some(slot) = self.next_in_line()
            {
                Some(slot)
            } else if let Some(task) = self.unstarted_unless_mail() {
                self.launch(task)
            } else if let Some(slot) = self.next_started() {
                Some(slot)
            } else if carrier.pending_exits.flush() || self.idle() {
                None
            } else {
                return;
            };
            if let Some(slot) = next {
                self.resume(slot);
            }
        }
    }

    /// Gives a thread a fiber, and returns the slot to resume. `None` means that it must wait.
    #[inline]
    pub(crate) fn launch(&mut self, task: Runnable) -> Option<u32> {
        if task.stack_size().is_some() {
            // It needs a fiber of its own, and theirs may be the last stacks to be had.
            self.dismiss_standby();
        }
        let Some(slot) = self.carrier.fiber_cache.pop() else { return self.fibers.launch(task) };
        self.carrier.fiber_cache.hand(task);
        Some(slot)
    }

    /// Ends the fibers that stand by, so that each one left has a thread.
    pub(crate) fn dismiss_standby(&mut self) {
        self.fibers.dismiss_cached(self.carrier);
    }

    #[inline(never)]
    fn unstarted_unless_mail(&mut self) -> Option<Runnable> {
        if !self.carrier.is_unstarted_turn() && self.read_mail() {
            return None;
        }
        self.carrier.next_unstarted()
    }

    /// The next started thread, if it can be told without looking at other OS threads' queues.
    #[inline(always)]
    fn next_in_line(&self) -> Option<u32> {
        ReadyQueue::with(
            #[inline(always)]
            |queue| match queue.ready.pop_front() {
                None if self.carrier.deque.is_empty() => queue.released.pop_front(),
                woken => woken,
            },
        )
    }

    #[inline]
    fn next_started(&self) -> Option<u32> {
        ReadyQueue::with(|queue| queue.ready.pop_front().or_else(|| queue.pop_yielder()))
    }

    #[inline(always)]
    pub(crate) fn resume(&mut self, slot: u32) {
        let statuses = &self.carrier.statuses;
        self.carrier.pending_exits.flush_before(|| {
            statuses.borrow().get(slot).and_then(Status::identity).map_or(0, |it| it.sibling_key)
        });
        if self.fibers.is_crowded() {
            self.prefetch_next();
        }
        self.carrier.publish(Some(slot));
        let Some(suspend) = self.fibers.resume(slot, Resume::Run) else { return self.retire(slot) };
        if self.carrier.newcomer.get().is_some() {
            self.note_first_wait(slot);
        }
        if suspend == Suspend::YIELD {
            if ReadyQueue::with(|queue| {
                queue.yielded.push_back(slot);
                queue.yielded.len() == 1
            }) {
                self.begin_yield_round();
            }
        } else if suspend == Suspend::STAND_BY {
            self.timers.set(slot, Moment::NEVER);
            if self.fibers.has_starved() {
                self.dismiss_standby();
            }
        } else {
            self.timers.set(slot, suspend.0);
            ReadyQueue::with(|queue| queue.park(slot));
        }
    }

    #[inline(never)]
    fn prefetch_next(&self) {
        if let Some(next) =
            ReadyQueue::with(|queue| queue.ready.front().or(queue.released.front()).copied())
        {
            self.fibers.prefetch(next);
        }
    }

    #[inline(never)]
    fn note_first_wait(&mut self, slot: u32) {
        let carrier = self.carrier;
        let kind = || {
            let waiting = carrier.statuses.borrow().get(slot).and_then(|status| status.waiting());
            waiting.map(|waiting| waiting.kind)
        };
        self.thief.note_wait(|| kind().is_some_and(WaitKind::is_external));
        if let Some(sibling_key) = carrier.newcomer.take() {
            carrier.families.note_wait(sibling_key, kind);
        }
    }

    #[inline(never)]
    fn begin_yield_round(&mut self) {
        let carrier = self.carrier;
        let shared = carrier.pool.queue(carrier.remote.lane()).injector.len();
        let ahead = ReadyQueue::with(|queue| queue.runnable()) + carrier.remote.backlog() + shared;
        // A stack that comes free may spend a turn without running anything, hence twice.
        self.yielders_turn = carrier.turn.get().wrapping_add(2 * ahead.min(1 << 29) as u32 + 16);
    }

    #[inline(never)]
    fn retire(&mut self, slot: u32) {
        self.timers.set(slot, Moment::NEVER);
        if let Some(starved) = self.fibers.retire(slot) {
            self.carrier.remote.dealt.push(starved);
        }
    }

    /// Wakes the threads that other OS threads have written to, and says whether any is ready.
    #[inline]
    pub(crate) fn read_mail(&mut self) -> bool {
        let remote_queue = &self.carrier.registration.remote_queue;
        remote_queue.is_notified() && {
            remote_queue.collect(&mut self.mail);
            ReadyQueue::with(|queue| {
                self.mail.drain(..).for_each(|key| _ = queue.wake(key));
                !queue.ready.is_empty()
            })
        }
    }

    /// Does what the clock and other OS threads ask for.
    #[inline]
    pub(crate) fn collect_events(&mut self, now: Moment) {
        self.read_mail();
        if self.carrier.registration.requests.any() {
            self.show_stacks();
        }
        ReadyQueue::with(|queue| self.timers.fire(now, |slot| queue.wake_slot(slot)));
    }

    /// Answers requests for a dump, a batch of threads at a time.
    #[cold]
    fn show_stacks(&mut self) {
        self.dismiss_standby();
        let registration = &self.carrier.registration;
        for request in registration.requests.take() {
            let from = request.0.lock().next_slot;
            let mut next = self.fibers.next_occupied(from);
            for _ in 0..INSPECTION_BATCH {
                let Some(slot) = next else { break };
                self.fibers.resume(slot, Resume::Inspect);
                let identity = self.carrier.statuses.borrow().get(slot).and_then(Status::identity);
                request.answer(
                    identity.map_or(0, |it| it.id),
                    ReadyQueue::with(|queue| queue.is_parked(slot)),
                );
                next = self.fibers.next_occupied(slot + 1);
            }
            match next {
                None => request.0.lock().is_complete = true,
                Some(slot) => {
                    request.0.lock().next_slot = slot;
                    registration.requests.add(request);
                    registration.remote_queue.notify();
                }
            }
        }
    }

    /// Returns the oldest unstarted thread, if it is time to start that.
    #[inline(never)]
    fn do_chores(&mut self) -> Option<Runnable> {
        let (carrier, now) = (self.carrier, Moment::refresh());
        carrier.remote.progress.poked.store(false, Relaxed);
        carrier.publish(None);
        let elapsed = self.stop_clock(now);
        self.turns_between_chores = if elapsed < CHORES_PERIOD {
            (self.turns_between_chores * 2).min(MAX_TURNS_BETWEEN_CHORES)
        } else {
            let fitting = u128::from(self.turns_between_chores) * CHORES_PERIOD.as_nanos()
                / elapsed.as_nanos();
            (fitting as u32).max(1)
        };
        carrier.chores_turn.set(carrier.turn.get().wrapping_add(self.turns_between_chores));

        let shared = &carrier.pool.queue(carrier.remote.lane()).injector;
        carrier.was_sent_work.set(
            !carrier.remote.dealt.is_empty() || !shared.is_empty() || carrier.pool.is_closing(),
        );
        if now >= self.next_trim {
            self.trim(now);
        }
        self.collect_events(now);
        if now >= self.next_poll {
            self.next_poll = now + POLL_PERIOD;
            if let Some(driver) = io_driver::watching() {
                driver.poll(Some(Duration::ZERO));
            }
        }
        if carrier.turn.get().wrapping_sub(self.yielders_turn).cast_signed() >= 0 {
            ReadyQueue::with(|queue| {
                queue.promote_yielders(self.turns_between_chores.div_ceil(4) as usize)
            });
        }
        carrier.remote.progress.ready.set(ReadyQueue::with(|queue| queue.runnable()) as u64);
        if now < self.next_review {
            return None;
        }
        self.next_review = now + LONG_BUSY;
        if carrier.remote.load.lately_idle.load(Relaxed) {
            carrier.remote.load.lately_idle.store(false, Relaxed);
        }
        carrier.place(runtime_state::retry(|| carrier.remote.stealer.steal())?)
    }

    /// Counts the time since the last chores as busy, and returns it.
    pub(crate) fn stop_clock(&mut self, now: Moment) -> Duration {
        let elapsed = now.since(std::mem::replace(&mut self.last_chores, now));
        self.carrier.remote.progress.busy_nanos.add(elapsed.as_nanos() as u64);
        elapsed
    }

    /// Begins a busy spell.
    pub(crate) fn start_clock(&mut self, now: Moment) {
        (self.last_chores, self.next_poll, self.next_review) =
            (now, now + POLL_PERIOD, now + LONG_BUSY);
    }

    /// Gives some memory back if that is due, and returns when more will be.
    pub(crate) fn trim(&mut self, now: Moment) -> Moment {
        self.next_trim = now + TRIM_PERIOD;
        self.trimmer.step(self.carrier, &mut self.fibers, &mut self.timers, now)
    }
}
