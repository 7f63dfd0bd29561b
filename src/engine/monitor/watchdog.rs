//! The OS thread that notices stuck carriers. It sleeps while the runtime is idle.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use super::spares::{self, Condition};
use crate::engine::carrier::remote::{Activity, Offer, Remote};
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::diagnostics::{PinReporter, Stall};
use crate::engine::task::stall_hook;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{
    FEW, LONG_STALL, MAX_LOOK_GAP, STAND_IN_AFTER, STUCK_AFTER, WATCHDOG_PERIOD,
};
use crate::platform::Probe;

/// What is known of one carrier.
#[derive(Default)]
struct Observation {
    activity: Activity,
    /// How long that activity has lasted, not counting any time that the process was stopped.
    lasted: Duration,
    /// How many looks in a row have found it asleep in the kernel.
    times_asleep: u32,
    /// The probe that has been used for those.
    probe: Option<Probe>,
    /// When `lasted` reaches this, the thread is next considered for a report.
    next_report: Duration,
}

struct Watchdog {
    runtime: Arc<RuntimeState>,
    observations: Vec<Observation>,
    reporter: PinReporter,
}

pub(crate) fn start(runtime: &Arc<RuntimeState>) -> io::Result<()> {
    let watchdog = Watchdog {
        runtime: runtime.clone(),
        observations: Vec::new(),
        reporter: PinReporter::default(),
    };
    let thread = crate::platform::start_runtime_thread("loomlet-watchdog", move || watchdog.run())?;
    runtime.watchdog.get_or_init(|| thread.thread().clone());
    runtime.os_threads().threads.push(thread);
    Ok(())
}

impl Watchdog {
    fn run(mut self) {
        let runtime = self.runtime.clone();
        let mut last_look = Moment::now();
        while !runtime.is_closing() || runtime.os_threads().carriers > 0 {
            let now = Moment::now();
            let elapsed = now.since(std::mem::replace(&mut last_look, now)).min(MAX_LOOK_GAP);
            let remotes: Vec<_> = runtime.remotes().collect();
            self.observations.resize_with(remotes.len(), Observation::default);
            let conditions: Vec<_> =
                remotes.into_iter().map(|it| (it, self.examine(it, elapsed))).collect();
            spares::adjust(&runtime, &conditions);

            // It stays up for a while after the last thread, so that carriers rarely have to wake it.
            if self.is_busy() || self.observations.iter().any(|it| it.lasted < STUCK_AFTER) {
                std::thread::park_timeout(WATCHDOG_PERIOD);
            } else {
                self.sleep();
                last_look = Moment::now();
            }
        }
    }

    fn is_busy(&self) -> bool {
        self.runtime.remotes().any(|remote| remote.load.is_busy.load(Relaxed) || remote.is_stuck())
            || self.runtime.backlog() > 0
    }

    /// A carrier marks itself busy, fences and reads the flag; this does the reverse.
    fn sleep(&self) {
        self.runtime.watchdog_asleep.store(true, SeqCst);
        fence(SeqCst);
        if !self.is_busy() {
            std::thread::park();
        }
        self.runtime.watchdog_asleep.store(false, SeqCst);
    }

    fn examine(&mut self, remote: &Arc<Remote>, elapsed: Duration) -> Condition {
        let (seen, activity) = (&mut self.observations[remote.index], remote.progress.activity());
        let ticks = activity.tick.wrapping_sub(seen.activity.tick);
        let lasted_before = seen.lasted;
        if std::mem::replace(&mut seen.activity, activity) == activity {
            seen.lasted += elapsed;
        } else {
            (seen.lasted, seen.next_report) = (Duration::ZERO, Duration::ZERO);
        }
        if activity.running.is_some() {
            remote.progress.is_maintenance_due.store(true, Relaxed);
        } else if remote.is_stuck() {
            // It moved on just as the last look marked it, and may now be asleep.
            remote.load.is_stuck.store(false, Relaxed);
        }
        if activity.running == Some(Activity::ASYNC_TASKS) && !seen.lasted.is_zero() {
            // Unless one task has taken all this time, the carrier will now show that it is working.
            remote.notify();
        }
        // A carrier that gets through many threads is plainly working, and is not probed.
        let held = remote.held.load();
        let Some(slot) = activity.running.filter(|_| ticks as usize <= FEW || held.is_some())
        else {
            (seen.times_asleep, seen.probe) = (0, None);
            return Condition::Working;
        };
        seen.probe = seen.probe.or_else(|| *remote.probe.lock());
        let is_asleep =
            held.is_some() || seen.probe.as_mut().is_some_and(|probe| probe.is_blocked());
        let is_asleep = is_asleep && remote.progress.activity() == activity;
        seen.times_asleep = if is_asleep { seen.times_asleep.saturating_add(1) } else { 0 };
        let is_blocked = held.is_some() || seen.times_asleep >= 2;

        if is_blocked || seen.lasted >= STUCK_AFTER {
            remote.load.is_stuck.store(true, Relaxed);
        } else if !seen.lasted.is_zero() && remote.local_len() > 0 {
            remote.raise_offer(Offer::Behind);
        }
        if (is_blocked || seen.lasted > STAND_IN_AFTER) && slot != Activity::ASYNC_TASKS {
            self.runtime.stand_in_for(remote);
        }
        if lasted_before < STUCK_AFTER && seen.lasted >= STUCK_AFTER {
            remote.os_thread().into_iter().for_each(stall_hook::bypass_waiters);
        }
        if seen.lasted >= seen.next_report {
            let stall = Stall { remote, slot, lasted: seen.lasted, is_blocked: is_asleep, held };
            seen.next_report = self.reporter.consider(&self.runtime, stall);
        }
        match is_blocked {
            true => Condition::Blocked,
            false if seen.lasted >= LONG_STALL => Condition::Computing,
            false => Condition::Working,
        }
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;
    use crate::engine::carrier::local::Carrier;
    use crate::engine::tests::fixture::{MICRO, MILLI, empty_task, sample, with_carriers};

    /// Has `carrier` start a thread, and gives a function that takes the watchdog's next look at it.
    fn watch(carrier: &Carrier) -> impl FnMut() -> Condition {
        let mut watchdog = Watchdog {
            runtime: carrier.runtime.clone(),
            observations: vec![Observation::default()],
            reporter: PinReporter::default(),
        };
        carrier.publish(Some(0));
        move || watchdog.examine(&carrier.remote, MILLI)
    }

    #[test]
    fn a_long_computation_offers_its_backlog_then_is_stuck_and_then_may_get_a_spare() {
        with_carriers(1, |[carrier]| {
            sample(carrier, 32, MICRO / 2, false);
            carrier.push(empty_task());
            let (mut look, remote) = (watch(carrier), &carrier.remote);
            let mut signs = |_| {
                let is_computing = look() == Condition::Computing;
                [remote.offer() == Offer::Behind, remote.is_stuck(), is_computing]
            };
            let signs: Vec<_> = (0..100).map(&mut signs).collect();
            let first_millis = [0, 1, 2].map(|sign| signs.iter().position(|it| it[sign]));
            assert_eq!(first_millis, [Some(1), Some(10), Some(50)]);
        });
    }

    #[test]
    fn a_carrier_that_switches_threads_is_never_stuck_but_is_asked_for_maintenance() {
        with_carriers(1, |[carrier]| {
            let mut look = watch(carrier);
            for tick in 0..100 {
                carrier.tick.set(tick / 5);
                carrier.publish(Some(0));
                assert!(look() == Condition::Working && !carrier.remote.is_stuck());
                assert!(carrier.remote.progress.is_maintenance_due.swap(false, Relaxed));
            }
        });
    }

    #[test]
    fn a_carrier_that_was_marked_as_it_fell_asleep_loses_the_mark() {
        with_carriers(1, |[carrier]| {
            let mut look = watch(carrier);
            carrier.publish(None);
            carrier.remote.load.is_stuck.store(true, Relaxed);
            look();
            assert!(!carrier.remote.is_stuck());
        });
    }
}
