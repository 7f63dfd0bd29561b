//! An idle carrier against one that has threads to spare.

use loom::sync::mpsc;

use super::{Note, let_carriers_sleep, model, with_carriers};
use crate::engine::{SpawnOptions, Unstarted};

/// Starts a thread that makes a child, and then blocks its carrier until the child has run.
fn block_on_a_child(start: impl FnOnce(Unstarted)) {
    let (report, reports) = mpsc::channel();
    let parent = move |_| {
        let ((release, released), note) = (mpsc::channel(), Note::default());
        note.bump();
        SpawnOptions::new().detached(move |_| release.send(note.bump()).unwrap()).start();
        report.send(released.recv().unwrap()).unwrap();
    };
    start(SpawnOptions::new().detached(parent));
    assert_eq!(reports.recv().unwrap(), 2);
}

#[test]
fn a_carrier_going_to_sleep_sees_an_offer() {
    model(1, || {
        with_carriers(2, |handle| {
            let_carriers_sleep();
            block_on_a_child(|mut parent| {
                handle.0.remotes[0].assign(parent.0.take().unwrap());
                handle.0.remotes[1].notify();
            });
        });
    });
}

#[test]
fn an_offer_wakes_a_sleeping_carrier() {
    model(1, || {
        with_carriers(2, |_| {
            let_carriers_sleep();
            block_on_a_child(Unstarted::start);
        });
    });
}

#[test]
fn a_thread_that_its_owner_and_a_thief_race_for_runs_once() {
    model(1, || {
        with_carriers(2, |_| {
            let_carriers_sleep();
            let (report, reports) = mpsc::channel();
            let parent = move |_| {
                let note = Note::default();
                note.bump();
                SpawnOptions::new().detached(move |_| report.send(note.bump()).unwrap()).start();
            };
            SpawnOptions::new().detached(parent).start();
            assert_eq!(reports.recv().unwrap(), 2);
        });
    });
}
