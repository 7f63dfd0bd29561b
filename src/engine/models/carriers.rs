//! Parking against a remote wake, and carriers going to sleep against new work.

use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::sync::mpsc;

use super::{join, let_carriers_sleep, model, os_thread, with_carriers};
use crate::engine::{SpawnOptions, WaitKind, wait_for, waker};
use crate::shim::AtomicBool;
use crate::shim::Ordering::Relaxed;

/// Waits for a flag that only the wake-up itself makes visible.
fn wait_for_flag(flag: &AtomicBool) {
    let poll = |_: &Waker| if flag.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending };
    wait_for(WaitKind::Condition.wait(), poll).unwrap();
}

#[test]
fn a_parking_os_thread_hears_a_remote_wake() {
    model(4, || {
        let flags = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
        let (raised, waker) = (flags.clone(), waker());
        let other = os_thread(move || {
            for flag in &*raised {
                flag.store(true, Relaxed);
                waker.wake_by_ref();
            }
        });
        flags.iter().for_each(wait_for_flag);
        join(other);
    });
}

#[test]
fn a_parking_virtual_thread_hears_a_remote_wake() {
    model(2, || {
        let flag = Arc::new(AtomicBool::new(false));
        with_carriers(1, |_| {
            let (flag, raised, (report, reports)) = (flag.clone(), flag.clone(), mpsc::channel());
            crate::spawn(move || {
                report.send(waker()).unwrap();
                wait_for_flag(&flag);
                report.send(waker()).unwrap();
            });
            let waker = reports.recv().unwrap();
            raised.store(true, Relaxed);
            waker.wake();
            reports.recv().unwrap();
        });
    });
}

#[test]
fn a_carrier_going_to_sleep_sees_shared_work() {
    model(3, || {
        with_carriers(1, |_| {
            let (report, reports) = mpsc::channel();
            SpawnOptions::new().detached(move |_| report.send(()).unwrap()).start();
            reports.recv().unwrap();
        });
    });
}

#[test]
fn closing_reaches_a_carrier_and_its_waiting_thread() {
    model(2, || {
        with_carriers(1, |handle| {
            let (report, reports) = mpsc::channel();
            let wait = move |_| report.send(crate::sleep(std::time::Duration::MAX)).unwrap();
            SpawnOptions::new().detached(wait).start();
            handle.0.close();
            assert!(reports.recv().unwrap().is_err());
        });
    });
}

/// The first thread blocks its carrier until the second has run, which takes the other carrier.
#[test]
fn a_searcher_that_finds_work_wakes_the_next() {
    model(1, || {
        with_carriers(2, |_| {
            let_carriers_sleep();
            let ((release, released), (report, reports)) = (mpsc::channel(), mpsc::channel());
            SpawnOptions::new()
                .detached(move |_| report.send(released.recv().unwrap()).unwrap())
                .start();
            SpawnOptions::new().detached(move |_| release.send(()).unwrap()).start();
            reports.recv().unwrap()
        });
    });
}

#[test]
fn a_carrier_going_to_sleep_sees_work_assigned_to_it() {
    model(1, || {
        with_carriers(1, |handle| {
            // The first makes the carrier busy, and the second meets it as it runs out of work.
            for _ in 0..2 {
                let (report, reports) = mpsc::channel();
                let task = SpawnOptions::new().detached(move |_| report.send(()).unwrap()).0.take();
                handle.0.remotes[0].assign(task.unwrap());
                reports.recv().unwrap();
            }
        });
    });
}
