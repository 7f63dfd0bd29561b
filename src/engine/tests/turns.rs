//! When a thread that never has to wait lets its neighbours run.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::fixture::{MICRO, advance, run, with_carriers};
use crate::engine::tuning::FEW;
use crate::lowlevel::checkpoint;
use crate::sync::CountDownLatch;
use crate::thread::hold_carrier;
use crate::{Error, scope, spawn, yield_now};

/// The call at which a thread that computes for `gap` between calls first lets `count` neighbours
/// run, once it has had `release` let them go.
fn call_that_yields(gap: Duration, count: usize, release: fn(&CountDownLatch)) -> u32 {
    let (report, reports) = std::sync::mpsc::channel();
    let main = move |_: &_| {
        let (latch, calls, has_run) =
            (CountDownLatch::new(1), AtomicU32::new(0), AtomicBool::new(false));
        scope(|s| -> Result<(), Error> {
            for _ in 0..count {
                s.fork(|| Ok(latch.wait().map(|()| has_run.store(true, Relaxed))?));
            }
            yield_now()?;
            release(&latch);
            while !has_run.load(Relaxed) && calls.fetch_add(1, Relaxed) < 1000 {
                advance(gap);
                checkpoint()?;
            }
            Ok(())
        })
        .unwrap();
        calls.into_inner()
    };
    with_carriers(1, move |[carrier]| report.send(run(carrier, main)).unwrap());
    reports.recv().unwrap()
}

fn from_another_os_thread(latch: &CountDownLatch) {
    std::thread::scope(|s| _ = s.spawn(|| latch.count_down()));
}

#[test]
fn a_thread_yields_after_128_quick_calls() {
    assert_eq!(call_that_yields(MICRO, 1, CountDownLatch::count_down), 128);
}

#[test]
fn a_long_turn_ends_sooner_if_a_few_neighbours_have_been_woken() {
    for release in [CountDownLatch::count_down, from_another_os_thread] {
        assert_eq!(call_that_yields(10 * MICRO, 2, release), 32);
        assert_eq!(call_that_yields(500 * MICRO, 2, release), 8);
    }
}

#[test]
fn many_woken_threads_do_not_take_turns() {
    assert_eq!(call_that_yields(10 * MICRO, FEW, CountDownLatch::count_down), 128);
}

#[test]
fn a_yield_that_falls_due_in_a_held_call_is_made_at_the_next_call() {
    with_carriers(1, |[carrier]| {
        let rounds = run(carrier, |_| {
            let neighbour = spawn(|| ());
            let round = |_: &u32| {
                checkpoint().unwrap();
                hold_carrier(checkpoint).unwrap();
                !neighbour.is_finished()
            };
            (1..1000).take_while(round).count()
        });
        assert_eq!(rounds, 64);
    });
}
