//! A failure that closes a channel or breaks a promise on its way out is not hidden by its effects.
//!
//! The failing thread blocks its carrier until the effect has been recorded.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use loomlet::channel::{Receiver, Select, Sender, bounded, unbounded};
use loomlet::thread::hold_carrier;
use loomlet::{
    AwaitAll, ShutdownOnSuccess, StructuredTaskScope, SubtaskState, VCompletableFuture, blocking,
    check_cancelled, scope, shield,
};

use crate::common::*;
use crate::scopes::{Fault, Outcome, after, forever};

const CAUSE: Outcome = Err(Fault::Own("cause"));
const EFFECT: Outcome = Err(Fault::Own("effect"));

/// Blocks the OS thread, with no call that loomlet could take for a wait.
fn block_until(condition: impl Fn() -> bool) {
    while !condition() {
        std::thread::yield_now();
    }
}

/// Drops `owned`, and then blocks until `is_late`, as a slow destructor would. The condition is
/// read on another thread, so that this one does not see the cancel.
fn drop_slowly<T>(owned: T, is_late: impl Fn() -> bool + Send) {
    drop(owned);
    std::thread::scope(|threads| _ = threads.spawn(move || block_until(is_late)));
}

/// Runs `test` on a carrier that it holds, so that no subtask can start there and block it.
fn run(test: impl FnOnce() + Send + 'static) {
    without_hanging(|| {
        loomlet::Runtime::builder().parallelism(4).build().unwrap().run(|| hold_carrier(test))
    });
}

/// Runs a scope with a subtask that fails while it owns `end`, and a sibling that notices.
fn fail_owning<T: Send>(end: T, notice: impl FnOnce() + Send) -> Outcome {
    scope(|s| {
        s.fork(move || {
            s.fork(move || {
                notice();
                EFFECT
            });
            drop_slowly(end, || s.is_cancelled());
            CAUSE
        });
        Ok(())
    })
}

#[test]
fn a_dropped_sender_does_not_hide_the_error() {
    run(|| {
        let notices: [fn(Receiver<()>); 4] = [
            |receiver| assert!(receiver.recv().is_err()),
            |receiver| assert_eq!(receiver.iter().count(), 0),
            |receiver| block_until(|| receiver.is_closed()),
            |receiver| assert!(Select::new().recv(&receiver, |it| it).wait().unwrap().is_err()),
        ];
        for notice in notices {
            let (sender, receiver) = bounded(0);
            assert_eq!(fail_owning(sender, || notice(receiver)), CAUSE);
        }
    });
}

#[test]
fn a_dropped_receiver_does_not_hide_the_error() {
    run(|| {
        let (sender, receiver) = bounded(0);
        assert_eq!(fail_owning(receiver, move || assert!(sender.send(()).is_err())), CAUSE);
    });
}

#[test]
fn a_dropped_promise_or_future_does_not_hide_the_error() {
    run(|| {
        let (promise, future) = VCompletableFuture::<()>::pending();
        assert_eq!(fail_owning(promise, || assert!(future.join().is_err())), CAUSE);
        let (mut promise, future) = VCompletableFuture::<()>::pending();
        assert_eq!(fail_owning(future, move || promise.wait_abandoned().unwrap()), CAUSE);
    });
}

#[test]
fn the_failing_sender_need_not_be_the_last() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let (other, has_dropped) = (sender.clone(), &AtomicBool::new(false));
        let result = scope(|s| {
            s.fork(move || {
                drop_slowly(sender, || {
                    has_dropped.store(true, SeqCst);
                    s.is_cancelled()
                });
                CAUSE
            });
            drop_slowly((), || has_dropped.load(SeqCst));
            drop(other);
            receiver.recv().or(EFFECT)
        });
        assert_eq!(result, CAUSE);
    });
}

#[test]
fn the_first_of_three_stages_wins_in_either_order_of_arrival() {
    for middle_is_last in [false, true] {
        run(move || {
            let ((first_out, middle_in), (middle_out, last_in)) = (bounded::<()>(0), bounded(0));
            let (stages, started) = (&std::sync::Mutex::new(Vec::new()), &Barrier::new(2));
            let has_failed = |stage: usize| {
                let stages: &Vec<loomlet::thread::Thread> = &stages.lock().unwrap();
                stages[stage].state() == loomlet::thread::State::Terminated
            };
            let enrol = || stages.lock().unwrap().push(loomlet::thread::current());
            let result = scope(|s| {
                s.fork(move || {
                    enrol();
                    s.fork(move || {
                        enrol();
                        // This earlier drop must not make its error look like the cause.
                        drop(middle_out.clone());
                        started.wait();
                        block_until(|| middle_in.is_closed());
                        let is_late = || s.is_cancelled() && (!middle_is_last || has_failed(0));
                        drop_slowly(middle_out, is_late);
                        EFFECT
                    });
                    started.wait();
                    drop_slowly(first_out, || {
                        s.is_cancelled() && (middle_is_last || has_failed(1))
                    });
                    CAUSE
                });
                last_in.recv().or(EFFECT)
            });
            assert_eq!(result, CAUSE);
        });
    }
}

#[test]
fn the_bodys_error_is_not_hidden() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = scope(|s| {
            s.fork(move || receiver.recv().or(EFFECT));
            drop_slowly(sender, || s.is_cancelled());
            CAUSE
        });
        assert_eq!(result, CAUSE);
    });
}

#[test]
fn a_shutdown_at_the_end_of_the_input_does_not_hide_the_error() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = scope(|s| {
            s.fork(move || {
                drop_slowly(sender, || s.is_cancelled());
                CAUSE
            });
            assert_eq!(receiver.iter().count(), 0);
            s.shutdown();
            Ok(())
        });
        assert_eq!(result, CAUSE);
    });
}

#[test]
fn a_pipelines_error_is_not_hidden() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = scope(|s| {
            let _results = s.map_ordered([sender], 1, |sender| {
                drop_slowly(sender, || s.is_cancelled());
                CAUSE
            });
            receiver.recv().or(EFFECT)
        });
        assert_eq!(result, CAUSE);
    });
}

#[test]
fn a_race_that_all_lose_gives_the_cause() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = StructuredTaskScope::new(ShutdownOnSuccess).run(|race| {
            let effect = race.fork(move || hold_carrier(|| receiver.recv()).or(EFFECT));
            race.fork(move || {
                drop_slowly(sender, move || effect.state() == SubtaskState::Failed);
                CAUSE
            });
            Ok(())
        });
        assert_eq!(result, CAUSE);
    });
}

#[test]
fn await_all_reports_the_cause_when_its_body_fails_with_the_effect() {
    const MARKER: &str = "closed and unread";
    let before = unread_failures(MARKER);
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = StructuredTaskScope::new(AwaitAll).run(|s| {
            s.fork(move || -> Outcome {
                drop_slowly(sender, || s.is_cancelled());
                Err(Fault::Own(MARKER))
            });
            receiver.recv().or(EFFECT)
        });
        assert_eq!(result, EFFECT);
    });
    assert_eq!(unread_failures(MARKER), before + 1);
}

#[test]
fn an_inner_scopes_error_counts_from_when_it_failed_that_scope() {
    simulated(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = scope(|s| {
            s.fork(|| {
                scope(move |inner| {
                    let _sender = sender;
                    inner.fork(|| shield(|| after(2 * MILLI, Ok(()))));
                    inner.fork(|| after(MILLI, CAUSE));
                    forever::<()>()
                })
            });
            receiver.recv().or(EFFECT)
        });
        assert_eq!(result, CAUSE);
    });
}

#[test]
fn an_error_that_a_cancel_causes_stays_an_effect_after_an_earlier_drop() {
    fn poll() -> Outcome {
        loop {
            check_cancelled()?;
        }
    }
    let effects: [fn(Sender<()>) -> Outcome; 5] = [
        |sender| {
            drop(sender);
            poll()
        },
        |sender| {
            drop(sender);
            forever()
        },
        |sender| {
            drop(sender);
            blocking(poll)?
        },
        |sender| {
            scope(|inner| {
                inner.fork(poll);
                drop(sender);
                Ok(())
            })
        },
        |sender| {
            drop(sender);
            _ = poll();
            shield(|| scope(|_| EFFECT))
        },
    ];
    for effect in effects {
        run(move || {
            for result in [CAUSE, Ok(())] {
                let ((sender, receiver), is_shut_down) = (unbounded(), result.is_ok());
                let returned = scope(|s| {
                    s.fork(|| effect(sender));
                    assert!(receiver.recv().is_err());
                    s.shutdown();
                    result
                });
                assert_eq!(returned, if is_shut_down { Ok(()) } else { CAUSE });
            }
        });
    }
}

#[test]
fn the_bodys_drop_does_not_put_a_failed_join_before_its_cause() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let result = scope(|s| {
            let subtask = s.fork(move || receiver.recv().or(CAUSE));
            drop_slowly(sender, || subtask.state() == SubtaskState::Failed);
            Ok(subtask.join()?)
        });
        assert_eq!(result, CAUSE);
    });
}
