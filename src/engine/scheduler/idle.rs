//! What a carrier does with no thread to run: it searches, then sleeps, and in the end leaves.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::io_driver;
use super::run::Scheduler;
use crate::engine::carrier::remote::Offer;
use crate::engine::time::clock::Moment;
use crate::engine::tls_guard;
use crate::engine::tuning::SPARE_KEEP_ALIVE;
use crate::engine::wake::remote_queue::Parker;
use crate::shim::{fence, thread_local};

thread_local! {
    static PARKER: Parker = Parker::new();
}

/// How a spell of idling ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Work,
    Leave,
    DutyChanged,
}

impl Scheduler<'_> {
    /// Returns true when there is work, and false when the carrier should leave.
    #[inline(never)]
    pub(super) fn idle(&mut self) -> bool {
        let (carrier, remote) = (self.carrier, &self.carrier.remote);
        if let Some(stranded) = self.fibers.take_stranded() {
            carrier.push_assigned(stranded);
            return true;
        }
        carrier.shares.reset();
        remote.set_overloaded(false);
        remote.progress.ready.set(0);
        let began = Moment::refresh();
        let ran = self.pause(began);
        self.schedule.ran_before_idling += ran;
        if self.task_driver.is_some() {
            return self.idle_with_async_tasks(began);
        }
        remote.load.is_busy.store(false, Relaxed);
        let mut outcome = Outcome::DutyChanged;
        while outcome == Outcome::DutyChanged {
            outcome =
                if carrier.takes_shared_work() { self.search() } else { self.wait_off_duty(began) };
        }
        carrier.runtime.wake_watchdog();
        let now = Moment::recent();
        self.spin.add(now.since(began));
        self.schedule.restart(now);
        outcome == Outcome::Work
    }

    /// Idles on duty, as a member of the idle set.
    fn search(&mut self) -> Outcome {
        let (carrier, runtime) = (self.carrier, &self.carrier.runtime);
        let backoff = crossbeam_utils::Backoff::new();
        let mut now = Moment::recent();
        // A server never spins, which would take the CPU that its peers need.
        let spin_until =
            if io_driver::watching().is_some() { now } else { self.spin.spin_until(now) };
        runtime.idle_set.begin_search();
        let outcome = loop {
            self.collect_events(now);
            if !carrier.takes_shared_work() {
                break Outcome::DutyChanged;
            } else if carrier.has_work() || carrier.steal(Offer::Surplus) {
                break Outcome::Work;
            } else if runtime.is_closing() && self.try_to_leave() {
                break Outcome::Leave;
            } else if now < spin_until {
                backoff.snooze();
            } else {
                runtime.idle_set.begin_sleep(carrier.remote.index);
                if !carrier.has_work() && !carrier.can_steal(Offer::Surplus) {
                    self.sleep_until_needed(now, Moment::NEVER);
                }
                runtime.idle_set.end_sleep(carrier.remote.index);
            }
            now = Moment::refresh();
        };
        carrier.remote.load.is_busy.store(outcome == Outcome::Work, Relaxed);
        if runtime.idle_set.end_search() && runtime.has_work_for_idle() {
            runtime.wake_idle_carrier();
        }
        outcome
    }

    /// Idles as a spare that is not needed, and so serves only the threads that it has.
    fn wait_off_duty(&mut self, idle_since: Moment) -> Outcome {
        let carrier = self.carrier;
        let is_empty = carrier.remote.live() == 0 && !tls_guard::must_stay_alive();
        let leave_at = if is_empty { idle_since + SPARE_KEEP_ALIVE } else { Moment::NEVER };
        fence(SeqCst);
        loop {
            let now = Moment::refresh();
            self.collect_events(now);
            if carrier.takes_shared_work() {
                return Outcome::DutyChanged;
            } else if carrier.has_work() {
                carrier.remote.load.is_busy.store(true, Relaxed);
                fence(SeqCst);
                return Outcome::Work;
            } else if now >= leave_at && self.try_to_leave() {
                return Outcome::Leave;
            }
            self.sleep_until_needed(now, leave_at);
        }
    }

    /// Blocks the OS thread until there is a wake-up, an event or a timer, or `until` comes.
    fn sleep_until_needed(&mut self, now: Moment, until: Moment) {
        let next_wake_up = self.next_wake_up(now);
        self.sleep(until.min(next_wake_up));
        self.schedule.has_slept = true;
    }

    /// When a carrier that is about to sleep must wake by itself.
    pub(super) fn next_wake_up(&mut self, now: Moment) -> Moment {
        let next_trim = self.trim(now);
        if self.carrier.remote.live() == 0 {
            self.timers.clear();
        }
        self.timers.next().min(next_trim)
    }

    pub(super) fn sleep(&self, until: Moment) {
        let remote_queue = &self.carrier.registration.remote_queue;
        match io_driver::watching() {
            Some(driver) => remote_queue
                .sleep(driver.interrupter(), || until.sleep_until(|time| driver.poll(time))),
            None => PARKER.with(|parker| parker.sleep(remote_queue, until)),
        }
    }

    /// Takes this carrier out of the runtime's count, if nothing needs it.
    ///
    /// While the runtime closes, it stays until every queue is empty. Whoever pushes to one later is
    /// a carrier, which makes this check after its push, or reads the count after its push.
    pub(super) fn try_to_leave(&mut self) -> bool {
        let (runtime, remote) = (&self.carrier.runtime, &self.carrier.remote);
        if remote.live() > 0 {
            return false;
        }
        self.empty_fiber_cache();
        let mut os_threads = runtime.os_threads();
        let is_needed =
            if runtime.is_closing() { runtime.backlog() > 0 } else { remote.is_on_duty() };
        if is_needed {
            drop(os_threads);
            remote.notify();
            return false;
        }
        remote.os_thread.store(0, Relaxed);
        remote.load.is_busy.store(false, Relaxed);
        remote.set_on_duty(false);
        if tls_guard::must_stay_alive() {
            // This OS thread will never end, so nobody may join it.
            os_threads.threads.retain(|thread| thread.thread().id() != std::thread::current().id());
        }
        os_threads.carriers -= 1;
        if os_threads.carriers == 0 {
            let waiters = std::mem::take(&mut os_threads.shutdown_waiters);
            drop(os_threads);
            runtime.watchdog.get().into_iter().for_each(std::thread::Thread::unpark);
            waiters.into_iter().for_each(std::task::Waker::wake);
        }
        true
    }
}
