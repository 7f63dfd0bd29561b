//! When a thread that never has to wait lets its neighbours run.

use std::time::Duration;

use super::fixture::{MICRO, MILLI, advance, run, with_carriers};
use crate::engine::task::context::Context;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::FEW;
use crate::lowlevel::checkpoint;
use crate::thread::hold_carrier;
use crate::{sleep, spawn, yield_now};

/// Computes for `gap` before each call, and counts the calls until one yields.
fn calls_until_a_yield(gap: Duration) -> usize {
    let calls = || Context::with(|context| context.calls.get());
    let yields = |_: &usize| {
        let before = calls();
        advance(gap);
        checkpoint().unwrap();
        calls() <= before
    };
    (1..1000).find(yields).unwrap()
}

/// The lengths of two turns, in calls, beside this many neighbours that are always ready.
fn check_turns(gap: Duration, neighbours: usize, expected: [usize; 2]) {
    with_carriers(1, move |[carrier]| {
        let turns = run(carrier, move |_| {
            for _ in 0..neighbours {
                spawn(|| while yield_now().is_ok() {});
            }
            yield_now().unwrap();
            [(); 2].map(|()| {
                Moment::refresh();
                calls_until_a_yield(gap)
            })
        });
        assert_eq!(turns, expected);
    });
}

#[test]
fn a_thread_yields_after_128_quick_calls() {
    check_turns(MICRO, 1, [128, 128]);
}

#[test]
fn a_long_turn_ends_sooner_and_the_next_is_timed_from_its_first_call() {
    check_turns(10 * MICRO, 1, [32, 25]);
    check_turns(5 * MILLI, 1, [8, 1]);
}

#[test]
fn among_many_ready_threads_the_first_long_turn_is_not_cut_short() {
    check_turns(5 * MILLI, FEW, [128, 1]);
}

#[test]
fn a_long_turn_does_not_count_against_the_next_thread() {
    with_carriers(1, |[carrier]| {
        let calls = run(carrier, |_| {
            let neighbour = spawn(|| {
                // Quick turns first, so that maintenance, which also reads the clock, becomes rare.
                (0..100).for_each(|_| yield_now().unwrap());
                calls_until_a_yield(MICRO)
            });
            (0..100).for_each(|_| yield_now().unwrap());
            calls_until_a_yield(10 * MICRO);
            neighbour.join().unwrap()
        });
        assert_eq!(calls, 128);
    });
}

#[test]
fn a_sleeper_is_late_by_no_more_than_a_job_or_two_of_a_worker_that_never_waits() {
    with_carriers(1, |[carrier]| {
        let latest = run(carrier, |_| {
            spawn(|| {
                while checkpoint().is_ok() {
                    advance(5 * MILLI);
                }
            });
            let lateness = |_| {
                let due = Moment::after(20 * MILLI);
                sleep(20 * MILLI).unwrap();
                Moment::now().since(due)
            };
            (0..20).map(lateness).skip(2).max().unwrap()
        });
        assert!(latest <= 10 * MILLI, "{latest:?}");
    });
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
