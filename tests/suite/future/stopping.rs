//! Cancelling futures, and timing them out.

use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use loomlet::future::FutureState;
use loomlet::sync::{CountDownLatch, Semaphore};
use loomlet::{
    CancelReason, Cancelled, Runtime, VCompletableFuture as Future, check_cancelled, is_virtual,
    shield, sleep, spawn, thread, time, timeout,
};

use super::{Log, after, endless, reason};
use crate::common::*;

#[test]
fn a_cancel_decides_once_and_a_late_value_is_dropped() {
    let (drops, (promise, future)) = (Drops::default(), Future::pending());
    assert_eq!([future.cancel(), future.cancel()], [true, false]);
    promise.complete(drops.token());
    assert_eq!((future.state(), drops.count()), (FutureState::Cancelled, 1));
    assert_eq!(reason(future), CancelReason::Requested);

    let done = Future::completed(1);
    assert!(!done.cancel());
    assert_eq!(done.join().unwrap(), 1);
}

#[test]
fn a_cancellation_stays_one_downstream_even_if_made_by_hand() {
    let by_hand = Future::<u8>::failed(Cancelled::from(CancelReason::Requested));
    let all = Future::all_of([by_hand.then_apply(|n| n)]);
    assert_eq!(all.state(), FutureState::Cancelled);
}

#[test]
fn a_cancel_reaches_work_upstream_through_every_combinator() {
    simulated(|| {
        let wrappers: [fn(Future<u8>) -> Future<u8>; 8] = [
            |work| work,
            |work| work.then_apply(|_| unreachable!()).exceptionally(|_| unreachable!()),
            |work| Future::completed(0).then_compose(|_| work),
            |work| work.on_new_thread().handle(|_| unreachable!()),
            |work| work.or_timeout(HOUR),
            |work| Future::all_of([work]).then_apply(|values| values[0]),
            |work| Future::first_success([work]),
            |work| work.shared().into(),
        ];
        for wrap in wrappers {
            let log = Log::new();
            let future = wrap(endless(&log));
            settle();
            assert!(future.cancel());
            assert_eq!(reason(future), CancelReason::Requested);
            settle();
            assert_eq!(log.take(), [CancelReason::Requested]);
        }
    });
}

#[test]
fn a_cancel_reaches_a_running_stage_but_not_its_thread() {
    simulated(|| {
        let (log, (promise, future)) = (Log::new(), Future::pending());
        let inner = endless::<u8>(&log);
        let future = future.then_compose(|()| {
            assert!(sleep(Duration::MAX).is_err());
            inner
        });
        let completer = spawn(|| (promise.complete(()), check_cancelled()).1);
        settle();
        future.cancel();
        assert_eq!(completer.join().unwrap(), Ok(()));
        settle();
        assert_eq!(log.take(), [CancelReason::Requested]);
    });
}

#[test]
fn work_that_has_not_started_is_skipped() {
    simulated(|| {
        let log = Log::new();
        let (now, later) = (log.writer(), log.writer());
        Future::run_async(move || now("now")).cancel();
        let delayed = Future::supply_after(SECOND, move || {
            later("later");
            Ok(())
        });
        settle();
        delayed.cancel();
        sleep(HOUR).unwrap();
        assert!(log.take().is_empty());
    });
}

#[test]
fn a_cancel_does_not_wait_for_stubborn_work_and_reports_only_its_panic() {
    unread_failures("");
    loomlet::testing::simulate(1, || {
        let stubborn = |end: fn() -> &'static str| {
            Future::<u8>::supply_async(move || {
                Err(shield(|| sleep(SECOND)).map(|()| end())?.into())
            })
        };
        let futures = [stubborn(|| "echo of a cancel"), stubborn(|| panic!("after a cancel"))];
        settle();
        let start = time::now();
        for future in futures {
            future.cancel();
            assert_eq!(future.exceptionally(|_| 7).join().unwrap(), 7);
        }
        assert_eq!(time::now(), start);
        sleep(HOUR).unwrap();
    });
    assert_eq!(["echo of a cancel", "after a cancel"].map(unread_failures), [0, 1]);
}

#[test]
fn clean_ups_run_in_order_on_a_new_thread_after_a_cancel() {
    simulated(|| {
        let (log, canceller) = (Log::new(), thread::current().id());
        let (_promise, mut future) = Future::<u8>::pending();
        for index in 0..3 {
            let log = log.writer();
            future = future.then_apply(|_| unreachable!()).when_complete(move |input| {
                let is_elsewhere = thread::current().id() != canceller;
                log((index, input.as_ref().is_err_and(|error| error.is_cancelled()), is_elsewhere));
            });
        }
        future.cancel();
        settle();
        assert_eq!(log.take(), [(0, true, true), (1, true, true), (2, true, true)]);
    });
}

#[test]
fn a_clean_up_runs_if_it_is_cancelled_on_its_way_to_a_new_thread() {
    simulated(|| {
        let log = Log::new();
        let write = log.writer();
        Future::completed(1)
            .on_new_thread()
            .when_complete(move |input| write(input.is_ok()))
            .cancel();
        settle();
        assert_eq!(log.take(), [false]);
    });
}

#[test]
fn a_cancelled_join_cancels_the_work_but_a_cancelled_wait_does_not() {
    simulated(|| {
        let mut slow = after(HOUR, Ok(1));
        assert!(timeout(SECOND, || slow.wait()).unwrap_err().is_timeout());
        slow.wait().unwrap();
        assert_eq!(timeout(Duration::ZERO, || slow.join()).unwrap(), 1);

        let log = Log::new();
        assert_eq!(timeout(SECOND, || reason(endless::<u8>(&log))), CancelReason::Deadline);
        settle();
        assert_eq!(log.take(), [CancelReason::Deadline]);
    });
}

#[test]
fn a_dropped_future_runs_on_with_its_stages() {
    simulated(|| {
        let log = Log::new();
        drop(after(SECOND, Ok(5)).then_accept(log.writer()));
        sleep(HOUR).unwrap();
        assert_eq!(log.take(), [5]);
    });
}

#[test]
fn shielded_work_outlives_a_timeout_and_its_failure_is_reported() {
    unread_failures("");
    loomlet::testing::simulate(1, || {
        let guarded = after::<u8>(2 * SECOND, Err("shielded work")).shielded().or_timeout(SECOND);
        assert_eq!(reason(guarded), CancelReason::Deadline);
        assert_eq!(after(HOUR, Ok(1)).shielded().join().unwrap(), 1);
    });
    assert_eq!(unread_failures("shielded work"), 1);
}

#[test]
fn a_promise_learns_that_nobody_waits() {
    simulated(|| {
        let leavers: [fn(Future<u8>); 4] = [
            drop,
            |future| _ = future.then_apply(|n| n).cancel(),
            |future| drop(future.or_timeout(SECOND)),
            |future| drop(future.shared()),
        ];
        for leave in leavers {
            let (mut promise, future) = Future::pending();
            let producer = spawn(move || promise.wait_abandoned());
            settle();
            assert!(!producer.is_finished());
            leave(future);
            producer.join().unwrap().unwrap();
        }
        let (promise, future) = Future::pending();
        drop(future.then_run(|| ()));
        assert!(!promise.is_abandoned(), "the stage still wants the value");
        promise.complete(());
    });
}

#[test]
fn a_timeout_frees_what_the_work_holds_and_spares_later_stages() {
    simulated(|| {
        let (start, socket) = (time::now(), Arc::new(Semaphore::new(1)));
        let (log, permit) = (Log::new(), socket.clone().acquire_owned().unwrap());
        let (inside, outside) = (log.writer(), log.writer());
        let future = Future::supply_async(move || Ok((sleep(HOUR)?, permit)))
            .when_complete(move |input| inside(input.as_ref().unwrap_err().is_timeout()))
            .then_apply(|_| -> u8 { unreachable!() })
            .or_timeout(SECOND)
            .when_complete(move |input| outside(input.as_ref().unwrap_err().is_timeout()))
            .exceptionally(|_| sleep(SECOND).map_or(0, |()| 9));
        assert_eq!((future.join().unwrap(), time::now() - start), (9, 2 * SECOND));
        assert_eq!((socket.available_permits(), log.take()), (1, vec![true, true]));
    });
}

#[test]
fn a_fallback_is_used_only_if_the_work_is_late() {
    simulated(|| {
        assert_eq!(after(HOUR, Ok(1)).complete_on_timeout(2, SECOND).join().unwrap(), 2);
        assert_eq!(after(SECOND, Ok(1)).complete_on_timeout(2, HOUR).join().unwrap(), 1);
        assert_eq!(after(HOUR, Ok(1)).or_timeout(Duration::MAX).join().unwrap(), 1);
        assert_eq!(Future::completed(1).or_timeout(Duration::ZERO).join().unwrap(), 1);
    });
}

#[test]
fn finishing_first_removes_the_timer() {
    let check = |settle: fn()| {
        let (drops, (promise, future)) = (Drops::default(), Future::pending());
        let future = future.complete_on_timeout(Some(drops.token()), HOUR);
        settle();
        promise.complete(None);
        settle();
        assert_eq!(drops.count(), 1);
        assert!(future.join().unwrap().is_none());
    };
    check(|| ());
    simulated(move || check(settle));
}

#[test]
fn a_stage_that_waits_after_a_timeout_delays_no_other_timeout() {
    let (gate, [(_first, slow), (_second, quick)]) =
        (Arc::new(CountDownLatch::new(1)), [(); 2].map(|()| Future::<()>::pending()));
    let (held, (_third, distant)) = (gate.clone(), Future::<()>::pending());
    let distant = distant.or_timeout(HOUR);
    let slow = slow.or_timeout(20 * MILLI).handle(move |_| is_virtual().then(|| held.wait()));
    assert_eq!(reason(quick.or_timeout(25 * MILLI)), CancelReason::Deadline);
    gate.count_down();
    assert!(slow.join().unwrap().is_none_or(|waited| waited.is_ok()));
    assert!(distant.cancel());
}

/// Ringing can park the alarms' thread: to start the default runtime, or as here in a destructor.
#[test]
fn a_timeout_that_is_set_while_another_rings_is_kept() {
    struct ParksTheClock(mpsc::Sender<bool>);
    impl Drop for ParksTheClock {
        fn drop(&mut self) {
            let is_clock = std::thread::current().name() == Some("loomlet-timers");
            self.0.send(is_clock).unwrap();
            is_clock.then(std::thread::park);
        }
    }
    passes_alone(&[], || {
        let [(_first, distant), (_second, near)] = [(); 2].map(|()| Future::<()>::pending());
        let _distant = distant.or_timeout(HOUR);
        let outlives_its_runtime = |limit| {
            let (sender, receiver) = mpsc::channel();
            let held = ParksTheClock(sender);
            let runtime =
                Runtime::builder().parallelism(1).on_pinned(move |_| _ = black_box(&held));
            let (_promise, future) = Future::<()>::pending();
            runtime.build().unwrap().run(|| drop(future.or_timeout(limit)));
            receiver.recv().unwrap()
        };
        assert!((4..14).map(|power| MILLI * (1 << power)).any(outlives_its_runtime));
        assert_eq!(timeout(10 * SECOND, || near.or_timeout(MILLI).wait()), Ok(()));
    });
}

#[test]
fn a_timeout_that_outlives_its_runtime_survives_a_hooks_panicking_destructor() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let (bomb, (promise, future)) = (Bomb, Future::pending());
    let runtime = Runtime::builder().parallelism(1).on_pinned(move |_| _ = black_box(&bomb));
    let future = runtime.build().unwrap().run(|| future.or_timeout(HOUR));
    promise.complete(7);
    assert!(matches!(future.try_join(), Ok(Ok(7))));
}

#[test]
fn stages_after_a_timeout_run_on_a_virtual_thread_of_the_callers_runtime() {
    runtime(1).run(|| {
        let (_promise, future) = Future::<()>::pending();
        let seen = future.or_timeout(MILLI).handle(|_| (is_virtual(), std::thread::current().id()));
        assert!(!seen.is_done());
        assert_eq!(seen.join().unwrap(), (true, std::thread::current().id()));
    });
}

#[test]
fn a_timeout_stops_work_that_never_gives_up_its_carrier() {
    runtime(2).run(|| {
        let busy = Future::<()>::supply_async(|| {
            loop {
                check_cancelled()?;
            }
        });
        assert_eq!(reason(busy.or_timeout(5 * MILLI)), CancelReason::Deadline);
    });
}

#[test]
fn closing_a_runtime_cancels_its_futures() {
    let (log, runtime) = (Log::new(), runtime(1));
    let (work, stage, delayed) = runtime.run(|| {
        let work = endless::<u8>(&log);
        loomlet::yield_now().unwrap();
        let stage = Future::run_async(|| ()).try_then_apply(|()| Ok(sleep(Duration::MAX)?));
        let futures = (work, stage, after(HOUR, Ok(1)));
        loomlet::yield_now().unwrap();
        futures
    });
    drop(runtime);
    assert_eq!(log.take(), [CancelReason::Shutdown]);
    assert_eq!([reason(stage), reason(delayed)], [CancelReason::Shutdown; 2]);
    assert_eq!(
        work.handle(|input| (input.is_err(), check_cancelled())).join().unwrap(),
        (true, Ok(()))
    );
}
