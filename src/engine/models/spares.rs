//! A spare that goes off duty or leaves, against a thread that was meant for it.

use loom::sync::mpsc;

use super::{act_as_watchdog, advance_clock, let_carriers_sleep, model, with_carriers};
use crate::engine::SpawnOptions;
use crate::engine::tuning::SPARE_KEEP_ALIVE;

#[test]
fn a_spare_that_goes_off_duty_passes_on_its_wake_up() {
    // Either may be the one that is woken first.
    fn with_spare<const INDEX: usize>() {
        with_carriers(2, |handle| {
            let_carriers_sleep();
            let (report, reports) = mpsc::channel();
            SpawnOptions::new().detached(move |_| report.send(()).unwrap()).start();
            handle.0.remotes[INDEX].set_on_duty(false);
            reports.recv().unwrap();
        });
    }
    model(1, with_spare::<0>);
    model(1, with_spare::<1>);
}

#[test]
fn a_thread_that_is_assigned_to_a_spare_as_it_leaves_is_started() {
    model(1, || {
        with_carriers(2, |handle| {
            let spare = &handle.0.remotes[1];
            spare.set_on_duty(false);
            let_carriers_sleep();
            let (report, reports) = mpsc::channel();
            let task = SpawnOptions::new().detached(move |_| report.send(()).unwrap()).0.take();
            advance_clock(SPARE_KEEP_ALIVE);
            spare.assign(task.unwrap());
            act_as_watchdog(&handle.0);
            reports.recv().unwrap();
        });
    });
}

#[test]
fn an_unused_spare_leaves_after_its_keep_alive_and_no_sooner() {
    model(1, || {
        with_carriers(2, |handle| {
            handle.0.remotes[1].set_on_duty(false);
            let_carriers_sleep();
            assert_eq!(handle.0.os_threads().carriers, 2);
            advance_clock(SPARE_KEEP_ALIVE);
            let_carriers_sleep();
            assert_eq!(handle.0.os_threads().carriers, 1);
        });
    });
}
