//! A carrier's loop for tests: the order of threads comes from a seed, and time is virtual.
//!
//! The clock moves only when no thread can run. It then jumps to the next timer, unless a thread
//! waits for something real, in which case it follows real time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::io_driver;
use super::run::Scheduler;
use crate::engine::carrier::time_share::Source;
use crate::engine::observe::status::{Status, WaitKind};
use crate::engine::simulation::{RealWait, Simulation, Stuck};
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::Moment;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::wake::ready_queue::ReadyQueue;

/// A thread that yields lets all others go first, but for this many switches at most.
const LONGEST_YIELD: u64 = 100_000;
/// While threads keep running, real sockets are polled once in this many switches.
const SWITCHES_PER_POLL: u64 = 64;

/// The loop's own state.
struct Run<'a> {
    simulation: &'a Simulation,
    random: fastrand::Rng,
    unstarted: Vec<Runnable>,
    waits: Waits,
    /// Since the clock last moved.
    switches: u64,
    timer_firings: u64,
}

impl Scheduler<'_> {
    /// Runs threads until the runtime has closed.
    pub(crate) fn simulate(&mut self, simulation: &Arc<Simulation>) {
        let mut random = fastrand::Rng::with_seed(simulation.seed);
        fastrand::seed(random.u64(..));
        simulation.enter(self.carrier.registration.os_thread);
        self.schedule.restart(simulation.now());
        let (unstarted, waits) = (Vec::new(), Waits::default());
        let run = &mut Run { simulation, random, unstarted, waits, switches: 0, timer_firings: 0 };
        loop {
            self.fire_timers(run);
            if simulation.is_halted() {
                self.stay_halted(run);
            } else if self.count_runnable(run) > 0 {
                self.switch(run);
            } else if !self.carrier.runtime.is_closing() || self.carrier.remote.live() > 0 {
                self.pass_time(run);
            } else {
                simulation.deliveries.cancel_all();
                simulation.timers.cancel_all();
                if self.try_to_leave() {
                    return;
                }
            }
        }
    }

    fn fire_timers(&mut self, run: &mut Run<'_>) {
        let (simulation, now) = (run.simulation, Moment::refresh());
        self.carrier.remote.progress.virtual_now.set(now.0);
        let mut fired = simulation.deliveries.fire(now) + simulation.timers.fire(now);
        ReadyQueue::with(|queue| {
            self.timers.fire(now, |slot| {
                fired += 1;
                queue.wake_slot(slot);
            });
        });
        self.collect_events(now);
        run.timer_firings += fired as u64;
        if run.timer_firings > simulation.max_timer_firings {
            simulation.halt(Stuck::TooManyTimerFirings);
        }
    }

    fn count_runnable(&mut self, run: &mut Run<'_>) -> usize {
        self.gather_unstarted(run);
        ReadyQueue::with(|queue| {
            let is_overdue = run.switches % LONGEST_YIELD == LONGEST_YIELD - 1;
            if is_overdue || queue.woken.len() + run.unstarted.len() == 0 {
                queue.woken.append(&mut queue.yielded);
            }
            queue.woken.len() + run.unstarted.len()
        })
    }

    fn gather_unstarted(&self, run: &mut Run<'_>) {
        for source in [Source::Urgent, Source::Remote, Source::Local] {
            while let Some(task) = self.carrier.take_unstarted(source) {
                run.waits.threads.insert(task.id);
                run.unstarted.push(task);
            }
        }
    }

    /// Runs one of the threads that can run, until it suspends or ends.
    fn switch(&mut self, run: &mut Run<'_>) {
        let (carrier, simulation) = (self.carrier, run.simulation);
        if run.switches >= simulation.max_switches {
            return simulation.halt(Stuck::TooManySwitches);
        }
        run.switches += 1;
        let (woken, yielded) = ReadyQueue::with(|queue| (queue.woken.len(), queue.yielded.len()));
        let choice = run.random.u64(..(woken + run.unstarted.len()) as u64) as usize;
        let slot = match choice.checked_sub(run.unstarted.len()) {
            Some(index) => ReadyQueue::with(|queue| queue.woken.swap_remove_back(index)),
            None => {
                let task = run.unstarted.swap_remove(choice);
                run.waits.threads.remove(&task.id);
                self.launch(task)
            }
        };
        let Some(slot) = slot else { return };
        carrier.sampler.on_resume(slot);
        self.resume(slot);
        carrier.pending_exits.flush();
        carrier.publish(None);

        self.gather_unstarted(run);
        run.waits.note(slot as usize, carrier.statuses.borrow().get(slot));
        if ReadyQueue::with(|queue| queue.yielded.len()) == yielded {
            simulation.note_progress();
        }
        if run.switches.is_multiple_of(SWITCHES_PER_POLL) {
            poll_without_waiting();
        }
    }

    /// Called when no thread can run.
    fn pass_time(&mut self, run: &mut Run<'_>) {
        let (simulation, before) = (run.simulation, run.simulation.now());
        // Whatever has stopped counting as outside has sent its wake-up by the time of the check below.
        let is_real = simulation.waits_for_outside(run.waits.open > 0);
        poll_without_waiting();
        let next =
            self.timers.next().min(simulation.deliveries.next()).min(simulation.timers.next());
        let is_notified = self.carrier.registration.remote_queue.is_notified();
        if is_notified || ReadyQueue::with(|queue| queue.runnable()) > 0 {
            return;
        }
        if is_real {
            simulation.follow_real_time(next, |until| self.sleep(until));
        } else if next != Moment::NEVER {
            simulation.advance_to(next);
        } else if self.carrier.remote.live() > 0 {
            simulation.halt(Stuck::Deadlock);
        } else {
            // The first thread has not come yet.
            self.sleep(Moment::NEVER);
        }
        if simulation.now() > before {
            run.switches = 0;
        }
    }

    /// Only answers requests for a dump, until the caller lets the simulation go on.
    fn stay_halted(&mut self, run: &mut Run<'_>) {
        loop {
            self.collect_events(Moment::recent());
            if !run.simulation.is_halted() {
                break;
            }
            self.sleep(Moment::NEVER);
        }
        (run.switches, run.timer_firings) = (0, 0);
    }
}

fn poll_without_waiting() {
    io_driver::watching().into_iter().for_each(|driver| driver.poll(Some(Duration::ZERO)));
}

/// Which of the suspended threads something outside the simulation could wake.
#[derive(Default)]
struct Waits {
    /// The ids of the simulation's threads.
    threads: HashSet<u64>,
    by_slot: Vec<Suspended>,
    /// How many wait for something that any thread could provide.
    open: usize,
}

#[derive(Default)]
struct Suspended {
    /// Zero if the slot has no thread.
    id: u64,
    is_open: bool,
    /// Present if it waits for a particular thread that is outside.
    _real: Option<RealWait>,
}

impl Waits {
    /// Called when the thread in `slot` has suspended or ended.
    fn note(&mut self, slot: usize, status: Option<&Status>) {
        if slot >= self.by_slot.len() {
            self.by_slot.resize_with(slot + 1, Suspended::default);
        }
        let before = std::mem::take(&mut self.by_slot[slot]);
        let id = status.and_then(Status::identity).map_or(0, |thread| thread.id);
        if id != before.id {
            self.threads.remove(&before.id);
            self.threads.insert(id);
        }
        let waiting = status.filter(|_| id != 0).and_then(Status::waiting);
        let is_real = waiting.is_some_and(|it| match it.kind {
            _ if it.on_thread == 0 || self.threads.contains(&it.on_thread) => false,
            WaitKind::Join => true,
            // Its holder may have ended, and left the guard behind.
            WaitKind::Lock => is_alive(it.on_thread),
            _ => false,
        });
        let is_open = waiting.is_some_and(|it| it.kind.is_open());
        self.open = self.open + usize::from(is_open) - usize::from(before.is_open);
        let _real = is_real.then(RealWait::begin).flatten();
        self.by_slot[slot] = Suspended { id, is_open, _real };
    }
}

fn is_alive(id: u64) -> bool {
    OsThreadEntry::all().any(|os_thread| {
        let statuses = os_thread.statuses.lock().clone();
        statuses.iter().filter_map(Status::identity).any(|thread| thread.id == id)
    })
}
