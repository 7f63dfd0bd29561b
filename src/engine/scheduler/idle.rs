//! What a carrier does with no thread to run: search, then rest, and in the end leave.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::engine::carrier::idle_set::{IdleSet, Rest};
use crate::engine::carrier::placement;
use crate::engine::scheduler::io_driver;
use crate::engine::scheduler::run::Scheduler;
use crate::engine::scheduler::steal;
use crate::engine::time::clock::Moment;
use crate::engine::tls_guard;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::engine::wake::remote_queue::Parker;
use crate::shim::{fence, spin_micros, thread_local};

/// About what it costs to sleep and be woken. A carrier spins for this long only while work keeps
/// arriving that soon, so a lightly loaded runtime does not spin at all.
const SPIN: Duration = spin_micros(40);
/// How many short waits for work make up for one long one.
const SPIN_PRICE: u32 = 8;
/// After sleeping this long, a thief forgets what it had learnt.
const LONG_SLEEP: Duration = Duration::from_millis(1);
/// A spare that is off duty, with no threads, leaves once it has been idle for this long.
const SPARE_KEEP_ALIVE: Duration = Duration::from_secs(30);

thread_local! {
    static PARKER: Parker = Parker::new();
}

impl Scheduler<'_> {
    /// Returns true when there is work, and false when the carrier should leave.
    #[inline(never)]
    pub(crate) fn idle(&mut self) -> bool {
        let (pool, remote) = (&self.carrier.pool, &self.carrier.remote);
        self.dismiss_standby();
        if let Some(stranded) = self.fibers.take_stranded() {
            remote.dealt.push(stranded);
            return true;
        }
        let began = Moment::refresh();
        self.carrier.publish(None);
        remote.load.is_busy.store(false, Relaxed);
        remote.progress.ready.set(0);
        self.stop_clock(began);
        self.thief.out_of_work(began);
        if !remote.load.lately_idle.load(Relaxed) {
            remote.load.lately_idle.store(true, Relaxed);
        }
        let stays = loop {
            let outcome = if remote.is_on_duty() || pool.is_closing() {
                self.search()
            } else {
                self.stand_by(began)
            };
            if let Some(stays) = outcome {
                break stays;
            }
        };
        pool.rouse_watchdog();
        let now = Moment::recent();
        self.spin_credit = match now.since(began) < 2 * SPIN {
            true => (self.spin_credit + 1).min(2 * SPIN_PRICE),
            false => self.spin_credit.saturating_sub(SPIN_PRICE),
        };
        self.start_clock(now);
        stays
    }

    /// Idles on duty. `None` means that the duty has changed.
    fn search(&mut self) -> Option<bool> {
        let (carrier, pool) = (self.carrier, &self.carrier.pool);
        let lane = carrier.remote.lane();
        let queue = pool.queue(lane);
        let backoff = crossbeam_utils::Backoff::new();
        let mut now = Moment::recent();
        // A server that spins on its sockets takes the CPU that its peers need.
        let is_serving = || placement::is_crowded() && io_driver::watching().is_some();
        let spins = self.spin_credit > SPIN_PRICE && !is_serving();
        let spin_until = if spins { now + SPIN } else { now };
        queue.idle_set.begin_search();
        let outcome = loop {
            self.collect_events(now);
            let closing = pool.is_closing();
            if !carrier.remote.serves(lane) && !closing {
                break None;
            }
            if self.has_own_work() || !queue.injector.is_empty() || self.thief.prowl(carrier, now) {
                break Some(true);
            }
            if closing && let Some(task) = pool.take_from_any_lane() {
                carrier.remote.dealt.push(task);
            } else if closing && self.try_to_leave() {
                break Some(false);
            } else if now < spin_until
                || self.thief.next_look().is_some_and(|look| look.since(now) < SPIN / 4)
            {
                match io_driver::watching() {
                    Some(driver) => driver.poll(Some(Duration::ZERO)),
                    None => backoff.snooze(),
                }
            } else {
                self.rest(&queue.idle_set, now, || !queue.injector.is_empty());
            }
            now = Moment::refresh();
        };
        carrier.remote.load.is_busy.store(outcome == Some(true), Relaxed);
        if queue.idle_set.end_search() {
            if !queue.injector.is_empty() {
                pool.notify(queue.idle_set.call_for_shared());
            } else if !carrier.deque.is_empty()
                || steal::victims(carrier).any(|other| !other.stealer.is_empty())
            {
                pool.notify(queue.idle_set.call_for_local());
            }
        }
        outcome
    }

    /// Naps until the thief's next look, or sleeps if there is nothing to look at.
    fn rest(&mut self, idle_set: &IdleSet, now: Moment, has_shared_work: impl Fn() -> bool) {
        let (carrier, look) = (self.carrier, self.thief.next_look());
        idle_set
            .lie_down(carrier.remote.index, if look.is_some() { Rest::Nap } else { Rest::Sleep });
        let missed_backlog =
            look.is_none() && steal::victims(carrier).any(|other| other.backlog() > 0);
        if !has_shared_work() && !self.has_own_work() && !missed_backlog {
            self.block(now, look.unwrap_or(Moment::NEVER));
        }
        idle_set.get_up(carrier.remote.index);
        if look.is_none() {
            let woke = Moment::now();
            self.thief.wake(woke, woke.since(now) >= LONG_SLEEP);
        }
    }

    /// Idles off duty. `None` means that the duty has changed.
    fn stand_by(&mut self, idle_since: Moment) -> Option<bool> {
        let carrier = self.carrier;
        let is_empty = ReadyQueue::with(|queue| queue.live() == 0) && !tls_guard::is_barred();
        let leave_at = if is_empty { idle_since + SPARE_KEEP_ALIVE } else { Moment::NEVER };
        loop {
            let now = Moment::refresh();
            self.collect_events(now);
            if carrier.remote.is_on_duty() || carrier.pool.is_closing() {
                return None;
            } else if self.has_own_work() {
                carrier.remote.load.is_busy.store(true, Relaxed);
                fence(SeqCst);
                return Some(true);
            } else if now >= leave_at && self.try_to_leave() {
                return Some(false);
            }
            self.block(now, leave_at);
        }
    }

    fn has_own_work(&self) -> bool {
        ReadyQueue::with(|queue| !queue.ready.is_empty()) || !self.carrier.remote.dealt.is_empty()
    }

    /// Blocks the OS thread until there is mail, an event or a timer, or `until` comes.
    fn block(&mut self, now: Moment, until: Moment) {
        let next_trim = self.trim(now);
        if until == Moment::NEVER && ReadyQueue::with(|queue| queue.live() == 0) {
            self.timers.clear();
        }
        let timer =
            if until == Moment::NEVER { self.timers.next() } else { self.timers.earliest() };
        self.sleep(until.min(timer).min(next_trim));
    }

    pub(crate) fn sleep(&self, until: Moment) {
        let remote_queue = &self.carrier.registration.remote_queue;
        match io_driver::watching() {
            Some(driver) => {
                remote_queue.sleep(driver.interrupter(), || driver.poll(until.remaining()))
            }
            None => PARKER.with(|parker| parker.sleep(remote_queue, until)),
        }
    }

    /// Strikes this carrier off the os_threads, if nothing needs it.
    ///
    /// While closing, it stays until every queue is empty. Whoever pushes to one later is a carrier,
    /// which makes this check after its push, or looks at the os_threads after its push.
    pub(crate) fn try_to_leave(&self) -> bool {
        let (pool, remote) = (&self.carrier.pool, &self.carrier.remote);
        if ReadyQueue::with(|queue| queue.live() > 0) {
            return false;
        }
        let mut os_threads = pool.os_threads();
        let is_needed = if pool.is_closing() { pool.backlog() > 0 } else { remote.is_on_duty() };
        if is_needed {
            drop(os_threads);
            remote.notify();
            return false;
        }
        remote.load.lately_idle.store(false, Relaxed);
        remote.os_thread.store(0, Relaxed);
        if tls_guard::is_barred() {
            // This OS thread will never end, so nobody may join it.
            os_threads.threads.retain(|thread| thread.thread().id() != std::thread::current().id());
        }
        os_threads.carriers -= 1;
        if os_threads.carriers == 0 {
            pool.watchdog.get().into_iter().for_each(std::thread::Thread::unpark);
            os_threads.shutdown_waiters.drain(..).for_each(std::task::Waker::wake);
        }
        true
    }
}
