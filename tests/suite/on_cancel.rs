//! Hooks that stop foreign work. A std channel stands for that work, since no cancel reaches it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use loomlet::thread::{self, hold_carrier};
use loomlet::{
    CancelToken, Cancelled, Runtime, ScopedValue, TracePinned, blocking, check_cancelled,
    is_virtual, on_cancel, scope, shield, sleep, spawn, time, timeout, yield_now,
};

use crate::common::*;

/// Calls `begun`, and then blocks its OS thread until a hook interrupts it.
fn foreign_call(begun: impl FnOnce()) {
    let (interrupt, inbox) = mpsc::channel();
    on_cancel(|| interrupt.send(()).unwrap(), || (begun(), inbox.recv().unwrap()));
}

type Place = fn(&(dyn Fn() + Sync));

fn one_carrier() -> Runtime {
    Runtime::builder()
        .parallelism(1)
        .on_pinned(|_| ())
        .trace_pinned(TracePinned::Off)
        .build()
        .unwrap()
}

/// An OS thread, a virtual thread whose only carrier it blocks, and one that holds that carrier.
const PLACES: [Place; 3] =
    [|f| f(), |f| one_carrier().run(f), |f| one_carrier().run(|| hold_carrier(f))];

#[test]
fn a_deadline_or_a_token_stops_foreign_work_on_any_thread() {
    for place in PLACES {
        without_hanging(move || {
            place(&|| {
                timeout(MILLI, || foreign_call(|| ()));
                let token = CancelToken::new();
                token.run(|| foreign_call(|| token.cancel()));
                // This time it is cancelled already.
                token.run(|| foreign_call(|| ()));
            });
        });
    }
}

#[test]
fn it_works_inside_blocking_and_around_it() {
    let inside = |begun: &(dyn Fn() + Sync)| blocking(|| foreign_call(begun));
    let around = |begun: &(dyn Fn() + Sync)| {
        let (interrupt, inbox) = mpsc::channel();
        on_cancel(|| _ = interrupt.send(()), || blocking(move || (begun(), inbox.recv()).0))
    };
    for call in [inside, around] {
        without_hanging(move || {
            runtime(1).run(|| {
                // On a busy machine the deadline may pass before the call has started.
                until(|| timeout(20 * MILLI, || call(&|| ())).is_ok());
                let token = CancelToken::new();
                token.run(|| call(&|| token.cancel())).unwrap();
            });
        });
    }
}

#[test]
fn a_failing_sibling_a_handle_and_a_runtimes_end_each_set_it_off() {
    without_hanging(|| {
        let (runtime, (begin, begun)) = (one_carrier(), loomlet::channel::unbounded());
        let query = move || blocking(|| foreign_call(|| begin.send(()).unwrap()));
        let failed = runtime.run(|| {
            scope(|s| -> Result<(), loomlet::BoxError> {
                s.fork(|| Ok(query()?));
                s.fork(|| begun.recv().map(|()| Err::<(), _>("broken".into()))?);
                Ok(())
            })
        });
        assert_eq!(failed.unwrap_err().to_string(), "broken");

        let [cancelled, left] = [(); 2].map(|()| runtime.spawn(query.clone()));
        (0..2).for_each(|_| begun.recv().unwrap());
        cancelled.cancel();
        assert_eq!(cancelled.join().unwrap(), Ok(()));
        drop(runtime);
        assert_eq!(left.join().unwrap(), Ok(()));
    });
}

#[test]
fn the_hook_runs_at_the_deadline_in_the_callers_bindings_and_is_waited_for() {
    static USER: ScopedValue<&str> = ScopedValue::new();
    simulated(|| {
        let (start, caller, mut seen) = (time::now(), thread::current().id(), None);
        let hook = || {
            assert!(is_virtual() && thread::current().id() != caller);
            assert_eq!((time::now() - start, time::remaining()), (SECOND, None));
            sleep(HOUR).unwrap();
            seen = Some(USER.get());
        };
        let foreign = || shield(|| sleep(2 * SECOND));
        USER.run("ada", || timeout(SECOND, || on_cancel(hook, foreign))).unwrap();
        assert_eq!((seen, time::now() - start), (Some("ada"), SECOND + HOUR));
    });
}

#[test]
fn without_a_cancel_during_the_call_the_hook_is_only_dropped() {
    simulated(|| {
        let (drops, token) = (Drops::default(), CancelToken::new());
        let hook = || {
            let kept = drops.token();
            move || panic!("the hook ran, with {kept:?}")
        };
        token.run(|| {
            timeout(HOUR, || {
                on_cancel(hook(), || timeout(SECOND, || sleep(HOUR))).unwrap_err();
                assert_eq!(drops.count(), 1);
                token.cancel();
                shield(|| on_cancel(hook(), || sleep(2 * HOUR))).unwrap();
            });
        });
        assert_eq!(drops.count(), 2);
    });
}

#[test]
fn nested_hooks_each_run_once_however_many_cancels_come() {
    simulated(|| {
        let (runs, [outer, inner]) = (AtomicUsize::new(0), [(); 2].map(|()| CancelToken::new()));
        let hook = || _ = runs.fetch_add(1, SeqCst);
        let work = || {
            inner.cancel();
            settle();
            assert_eq!(runs.load(SeqCst), 1, "only the inner call is cancelled");
            outer.cancel();
            shield(|| sleep(HOUR))
        };
        timeout(SECOND, || outer.run(|| on_cancel(hook, || inner.run(|| on_cancel(hook, work)))))
            .unwrap();
        assert_eq!(runs.into_inner(), 2);
    });
}

#[test]
fn a_panic_of_either_closure_comes_once_both_have_ended() {
    fn fail(message: &'static str) {
        std::panic::resume_unwind(Box::new(message));
    }
    simulated(|| {
        let has_ended = AtomicBool::new(false);
        let slow = || has_ended.store(shield(|| sleep(HOUR)).is_ok(), SeqCst);
        let cancelled = |f: &dyn Fn()| {
            let message = panic_message(|| timeout(Duration::ZERO, f));
            (message, has_ended.swap(false, SeqCst))
        };
        assert_eq!(cancelled(&|| on_cancel(|| fail("hook"), slow)), ("hook".into(), true));
        assert_eq!(cancelled(&|| on_cancel(slow, || fail("work"))), ("work".into(), true));
        assert_eq!(cancelled(&|| on_cancel(|| fail("hook"), || fail("work"))).0, "work");
        assert_eq!(panic_message(|| on_cancel(slow, || fail("work"))), "work");
        assert!(!has_ended.into_inner());
    });
}

#[test]
fn the_hook_starts_ahead_of_a_backlog() {
    without_hanging(|| {
        runtime(1).run(|| {
            static STARTED: AtomicUsize = AtomicUsize::new(0);
            let (token, mut ahead) = (CancelToken::new(), 0);
            let backlog = || {
                (0..1000).for_each(|_| drop(spawn(|| STARTED.fetch_add(1, SeqCst))));
                token.cancel();
            };
            token.run(|| on_cancel(|| ahead = STARTED.load(SeqCst), backlog));
            assert!(ahead < 500, "{ahead} threads started first");
        });
    });
}

#[test]
fn a_cancel_that_races_with_the_end_runs_the_hook_in_time_or_not_at_all() {
    const ROUNDS: usize = 3000;
    without_hanging(|| {
        let (tokens, both) =
            (Vec::from_iter((0..ROUNDS).map(|_| CancelToken::new())), Barrier::new(2));
        let (runtime, drops) = (runtime(2), Drops::default());
        let call = |round: usize| {
            let (kept, mut has_run, mut saw_cancel) = (drops.token(), false, false);
            let has_run_in_time = &mut has_run;
            let hook = move || (*has_run_in_time, _) = (yield_now().is_ok(), drop(kept));
            let work = || {
                both.wait();
                (0..round % 64).for_each(|_| saw_cancel = check_cancelled().is_err());
            };
            let limit = Duration::from_micros(if round.is_multiple_of(2) {
                round as u64 % 200
            } else {
                1 << 40
            });
            timeout(limit, || tokens[round].run(|| on_cancel(hook, work)));
            assert!(drops.count() == round + 1 && (has_run || !saw_cancel), "round {round}");
            Ok::<_, Cancelled>(())
        };
        std::thread::scope(|s| {
            s.spawn(|| tokens.iter().for_each(|token| (both.wait(), token.cancel()).1));
            runtime.run(|| (0..ROUNDS).try_for_each(call)).unwrap();
        });
    });
}
