//! Running async tasks on a carrier, between its threads.
//!
//! Tasks run on the carrier's own stack, never below a virtual thread. So while a thread is stuck,
//! another OS thread can run them. A carrier with tasks sleeps inside their driver, and goes on
//! running tasks there until one of its threads is ready.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;

use super::run::Scheduler;
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::{Activity, Offer};
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::context::Context;
use crate::engine::task::hold::hold;
use crate::engine::time::clock::Moment;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::shim::fence;

impl Scheduler<'_> {
    /// Runs a round of tasks, or with `until`, runs and waits for them until then or until there is
    /// other work.
    pub(super) fn run_async_tasks(&mut self, until: Option<Moment>) {
        let (carrier, Some(driver)) = (self.carrier, &mut self.task_driver) else { return };
        let remote_queue = &carrier.registration.remote_queue;
        let mut has_begun = false;
        let mut is_done = |waker: &std::task::Waker| {
            // Whatever wakes this is work for the scheduler.
            if std::mem::replace(&mut has_begun, true) {
                return Poll::Ready(());
            }
            if until.is_some() && !carrier.has_work() && remote_queue.set_alarm(waker.clone()) {
                ReadyQueue::with(|queue| queue.on_work = Some(waker.clone()));
            } else {
                waker.wake_by_ref();
            }
            Poll::Pending
        };
        // A task may block, and the owner of a finished scope must not wait for that.
        carrier.pending_exits.flush();
        begin_tasks(carrier);
        hold(HoldCause::AsyncTask, || driver.run(until.unwrap_or(Moment::NEVER), &mut is_done));
        Context::leave();
        carrier.publish(None);
        if until.is_some() {
            remote_queue.clear_alarm();
            ReadyQueue::with(|queue| queue.on_work = None);
        }
    }

    /// Idles as a carrier with tasks. It counts as busy except while its driver sleeps.
    pub(super) fn idle_with_async_tasks(&mut self, mut now: Moment) -> bool {
        let (carrier, runtime) = (self.carrier, &self.carrier.runtime);
        if !carrier.remote.load.is_busy.load(Relaxed) {
            mark_busy(carrier);
        }
        loop {
            self.collect_events(now);
            if carrier.has_work() || carrier.steal(Offer::Surplus) {
                // It may have been woken for work that it is not going to start now.
                if carrier.was_chosen.take() && runtime.has_work_for_idle() {
                    runtime.wake_idle_carrier();
                }
                self.schedule.restart(now);
                return true;
            } else if runtime.is_closing() && self.try_to_leave() {
                return false;
            }
            let until = self.next_wake_up(now);
            self.run_async_tasks(Some(until));
            self.schedule.skip(carrier.slept.take());
            self.schedule.has_slept = true;
            now = Moment::refresh();
            self.pause(now);
        }
    }
}

fn mark_busy(carrier: &Carrier) {
    carrier.remote.load.is_busy.store(true, Relaxed);
    fence(SeqCst);
    carrier.runtime.wake_watchdog();
}

fn begin_tasks(carrier: &Carrier) {
    carrier.tick.update(|tick| tick.wrapping_add(1));
    carrier.maintenance_tick.update(|tick| tick.wrapping_add(1));
    carrier.publish(Some(Activity::ASYNC_TASKS));
}

/// Called by a driver that is about to sleep. On a carrier, it joins the idle set.
#[cfg_attr(not(feature = "tokio"), expect(dead_code))]
pub(crate) fn before_sleep() {
    Carrier::with(|carrier| {
        let Some(carrier) = carrier else { return };
        carrier.publish(None);
        carrier.remote.load.is_busy.store(false, Relaxed);
        carrier.runtime.idle_set.join_asleep(carrier.remote.index);
        Moment::refresh();
        if carrier.has_work() || carrier.can_steal(Offer::Surplus) {
            ReadyQueue::with(ReadyQueue::note_work);
        }
    });
}

/// Called by a driver after [`before_sleep`], and before it runs any task.
#[cfg_attr(not(feature = "tokio"), expect(dead_code))]
pub(crate) fn after_sleep() {
    Carrier::with(|carrier| {
        let Some(carrier) = carrier else { return };
        let fell_asleep = Moment::recent();
        carrier.slept.update(|slept| slept + Moment::refresh().since(fell_asleep));
        mark_busy(carrier);
        if carrier.runtime.idle_set.leave_asleep(carrier.remote.index) {
            carrier.was_chosen.set(true);
            ReadyQueue::with(ReadyQueue::note_work);
        }
        begin_tasks(carrier);
    });
}
