//! Deadlines, shields, tokens, and the errors that they raise.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use loomlet::sync::Semaphore;
use loomlet::{
    BoxError, CancelReason, CancelToken, Cancelled, Error, ShutdownOnFailure, StructuredTaskScope,
    check_cancelled, scope, shield, sleep, spawn, thread, time, timeout,
};

use crate::common::*;
use crate::scopes::{Fault, Outcome, after, cut, forever};

#[test]
fn the_earliest_deadline_wins_and_ends_with_its_region() {
    simulated(|| {
        for (outer, inner) in [(SECOND, HOUR), (HOUR, SECOND)] {
            let start = time::now();
            let between = timeout(outer, || {
                assert_eq!(timeout(inner, forever::<()>), cut(CancelReason::Deadline));
                check_cancelled().is_ok()
            });
            assert_eq!((time::now() - start, between), (SECOND, outer == HOUR));
            assert_eq!(sleep(2 * HOUR), Ok(()));
        }
    });
}

#[test]
fn a_deadline_works_on_the_real_clock_and_a_late_value_is_kept() {
    let check = || {
        let start = time::now();
        assert_eq!(timeout(2 * MILLI, forever::<()>), cut(CancelReason::Deadline));
        assert!(time::now() - start >= 2 * MILLI);
        assert_eq!(timeout(MILLI, || (until(|| check_cancelled().is_err()), 7).1), 7);
    };
    check();
    spawn(check).join().unwrap();
}

#[test]
fn a_shield_keeps_out_cancellation_until_it_is_left() {
    simulated(|| {
        timeout(SECOND, || {
            let forked = || scope(|s| Ok(s.fork(|| after(HOUR, Ok(7))).join()?));
            assert_eq!(shield(forked), Ok(7));
            assert_eq!(shield(|| timeout(SECOND, forever::<()>)), cut(CancelReason::Deadline));
            assert!(check_cancelled().is_err());
        });
    });
}

#[test]
fn a_panic_leaves_its_regions() {
    let token = CancelToken::new();
    panic_message(|| token.run(|| timeout(Duration::ZERO, || panic!("inside"))));
    token.cancel();
    assert_eq!(check_cancelled(), Ok(()));
}

#[test]
fn handling_an_inner_failure_does_not_swallow_an_outer_one() {
    simulated(|| {
        let start = time::now();
        let result = scope(|outer| {
            outer.fork(|| after::<()>(SECOND, Err(Fault::Own("outer"))));
            let inner = scope(|inner| {
                inner.fork(|| after::<()>(SECOND, Err(Fault::Own("inner"))));
                Ok(())
            });
            assert!(inner.is_err());
            _ = sleep(HOUR);
            after(HOUR, Ok(()))
        });
        assert_eq!((result, time::now() - start), (Err(Fault::Own("outer")), SECOND));
    });
}

#[test]
fn a_spawned_thread_is_outside_its_makers_regions() {
    simulated(|| {
        let thread = timeout(Duration::ZERO, || spawn(|| sleep(HOUR)));
        assert_eq!(thread.join().unwrap(), Ok(()));
    });
}

#[test]
fn the_longest_duration_means_never_and_stays_cancellable() {
    const WAITS: [fn() -> Result<(), Cancelled>; 4] = [
        || sleep(Duration::MAX),
        || thread::park_timeout(Duration::MAX),
        || timeout(Duration::MAX, || Semaphore::new(0).acquire().map(drop)),
        || {
            StructuredTaskScope::new(ShutdownOnFailure)
                .timeout(Duration::MAX)
                .run(|_| thread::park())
        },
    ];
    simulated(|| {
        let threads = WAITS.map(spawn);
        sleep(1_000_000 * HOUR).unwrap();
        for thread in threads {
            thread.cancel();
            assert_eq!(thread.join().unwrap(), Err(CancelReason::Requested.into()));
        }
    });
    assert!(WAITS.iter().all(|wait| timeout(MILLI, wait).unwrap_err().is_timeout()));
}

#[test]
fn a_cancel_reaches_the_bottom_of_a_deep_nest_from_a_small_stack() {
    fn nest(levels: usize) -> Outcome {
        match levels % 3 {
            _ if levels == 0 => forever(),
            0 => timeout(HOUR, || nest(levels - 1)),
            1 => CancelToken::new().run(|| nest(levels - 1)),
            _ => scope(|_| nest(levels - 1)),
        }
    }
    let deep = thread::Builder::new().stack_size(256 << 20).spawn(|| nest(9000)).unwrap();
    let target = deep.thread();
    until(|| target.state() == thread::State::TimedWaiting);
    thread::Builder::new().stack_size(32 << 10).spawn(move || target.cancel()).unwrap();
    assert_eq!(deep.join().unwrap(), cut(CancelReason::Requested));
}

#[test]
fn a_token_cancels_what_runs_under_it_and_nothing_else() {
    simulated(|| {
        let token = CancelToken::new();
        let under = |token: CancelToken| {
            spawn(move || (token.run(|| scope(|s| Ok(s.fork(forever::<()>).join()?))), sleep(HOUR)))
        };
        let early = under(token.clone());
        let waiter = spawn({
            let token = token.clone();
            move || token.wait()
        });
        settle();
        assert!(!token.is_cancelled() && !waiter.is_finished());
        token.cancel();
        for thread in [early, under(token.clone())] {
            assert_eq!(thread.join().unwrap(), (cut(CancelReason::Requested), Ok(())));
        }
        assert_eq!((waiter.join().unwrap(), token.is_cancelled()), (Ok(()), true));
        assert_eq!(token.run(|| shield(|| sleep(SECOND))), Ok(()));
    });
}

#[test]
fn deadlines_reach_through_a_token() {
    simulated(|| {
        let token = CancelToken::new();
        assert_eq!(timeout(SECOND, || token.run(forever::<()>)), cut(CancelReason::Deadline));
        assert!(timeout(SECOND, || token.wait()).unwrap_err().is_timeout());
        assert!(!token.is_cancelled());
    });
}

#[test]
fn a_token_reaches_threads_of_both_kinds_however_it_races_their_start() {
    let runtime = runtime(2);
    for _ in 0..200 {
        let token = CancelToken::new();
        let wait = |token: CancelToken| move || token.run(forever::<()>);
        let threads = [(); 4].map(|()| runtime.spawn(wait(token.clone())));
        let os = std::thread::spawn(wait(token.clone()));
        runtime.spawn(move || token.cancel());
        for outcome in threads.map(|it| it.join().unwrap()).into_iter().chain(os.join()) {
            assert_eq!(outcome, cut(CancelReason::Requested));
        }
    }
}

/// A scope's own failure, and then a deadline, both as `E`.
fn failure_and_deadline<E: From<Cancelled> + Send>(own: fn() -> E) -> (E, E) {
    let run = |subtask: &(dyn Fn() -> Result<(), E> + Sync)| {
        scope(|s| Ok(s.fork(subtask).join()?)).err().unwrap()
    };
    (run(&|| Err(own())), timeout(MILLI, || run(&|| Ok(sleep(Duration::MAX)?))))
}

#[test]
fn scopes_work_in_the_common_error_types() {
    let (own, late) = failure_and_deadline(|| Error::new("own"));
    assert!(own.to_string() == "own" && late.is_timeout());
    let (own, late) = failure_and_deadline(|| BoxError::from("own"));
    assert!(own.to_string() == "own" && late.downcast_ref().is_some_and(Cancelled::is_timeout));
    let (own, late) = failure_and_deadline(|| io::Error::from(io::ErrorKind::NotFound));
    assert_eq!((own.kind(), late.kind()), (io::ErrorKind::NotFound, io::ErrorKind::TimedOut));
    let (own, late) = failure_and_deadline(|| anyhow::anyhow!("own"));
    assert!(own.to_string() == "own" && late.downcast_ref().is_some_and(Cancelled::is_timeout));
    let (own, late) = failure_and_deadline(|| Fault::Own("own"));
    assert_eq!((own, Err(late)), (Fault::Own("own"), cut::<()>(CancelReason::Deadline)));
}

#[test]
fn a_cancel_survives_a_trip_through_other_error_types() {
    let kinds = [
        (CancelReason::Deadline, io::ErrorKind::TimedOut),
        (CancelReason::Requested, io::ErrorKind::Other),
    ];
    for (reason, kind) in kinds {
        let cancelled = Cancelled::from(reason);
        assert_eq!(io::Error::from(cancelled).kind(), kind);
        assert_eq!(io::Error::from(Error::from(cancelled)).kind(), kind);
        let trips = [
            Error::from(io::Error::from(cancelled)),
            Error::from(BoxError::from(cancelled)),
            Error::from(BoxError::from(io::Error::from(cancelled))),
            Error::new(Error::from(cancelled)),
        ];
        assert!(trips.iter().all(|trip| matches!(trip, Error::Cancelled(it) if *it == cancelled)));
    }
}

#[test]
fn a_failure_keeps_its_cause() {
    let error = Error::from(io::Error::from(Error::new(Fault::Own("cause")))).clone();
    assert_eq!(error.downcast_ref(), Some(&Fault::Own("cause")));
    assert!(error.source().is_none(), "a chain would print the cause twice");
    assert!(!error.is_cancelled() && error.downcast_ref::<io::Error>().is_none());
    let wrapped = Error::from(io::Error::from(io::ErrorKind::NotFound));
    assert_eq!(io::Error::from(wrapped).kind(), io::ErrorKind::NotFound);
}

#[test]
fn a_timeout_that_only_makes_a_future_warns_once_with_the_callers_line() {
    async fn fetch() {}
    let exit = crate::common::in_child("warns", &[], || {
        timeout(SECOND, || loomlet::block_on(fetch())).unwrap();
        eprintln!("nothing so far");
        (0..2).for_each(|_| drop(timeout(SECOND, fetch)));
    });
    let stderr = exit.unwrap().stderr;
    assert!(stderr.starts_with("nothing so far"), "{stderr}");
    assert_eq!(stderr.matches(&format!("the timeout at {}", file!())).count(), 1, "{stderr}");
}
