//! Holding the carrier: running code with no switch to a neighbour.
//!
//! A wait in such code is a *held wait*. It blocks the OS thread, so the carrier first hands its
//! unstarted threads to others. A wait that only a neighbour could end panics instead of hanging.

use std::cell::Cell;

use crate::engine::observe::pin_event::HoldCause;
use crate::engine::observe::status::{Label, Status, WaitKind, Waiting};
use crate::engine::observe::violation;
use crate::engine::simulation::Simulation;
use crate::engine::task::context::Context;
use crate::engine::task::park::Wait;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{MAX_NEIGHBOUR_CHECK_GAP, STUCK_AFTER};
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::engine::wake::remote_queue::Parker;

thread_local! {
    /// Tells this OS thread's carrier that a held wait begins, with its cause, or ends.
    pub(crate) static ON_HELD_WAIT: Cell<fn(Option<HoldCause>)> = const { Cell::new(|_| ()) };
}

/// The holds that a thread is inside. They are counted, because continuations may end them in any
/// order.
pub(crate) struct Holds {
    count: Cell<u32>,
    outermost: Cell<HoldCause>,
    /// How many of its waits have blocked the OS thread. It wraps around.
    pub(super) blocking_waits: Cell<u32>,
}

impl Holds {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self {
            count: Cell::new(0),
            outermost: Cell::new(HoldCause::Requested),
            blocking_waits: Cell::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn cause(&self) -> Option<HoldCause> {
        (self.count.get() > 0).then(|| self.outermost.get())
    }
}

/// Runs `f` with no switch to a neighbour.
#[inline(always)]
pub(crate) fn hold<R>(cause: HoldCause, f: impl FnOnce() -> R) -> R {
    crate::shim::debug_assert_unlocked("call user code");
    struct Release<'a>(&'a Holds);
    impl Drop for Release<'_> {
        #[inline(always)]
        fn drop(&mut self) {
            self.0.count.update(|count| count - 1);
        }
    }
    Context::with(
        #[inline(always)]
        |Context { holds, .. }| {
            if holds.count.replace(holds.count.get() + 1) == 0 {
                holds.outermost.set(cause);
            }
            let _release = Release(holds);
            f()
        },
    )
}

/// Why the caller holds its carrier, if it is a virtual thread that does.
#[inline]
pub(crate) fn held() -> Option<HoldCause> {
    Context::if_virtual(|context| context.holds.cause())?
}

/// A count that changes with each wait of the caller inside a hold, or on a plain OS thread.
#[inline]
pub(crate) fn blocking_waits() -> u32 {
    Context::with(|context| context.holds.blocking_waits.get())
}

/// Uses up a wake-up that has come since a virtual thread last parked, and says if there was one.
#[inline]
pub(crate) fn take_wake_up() -> bool {
    let take =
        |context: &Context| ReadyQueue::with(|queue| queue.take_notification(context.key.slot()));
    Context::if_virtual(take) == Some(true)
}

/// Whether a wait by the caller would stall a carrier.
#[inline]
pub(crate) fn must_not_wait() -> bool {
    held().is_some() || is_async_task()
}

/// Whether the caller is a tokio task that a carrier runs.
#[inline]
pub(crate) fn is_async_task() -> bool {
    Context::if_any(|context| context.holds.cause()) == Some(Some(HoldCause::AsyncTask))
}

/// Panics for a wait that can never end, and fails the simulation that it is in.
#[cold]
#[track_caller]
pub(crate) fn refuse(cause: HoldCause, what: &str) -> ! {
    let message = format!(
        "{what}. No other thread can run on its carrier while it is {cause}. {}",
        cause.remedy()
    );
    violation::record(&message);
    panic!("{message}")
}

/// A wait by a tokio task that a carrier runs. It panics if it may. Otherwise it is a held wait until
/// this is dropped.
pub(super) struct TaskWait(());

impl TaskWait {
    #[cold]
    pub(super) fn begin(wait: Wait<'_>) -> Self {
        if wait.may_panic {
            refuse(HoldCause::AsyncTask, &format!("this loomlet call has to wait ({})", wait.kind));
        }
        ON_HELD_WAIT.get()(Some(HoldCause::AsyncTask));
        Self(())
    }
}

impl Drop for TaskWait {
    fn drop(&mut self) {
        ON_HELD_WAIT.get()(None);
    }
}

impl Context {
    /// Blocks the carrier's OS thread until this virtual thread is woken, or `wait` ends.
    #[cold]
    #[inline(never)]
    pub(super) fn wait_held(&self, cause: HoldCause, wait: Wait<'_>) {
        struct EndWait<'a>(&'a Status);
        impl Drop for EndWait<'_> {
            fn drop(&mut self) {
                self.0.end_wait();
                ON_HELD_WAIT.get()(None);
            }
        }
        self.holds.blocking_waits.update(|count| count.wrapping_add(1));
        let os_thread = OsThreadEntry::get(self.key.os_thread()).expect("the carrier is running");
        let (parker, mut woken) = (Parker::new(), Vec::new());
        let mut is_woken = || {
            os_thread.remote_queue.collect(&mut woken);
            ReadyQueue::with(|queue| {
                woken.drain(..).for_each(|key| _ = queue.wake(key));
                queue.take_notification(self.key.slot())
            })
        };
        if is_woken() {
            return;
        }
        let began = Moment::now();
        self.status().begin_wait(wait.waiting(began));
        let _end = EndWait(self.status());
        if let Some(simulation) = Simulation::current() {
            let sleep = |until| parker.sleep(&os_thread.remote_queue, until);
            return wait_in_simulation(&simulation, cause, wait, is_woken, sleep);
        }
        ON_HELD_WAIT.get()(Some(cause));
        // Checking for a neighbour reads every neighbour's status, so short waits do without it.
        let mut next_check = began + STUCK_AFTER;
        while !is_woken() && !wait.until.has_passed() {
            if !wait.may_panic || wait.on_thread.is_none() {
                next_check = Moment::NEVER;
            } else if next_check.has_passed() {
                // A neighbour that has only been granted the lock can pass it on.
                super::stall_hook::bypass_all_waiters(os_thread);
                self.refuse_if_for_neighbour(cause, os_thread, wait.waiting(began));
                next_check = next_neighbour_check(began, Moment::now());
            }
            for request in os_thread.requests.unanswered_by(self.task().id) {
                request.answer(self.sample(wait.on_thread), true);
            }
            parker.sleep(&os_thread.remote_queue, wait.until.min(next_check));
        }
    }

    fn refuse_if_for_neighbour(&self, cause: HoldCause, os_thread: &OsThreadEntry, wait: Waiting) {
        let statuses = os_thread.statuses.lock().clone();
        let awaited = statuses.iter().find_map(|status| {
            let it = status.identity().filter(|it| it.id != self.task().id)?;
            let is_in_awaited_scope = it.owner != 0 && it.sibling_key == wait.on_thread;
            (it.id == wait.on_thread || is_in_awaited_scope).then(|| (it.id, status.names()))
        });
        if let Some((id, names)) = awaited {
            let neighbour = Label(id, names.thread.as_deref());
            let what = match wait.kind {
                WaitKind::Lock => format!("this thread waits for a lock that {neighbour} holds"),
                _ => format!("this thread waits for {neighbour} to end"),
            };
            refuse(cause, &format!("{what}, but they share a carrier"));
        }
    }
}

/// The gaps between checks double, up to a limit.
fn next_neighbour_check(began: Moment, now: Moment) -> Moment {
    now + now.since(began).min(MAX_NEIGHBOUR_CHECK_GAP)
}

/// In a simulation no other thread can run, so only time, the simulated network and the outside can
/// end a held wait.
fn wait_in_simulation(
    simulation: &Simulation,
    cause: HoldCause,
    wait: Wait<'_>,
    mut is_woken: impl FnMut() -> bool,
    sleep: impl Fn(Moment),
) {
    loop {
        simulation.deliveries.fire(simulation.now());
        let is_real = simulation.waits_for_outside(wait.kind.is_open());
        if is_woken() || wait.until.has_passed() {
            return;
        }
        let delivery = simulation.deliveries.next();
        let next = delivery.min(wait.until);
        let can_end = (wait.is_timed && wait.until != Moment::NEVER)
            || (wait.kind.is_open() && delivery != Moment::NEVER);
        if is_real {
            simulation.follow_real_time(next, &sleep);
        } else if can_end {
            simulation.advance_to(next);
        } else if wait.may_panic {
            refuse(cause, &format!("this simulated thread waits for another ({})", wait.kind));
        } else {
            sleep(Moment::NEVER);
        }
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_long_held_wait_checks_for_a_neighbour_less_and_less_often_but_twice_a_second() {
        let next = |now: &Moment| Some(next_neighbour_check(Moment(0), *now));
        let checks = std::iter::successors(Some(Moment(0) + STUCK_AFTER), next);
        let millis: Vec<_> = checks.take(9).map(|it| it.since(Moment(0)).as_millis()).collect();
        assert_eq!(millis, [10, 20, 40, 80, 160, 320, 640, 1140, 1640]);
    }
}
