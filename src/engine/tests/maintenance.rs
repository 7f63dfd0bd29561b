//! What a carrier's loop does between threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::fixture::{MICRO, MILLI, PollCounter, advance, run, task, with_carriers};
use crate::engine::carrier::remote::Offer;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::time::clock::Moment;
use crate::sync::CountDownLatch;
use crate::{channel, sleep, spawn, yield_now};

/// Computes for `time` and yields. Gives how long ago the carrier last read the clock.
fn take_turn(time: Duration) -> Duration {
    advance(time);
    yield_now().unwrap();
    Moment::now().since(Moment::recent())
}

#[test]
fn a_busy_carrier_reads_the_clock_every_twenty_microseconds_however_long_its_turns_are() {
    for turn in [MICRO / 4, MICRO, 5 * MICRO] {
        with_carriers(1, move |[carrier]| {
            let lag = run(carrier, move |_| (0..1000).map(|_| take_turn(turn)).max().unwrap());
            assert!((10 * MICRO..=20 * MICRO).contains(&lag), "{lag:?} with turns of {turn:?}");
        });
    }
}

#[test]
fn a_carrier_that_has_often_been_idle_still_knows_how_long_its_turns_are() {
    with_carriers(1, |[carrier]| {
        PollCounter::install();
        let lag = run(carrier, |_| {
            for _ in 0..1000 {
                advance(10 * MICRO);
                sleep(MILLI).unwrap();
            }
            (0..100).map(|_| take_turn(10 * MICRO)).max().unwrap()
        });
        assert!(lag <= 40 * MICRO, "{lag:?}");
    });
}

#[test]
fn the_watchdog_can_bring_the_maintenance_forward() {
    with_carriers(1, |[carrier]| {
        let lags = run(carrier, |runtime| {
            (0..1000).for_each(|_| _ = take_turn(Duration::ZERO));
            let lag = [take_turn(MICRO), take_turn(MICRO)].into_iter().max().unwrap();
            runtime.remotes[0].progress.is_maintenance_due.store(true, Relaxed);
            (lag, take_turn(MICRO))
        });
        assert!(!lags.0.is_zero() && lags.1.is_zero(), "{lags:?}");
    });
}

#[test]
fn a_busy_carrier_polls_for_io_ten_times_a_millisecond() {
    with_carriers(1, |[carrier]| {
        let polls = PollCounter::install();
        run(carrier, |_| (0..1000).for_each(|_| _ = take_turn(10 * MICRO)));
        assert!((80..=105).contains(&polls.0.get()), "{} polls", polls.0.get());
    });
}

#[test]
fn a_carrier_that_keeps_running_out_of_work_but_never_sleeps_polls_for_io() {
    /// Leaves the next thread where the carrier finds it only once it is idle.
    fn leave_on_stuck_carrier(runtime: Arc<RuntimeState>, latch: Arc<CountDownLatch>, left: u32) {
        advance(10 * MICRO);
        let Some(left) = left.checked_sub(1) else { return latch.count_down() };
        let stuck = runtime.remotes[1].clone();
        stuck.assign(task(move || leave_on_stuck_carrier(runtime, latch, left)));
    }
    with_carriers(2, |[carrier, stuck]| {
        stuck.remote.load.is_stuck.store(true, Relaxed);
        let polls = PollCounter::install();
        run(carrier, |runtime| {
            let latch = Arc::new(CountDownLatch::new(1));
            leave_on_stuck_carrier(runtime.clone(), latch.clone(), 4000);
            latch.wait().unwrap();
        });
        assert!(polls.0.get() >= 10, "{} polls", polls.0.get());
    });
}

#[test]
fn a_carrier_is_overloaded_while_its_assigned_threads_wait_longer_than_a_burst_explains() {
    with_carriers(1, |[carrier]| {
        let (during, after) = run(carrier, |runtime| {
            let (remote, (report, reports)) = (&runtime.remotes[0], channel::unbounded());
            for (remote, report) in vec![(remote.clone(), report); 100] {
                remote.clone().assign(task(move || {
                    report.send(remote.is_overloaded()).unwrap();
                    advance(MILLI);
                }));
            }
            let mut during = Vec::new();
            while during.len() < 100 {
                take_turn(MILLI);
                during.extend(reports.try_iter());
            }
            (0..3).for_each(|_| _ = take_turn(MILLI));
            (during, remote.is_overloaded())
        });
        assert_eq!((during[3], during[50], after), (false, true, false));
    });
}

#[test]
fn a_local_queue_that_outlasts_a_slice_is_offered_to_busy_carriers() {
    with_carriers(1, |[carrier]| {
        let offers = run(carrier, |runtime| {
            let start = |_| {
                let remote = runtime.remotes[0].clone();
                spawn(move || (remote.offer(), advance(MILLI)).0)
            };
            let threads: Vec<_> = (0..100).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        assert_eq!((offers[0], offers[50]), (Offer::Surplus, Offer::Behind));
    });
}
