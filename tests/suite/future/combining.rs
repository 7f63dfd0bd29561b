//! Futures made of several.

use loomlet::{CancelReason, VCompletableFuture as Future, sleep, time};

use super::{Log, after, endless, failure, reason};
use crate::common::*;

#[test]
fn all_of_gives_the_values_in_input_order() {
    simulated(|| {
        let inputs = [3, 1, 2].map(|n| after(n * SECOND, Ok(n)));
        assert_eq!(Future::all_of(inputs).join().unwrap(), [3, 1, 2]);
        assert!(Future::<u8>::all_of([]).try_join().unwrap().unwrap().is_empty());
    });
}

#[test]
fn all_of_fails_with_the_earliest_failure_and_cancels_the_rest() {
    simulated(|| {
        let (log, start) = (Log::new(), time::now());
        let inputs = [after::<u8>(HOUR, Err("late")), endless(&log), after(SECOND, Err("early"))];
        assert_eq!(failure(Future::all_of(inputs)).to_string(), "early");
        assert_eq!(time::now() - start, SECOND);
        settle();
        assert_eq!(log.take(), [CancelReason::SiblingFailed]);
    });
}

#[test]
fn inputs_after_one_that_has_failed_are_cancelled_or_reported() {
    unread_failures("");
    let (promise, pending) = Future::<u8>::pending();
    let inputs = [Future::failed("first input"), pending, Future::failed("second input")];
    assert_eq!(failure(Future::all_of(inputs)).to_string(), "first input");
    assert!(promise.is_abandoned());
    assert_eq!(["first input", "second input"].map(unread_failures), [0, 1]);
}

#[test]
fn inputs_that_are_done_from_the_start_keep_their_places_and_count_as_earliest() {
    simulated(|| {
        let inputs = [Future::completed(1), after(SECOND, Ok(2)), Future::completed(3)];
        assert_eq!(Future::all_of(inputs).join().unwrap(), [1, 2, 3]);
        let inputs = [Future::<u8>::failed("at once"), after(SECOND, Err("later"))];
        assert_eq!(failure(Future::first_success(inputs)).to_string(), "at once");
    });
}

#[test]
fn all_settled_waits_for_every_outcome() {
    simulated(|| {
        let inputs = [after(HOUR, Ok(1)), after(SECOND, Err("x"))];
        assert!(matches!(Future::all_settled(inputs).join().unwrap()[..], [Ok(1), Err(_)]));
    });
}

#[test]
fn any_of_takes_the_first_outcome_and_cancels_the_losers() {
    simulated(|| {
        let log = Log::new();
        assert_eq!(Future::any_of([endless(&log), after(SECOND, Ok(1))]).join().unwrap(), 1);
        let failed = Future::any_of([after(HOUR, Ok(1)), after(SECOND, Err("x"))]);
        assert_eq!(failure(failed).to_string(), "x");
        assert_eq!(Future::any_of([1, 2].map(Future::completed)).join().unwrap(), 1);
        assert_eq!(log.take(), [CancelReason::Requested]);
    });
}

#[test]
fn a_race_without_inputs_fails_at_once() {
    assert_eq!(reason(Future::<u8>::any_of(Vec::new())), CancelReason::EmptyRace);
    assert_eq!(reason(Future::<u8>::first_success(Vec::new())), CancelReason::EmptyRace);
}

#[test]
fn first_success_passes_over_failures_unless_all_fail() {
    unread_failures("");
    simulated(|| {
        let log = Log::new();
        let inputs = [after(SECOND, Err("passed over")), endless(&log), after(HOUR, Ok(1))];
        assert_eq!(Future::first_success(inputs).join().unwrap(), 1);
        let inputs = [after::<u8>(HOUR, Err("passed over")), after(SECOND, Err("early"))];
        assert_eq!(failure(Future::first_success(inputs)).to_string(), "early");
        assert_eq!(log.take(), [CancelReason::Requested]);
    });
    assert_eq!(unread_failures("passed over"), 0);
}

#[test]
fn two_futures_of_different_types_combine_or_fail_fast() {
    simulated(|| {
        let both = after(HOUR, Ok("a")).then_combine(after(SECOND, Ok(2)), str::repeat);
        assert_eq!(both.join().unwrap(), "aa");

        let log = Log::new();
        let failing = after::<u8>(SECOND, Err("x"));
        let both = endless::<()>(&log).then_combine(failing, |_, _| -> u8 { unreachable!() });
        assert_eq!(failure(both).to_string(), "x");
        sleep(SECOND).unwrap();
        assert_eq!(log.take(), [CancelReason::SiblingFailed]);
    });
}

#[test]
fn either_is_decided_by_the_first_to_finish() {
    simulated(|| {
        let either = |a: Future<u8>, b: Future<u8>| a.apply_to_either(b, |n| n * 10);
        let log = Log::new();
        assert_eq!(either(endless(&log), after(SECOND, Ok(2))).join().unwrap(), 20);
        assert_eq!(either(Future::completed(1), Future::completed(2)).join().unwrap(), 10);
        assert_eq!(failure(either(after(HOUR, Ok(1)), after(SECOND, Err("x")))).to_string(), "x");
        assert_eq!(log.take(), [CancelReason::Requested]);
    });
}
