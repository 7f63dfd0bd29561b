//! Running, yielding, nesting and abandoning continuations.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use loomlet::continuation::Step::{Returned, Yielded};
use loomlet::continuation::{RunError, Yielder};
use loomlet::{
    CancelReason, Continuation, ScopedValue, check_cancelled, scope, shield, sleep, spawn, thread,
    time, timeout,
};

use crate::common::*;
use crate::scopes::{Outcome, after, cut, forever};

static USER: ScopedValue<u32> = ScopedValue::new();

fn on_both_kinds_of_thread(check: fn()) {
    check();
    spawn(check).join().unwrap();
}

/// A continuation that has run as far as its first yield.
fn suspended<R: 'static>(body: impl FnOnce(Yielder) -> R + 'static) -> Continuation<(), (), R> {
    let mut continuation = Continuation::new(|yielder, ()| body(yielder));
    assert!(matches!(continuation.run(()), Ok(Yielded(()))));
    continuation
}

#[test]
fn the_body_runs_on_the_callers_thread_and_yields_values_from_any_depth() {
    fn descend(yielder: &Yielder<u32, u32>, depth: u32) -> u32 {
        let below = if depth == 0 { 0 } else { descend(yielder, depth - 1) };
        below + yielder.suspend(depth).unwrap()
    }
    on_both_kinds_of_thread(|| {
        let runner = Rc::new(Cell::new(None));
        let seen = runner.clone();
        let mut sum = Continuation::new(move |yielder, depth| {
            seen.set(Some(thread::current()));
            descend(&yielder, depth)
        });
        assert_eq!((runner.take(), sum.is_done()), (None, false));
        let steps = [2, 10, 20, 30].map(|input| (sum.run(input).unwrap(), sum.is_done()));
        let yields = [0, 1, 2].map(|depth| (Yielded(depth), false));
        assert_eq!((&steps[..3], steps[3]), (&yields[..], (Returned(60), true)));
        assert_eq!(runner.take(), Some(thread::current()));
        assert!(matches!(sum.run(0), Err(RunError::Finished)));
    });
}

#[test]
fn a_panic_comes_out_of_run_and_finishes_it() {
    on_both_kinds_of_thread(|| {
        let mut doomed = suspended(|yielder| {
            USER.run(1, || timeout(Duration::ZERO, || yielder.suspend(()).map(|()| panic!("body"))))
        });
        assert_eq!(panic_message(|| doomed.run(())), "body");
        assert!(doomed.is_done() && matches!(doomed.run(()), Err(RunError::Finished)));
        assert_eq!((check_cancelled(), USER.try_get()), (Ok(()), None));
    });
}

#[test]
fn regions_and_bindings_stay_on_their_own_side() {
    on_both_kinds_of_thread(|| {
        let view = || (USER.try_get(), check_cancelled().is_ok());
        let body = move |yielder: Yielder<(), _>, ()| {
            let show = || yielder.suspend(view()).unwrap();
            show();
            USER.run(2, || timeout(Duration::ZERO, || (show(), show())));
            view()
        };
        let mut inside = USER.run(1, || Continuation::new(body));
        let mut run_cancelled =
            || USER.run(3, || timeout(Duration::ZERO, || (inside.run(()), view())));
        let (step, outside) = run_cancelled();
        assert_eq!((step.unwrap(), outside), (Yielded((Some(1), true)), (Some(3), false)));
        for _ in 0..2 {
            assert_eq!(
                (inside.run(()).unwrap(), view()),
                (Yielded((Some(2), false)), (None, true))
            );
        }
        assert_eq!(inside.run(()).unwrap(), Returned((Some(1), true)));
    });
}

#[test]
fn yielding_to_an_outer_continuation_suspends_the_inner_one_too() {
    on_both_kinds_of_thread(|| {
        let mut outer = Continuation::new(|to_outer: Yielder<(), u32>, ()| {
            let mut inner = Continuation::new(move |to_inner, ()| {
                USER.run(1, || {
                    to_outer.suspend(USER.get())?;
                    to_inner.suspend(USER.get() + 1)
                })
            });
            USER.run(5, || (inner.run(()).unwrap(), USER.get()))
        });
        assert_eq!((outer.run(()).unwrap(), USER.try_get()), (Yielded(1), None));
        assert_eq!(USER.run(9, || outer.run(())).unwrap(), Returned((Yielded(2), 5)));
    });
}

#[test]
fn waiting_inside_parks_the_thread_and_subtasks_run_on_across_a_yield() {
    simulated(|| {
        let start = time::now();
        let mut forker = suspended(|yielder| {
            let borrowed = 7;
            scope(|s| {
                let subtask = s.fork(|| after(2 * SECOND, Ok(borrowed)));
                sleep(SECOND)?;
                yielder.suspend(())?;
                Ok(subtask.join()?)
            })
        });
        assert_eq!(time::now() - start, SECOND);
        sleep(HOUR).unwrap();
        assert_eq!(forker.run(()).unwrap(), Returned(Ok(7)));
        assert_eq!(time::now() - start, HOUR + SECOND);
    });
}

#[test]
fn dropping_cancels_the_body_and_its_subtasks_and_runs_it_to_its_end() {
    on_both_kinds_of_thread(|| {
        let (drops, seen) = (Drops::default(), Rc::new(RefCell::new(Vec::new())));
        let (token, log) = (drops.token(), seen.clone());
        drop(suspended(move |yielder| {
            let _token = token;
            let note = |outcome: Outcome| log.borrow_mut().push(outcome);
            note(scope(|s| {
                s.fork(forever::<()>);
                Ok(yielder.suspend(())?)
            }));
            note(shield(|| Ok(yielder.suspend(())?)));
            note(forever());
        }));
        assert_eq!(seen.take(), [(); 3].map(|()| cut(CancelReason::Requested)));
        assert_eq!((drops.count(), check_cancelled()), (1, Ok(())));

        let token = drops.token();
        drop(Continuation::<(), (), ()>::new(move |_, ()| panic!("it ran with {token:?}")));
        assert_eq!(drops.count(), 2);
    });
}

#[test]
fn dropping_the_runtime_ends_a_wait_inside_but_not_a_yield() {
    let runtime = runtime(1);
    let runner = runtime.spawn(|| {
        let mut waiter = Continuation::new(|yielder, ()| yielder.suspend(forever::<()>()));
        [waiter.run(()).unwrap(), waiter.run(()).unwrap()]
    });
    until(|| runner.thread().state() == thread::State::Waiting);
    drop(runtime);
    assert_eq!(runner.join().unwrap(), [Yielded(cut(CancelReason::Shutdown)), Returned(Ok(()))]);
}

#[test]
fn dropping_an_outer_continuation_ends_the_inner_one_that_yielded_to_it() {
    let drops = Drops::default();
    let token = drops.token();
    drop(suspended(|to_outer| {
        let mut inner: Continuation<(), (), _> =
            Continuation::new(move |_, ()| (to_outer.suspend(()), token));
        inner.run(())
    }));
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_panic_during_the_drop_goes_to_the_hook_even_while_unwinding() {
    unread_failures("");
    let stubborn = || suspended(|yielder| yielder.suspend(()).expect("stubborn body"));
    drop(stubborn());
    let message = panic_message(|| {
        let _stubborn = stubborn();
        panic!("owner")
    });
    assert_eq!((&*message, unread_failures("stubborn body")), ("owner", 2));
}

#[test]
fn a_forgotten_continuation_keeps_its_stack_for_its_subtasks() {
    let (release, read) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (go, report) = (release.clone(), read.clone());
    let forget = move || {
        std::mem::forget(USER.run(3, || {
            suspended(move |yielder| {
                let borrowed = [7_u8; 256];
                scope(|s| {
                    s.fork(|| {
                        until(|| go.load(SeqCst));
                        report.store(borrowed == [7; 256] && USER.get() == 3, SeqCst);
                        Ok(())
                    });
                    yielder.suspend(())
                })
            })
        }));
        drop(suspended(|yielder| yielder.suspend(()).map(|()| std::hint::black_box([0_u8; 9000]))));
    };
    std::thread::spawn(forget).join().unwrap();
    release.store(true, SeqCst);
    until(|| read.load(SeqCst));
}

#[test]
fn another_thread_of_the_carrier_can_neither_run_it_nor_unwind_it() {
    thread_local!(static PASSED: Cell<Option<Continuation>> = const { Cell::new(None) });
    simulated(|| {
        let (on_stack, in_subtask) = (Drops::default(), Drops::default());
        let tokens = (on_stack.token(), in_subtask.token());
        let body = |yielder: Yielder| {
            let (_kept, lent) = tokens;
            _ = scope(|s| {
                s.fork(move || (forever::<()>(), lent).0);
                Ok(yielder.suspend(())?)
            });
        };
        spawn(|| PASSED.set(Some(suspended(body)))).join().unwrap();
        let mut foreign = PASSED.take().unwrap();
        assert!(matches!(foreign.run(()), Err(RunError::WrongThread)));
        drop(foreign);
        settle();
        assert_eq!((on_stack.count(), in_subtask.count()), (0, 1));
    });
}

#[test]
fn one_kept_in_a_per_thread_variable_ends_with_its_virtual_thread() {
    loomlet::per_thread!(static KEPT: Cell<Option<Continuation>> = Cell::new(None));
    let drops = Drops::default();
    let keep = |token: Token| {
        move || KEPT.set(Some(suspended(move |yielder| drop((yielder.suspend(()), token)))))
    };
    spawn(keep(drops.token())).join().unwrap();
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_yielder_works_only_inside_its_running_continuation() {
    thread_local!(static LEAKED: RefCell<Option<Yielder>> = const { RefCell::new(None) });
    fn assert_refused() {
        let yielder = LEAKED.with_borrow(Clone::clone).unwrap();
        assert!(misuse(|| yielder.suspend(())).contains("is not running beneath the caller"));
    }
    runtime(1).run(|| {
        let mut outer = suspended(|to_outer| {
            let mut inner: Continuation = Continuation::new(move |to_inner, ()| {
                LEAKED.set(Some(to_inner.clone()));
                scope(|s| {
                    s.fork(|| {
                        assert_refused();
                        Ok(())
                    })
                    .join()
                })
                .unwrap();
                to_outer.suspend(()).unwrap();
                to_inner.suspend(()).unwrap();
            });
            assert_eq!(inner.run(()).unwrap(), Yielded(()));
            assert_refused();
            inner.run(()).unwrap()
        });
        assert_refused();
        drop(suspended(|unrelated| (assert_refused(), unrelated.suspend(()))));
        assert_eq!(outer.run(()).unwrap(), Returned(Returned(())));
        assert_refused();
    });
}

#[test]
fn a_stack_size_out_of_range_is_refused() {
    let error = Continuation::<(), (), ()>::with_stack_size(1, |_, ()| ()).unwrap_err();
    assert!(error.to_string().contains("32 KiB to 1 GiB"));
}
