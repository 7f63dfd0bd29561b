//! A carrier's loop for tests: the order of threads comes from a seed, and time is virtual.

use std::task::{Poll, Waker};
use std::time::Duration;

use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::carrier::time_share::Source;
use crate::engine::scheduler::io_driver;
use crate::engine::scheduler::run::Scheduler;
use crate::engine::task::context::Suspend;
use crate::engine::time::clock::{self, Moment};
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::shim::SpinLock;

/// Where the virtual clock starts. To park until an earlier moment would mean something else.
const EPOCH: Moment = Suspend::EARLIEST_PARK;
/// Threads that keep each other busy for this many turns cannot hold back yielders or the clock.
const LONGEST_INSTANT: u32 = 100_000;
/// How long to wait, in real time, for a socket that is all that is left to wait for.
const SOCKET_PATIENCE: Duration = Duration::from_secs(1);

/// Tells the caller of a simulation that every thread waits and no timer is left.
#[derive(Default)]
pub(crate) struct DeadlockSignal(SpinLock<(bool, Option<Waker>)>);

impl DeadlockSignal {
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        let (is_reached, waiter) = &mut *self.0.lock();
        *waiter = Some(waker.clone());
        if *is_reached { Poll::Ready(()) } else { Poll::Pending }
    }

    fn reach(&self) {
        let (_, waiter) = std::mem::replace(&mut *self.0.lock(), (true, None));
        waiter.into_iter().for_each(Waker::wake);
    }
}

impl Scheduler<'_> {
    /// Runs threads until the runtime has closed.
    pub(crate) fn simulate(&mut self, seed: u64, deadlock: &DeadlockSignal) {
        let carrier = self.carrier;
        let mut random = fastrand::Rng::with_seed(seed);
        fastrand::seed(random.u64(..));
        clock::set_virtual(EPOCH);
        self.schedule.restart(EPOCH);
        let (mut unstarted, mut turns) = (Vec::new(), 0);
        loop {
            carrier.remote.progress.virtual_now.set(Moment::refresh().0);
            self.collect_events(Moment::recent());
            for source in [Source::Urgent, Source::Remote, Source::Local] {
                unstarted.extend(std::iter::from_fn(|| carrier.take_unstarted(source)));
            }
            let choices = ReadyQueue::with(|queue| {
                if queue.woken.len() + unstarted.len() == 0 || turns == LONGEST_INSTANT {
                    queue.woken.append(&mut queue.yielded);
                }
                queue.woken.len() + unstarted.len()
            });
            if choices == 0 || turns == LONGEST_INSTANT {
                turns = 0;
                if !self.let_time_pass()
                    && choices == 0
                    && !self.stand_still(&carrier.runtime, deadlock)
                {
                    return;
                }
                continue;
            }
            turns += 1;
            let choice = random.u64(..choices as u64) as usize;
            let slot = match choice.checked_sub(unstarted.len()) {
                Some(index) => ReadyQueue::with(|queue| queue.woken.swap_remove_back(index)),
                None => self.launch(unstarted.swap_remove(choice)),
            };
            if let Some(slot) = slot {
                carrier.sampler.on_resume(slot);
                self.resume(slot);
                carrier.pending_exits.flush();
                carrier.publish(None);
            }
        }
    }

    /// Delivers the next event, if any can come.
    fn let_time_pass(&mut self) -> bool {
        if self.carrier.registration.remote_queue.is_notified() {
            return true;
        }
        let next = self.timers.next();
        let ready = || ReadyQueue::with(|queue| queue.woken.len());
        let before = ready();
        if let Some(driver) = io_driver::watching() {
            driver.poll(Some(if next == Moment::NEVER && before == 0 {
                SOCKET_PATIENCE
            } else {
                Duration::ZERO
            }));
        }
        if ready() == before && next != Moment::NEVER {
            clock::set_virtual(next);
        }
        ready() > before || next != Moment::NEVER
    }

    /// Waits for the outside world, which may send the first thread or ask for a dump. Returns false
    /// when the carrier should leave.
    fn stand_still(&mut self, pool: &RuntimeState, deadlock: &DeadlockSignal) -> bool {
        self.empty_fiber_cache();
        if pool.is_closing() && self.try_to_leave() {
            return false;
        }
        if ReadyQueue::with(|queue| queue.live() > 0)
            && !self.carrier.registration.remote_queue.is_notified()
        {
            deadlock.reach();
        }
        self.sleep(Moment::NEVER);
        true
    }
}
