//! Making and reading futures, and stages with one input.

use std::num::ParseIntError;

use loomlet::future::{BrokenPromise, FutureState};
use loomlet::{
    Error, ScopedValue, VCompletableFuture as Future, check_cancelled, is_virtual, sleep, spawn,
    thread, time, timeout,
};

use super::{Log, after, failure};
use crate::common::*;

fn here() -> u64 {
    thread::current().id()
}

#[test]
fn finished_futures_are_done_from_the_start() {
    let (good, bad) = (Future::completed(1), Future::<u8>::failed("no"));
    assert_eq!((good.state(), bad.state()), (FutureState::Succeeded, FutureState::Failed));
    assert_eq!(good.try_join().unwrap().unwrap(), 1);
    assert_eq!(bad.try_join().unwrap().unwrap_err().to_string(), "no");
}

#[test]
fn reading_without_waiting_completes_nothing() {
    let (promise, future) = Future::pending();
    let future = future.try_join().unwrap_err();
    assert_eq!((future.state(), future.is_done()), (FutureState::Pending, false));
    promise.complete([7_u128; 9]);
    assert_eq!(future.join().unwrap(), [7; 9]);
}

#[test]
fn work_starts_on_a_virtual_thread_though_nobody_waits() {
    let (report, reports) = std::sync::mpsc::channel();
    drop(Future::run_async(move || report.send(is_virtual()).unwrap()));
    assert_eq!(reports.recv(), Ok(true));
}

#[test]
fn a_delayed_start_counts_from_each_call() {
    simulated(|| {
        for _ in 0..2 {
            let start = time::now();
            let began = Future::supply_after(HOUR, || Ok(time::now()));
            sleep(SECOND).unwrap();
            assert_eq!(began.join().unwrap() - start, HOUR);
        }
    });
}

#[test]
fn values_pass_through_each_kind_of_stage() {
    let log = Log::new();
    let (accepted, ran) = (log.writer(), log.writer());
    let future = Future::supply_async(|| Ok("20"))
        .try_then_apply(|text| Ok(text.parse::<u32>()?))
        .then_apply(|n| n + 1)
        .then_compose(|n| Future::supply_async(move || Ok(n * 2)))
        .exceptionally(|_| unreachable!())
        .exceptionally_compose(|_| unreachable!())
        .then_accept(accepted)
        .then_run(move || ran(0));
    future.join().unwrap();
    assert_eq!(log.take(), [42, 0]);
}

#[test]
fn values_and_closures_may_have_any_size_and_alignment() {
    #[repr(align(256))]
    struct Aligned([u8; 4096]);
    let is_intact = |it: &Aligned| std::ptr::from_ref(it).is_aligned() && it.0 == [7; 4096];
    let captured = Aligned([7; 4096]);
    let future = Future::run_async(|| ()).then_apply(|()| captured);
    assert!(future.then_apply(move |value| is_intact(&value)).join().unwrap());
}

#[test]
fn a_failure_skips_stages_and_arrives_unwrapped() {
    let cause = || "x".parse::<u8>().unwrap_err();
    let (promise, by_hand) = Future::<u8>::pending();
    promise.fail(cause());
    let sources = [
        by_hand,
        Future::supply_async(move || Err(cause().into())),
        Future::completed(1).then_compose(move |_| Future::failed(cause())),
    ];
    for source in sources {
        let last = source
            .then_apply(|_| -> u8 { unreachable!() })
            .then_compose(|_| -> Future<u8> { unreachable!() })
            .try_handle(|input| Ok(input?))
            .then_run(|| unreachable!());
        assert_eq!(failure(last).downcast_ref::<ParseIntError>(), Some(&cause()));
    }
}

#[test]
fn handlers_see_values_failures_and_cancellations() {
    let (_promise, cancelled) = Future::pending();
    cancelled.cancel();
    let describe = |future: Future<u8>| {
        future.handle(|input| (input.map_err(|error| error.is_cancelled()), check_cancelled()))
    };
    let seen = [Future::completed(1), Future::failed("x"), cancelled].map(describe);
    let seen = seen.map(|future| future.join().unwrap());
    assert_eq!(seen, [(Ok(1), Ok(())), (Err(false), Ok(())), (Err(true), Ok(()))]);
}

#[test]
fn recovery_replaces_a_failure() {
    assert_eq!(Future::failed("abc").exceptionally(|e| e.to_string().len()).join().unwrap(), 3);
    let retried = Future::failed("x").exceptionally_compose(|_| Future::supply_async(|| Ok(2)));
    assert_eq!(retried.join().unwrap(), 2);
    let again = Future::<u8>::failed("x").exceptionally_compose(|_| Future::failed("y"));
    assert_eq!(failure(again).to_string(), "y");
}

#[test]
fn a_panic_fails_its_own_future_and_spares_the_completer() {
    let (promise, source) = Future::pending();
    let source = source.shared();
    let broken = source.clone().then_apply(|_: u8| -> u8 { panic!("in a stage") });
    let fine = source.then_apply(|n| n + 1);
    promise.complete(1);
    assert!(matches!(failure(broken), Error::Panicked(panic) if panic.message() == "in a stage"));
    assert_eq!(fine.join().unwrap(), 2);
    assert!(matches!(failure(Future::run_async(|| panic!("in work"))), Error::Panicked(_)));
}

#[test]
fn a_panicking_clean_up_replaces_a_value_but_not_a_failure() {
    unread_failures("");
    let passed = Future::completed(1).when_complete(|input| assert!(matches!(input, Ok(1))));
    assert_eq!(passed.join().unwrap(), 1);
    let replaced = Future::completed(1).when_complete(|_| panic!("first clean-up"));
    assert!(matches!(failure(replaced), Error::Panicked(_)));
    let kept = Future::<u8>::failed("x").when_complete(|_| panic!("second clean-up"));
    assert_eq!(failure(kept).to_string(), "x");
    assert_eq!((unread_failures("first clean-up"), unread_failures("second clean-up")), (0, 1));
}

#[test]
fn a_stage_runs_on_the_completer_or_else_on_the_attacher() {
    let (promise, future) = Future::pending();
    let mut early = future.then_apply(|()| here());
    let completer = spawn(move || (promise.complete(()), here()).1).join().unwrap();
    assert!(early.is_done() && early.wait().is_ok());
    let late = early.then_apply(|early| (early, here()));
    assert_eq!(late.try_join().unwrap().unwrap(), (completer, here()));
}

#[test]
fn only_the_next_stage_moves_to_a_new_thread() {
    let mut moved = Future::completed(()).on_new_thread().then_apply(|()| (here(), is_virtual()));
    moved.wait().unwrap();
    let ((there, was_virtual), next) = moved.then_apply(|first| (first, here())).join().unwrap();
    assert!(there != here() && was_virtual);
    assert_eq!(next, here());

    let both =
        Future::completed(1).on_new_thread().then_combine(Future::completed(2), |_, _| here());
    assert_ne!(both.join().unwrap(), here());
}

#[test]
fn a_moved_stage_stays_on_the_runtime_where_it_was_attached() {
    let home = runtime(1);
    let carrier = home.run(|| std::thread::current().id());
    let (promise, future) = Future::pending();
    let moved = home.run(|| future.on_new_thread().then_apply(|()| std::thread::current().id()));
    promise.complete(());
    assert_eq!(moved.join().unwrap(), carrier);
}

#[test]
fn a_stage_sees_the_bindings_of_the_place_where_it_was_attached() {
    static NAME: ScopedValue<&str> = ScopedValue::new();
    assert_eq!(NAME.run("a", || Future::supply_async(|| Ok(NAME.get()))).join().unwrap(), "a");

    let (promise, future) = Future::pending();
    let bound = NAME.run("b", || future.then_apply(|()| NAME.try_get()));
    let unbound = bound.then_apply(|first| (first, NAME.try_get()));
    let moved = NAME.run("c", || unbound.on_new_thread().then_apply(|both| (both, NAME.get())));
    NAME.run("completer", || promise.complete(()));
    assert_eq!(moved.join().unwrap(), ((Some("b"), None), "c"));
}

#[test]
fn futures_inherit_no_deadline_from_maker_attacher_or_completer() {
    simulated(|| {
        let (promise, future) = Future::pending();
        let waiting = future.then_apply(|()| sleep(SECOND));
        let futures = timeout(MILLI, || {
            let work = Future::supply_async(|| Ok(sleep(SECOND)));
            promise.complete(());
            [work, waiting, Future::completed(()).then_apply(|()| sleep(SECOND))]
        });
        assert_eq!(Future::all_of(futures).join().unwrap(), [Ok(()); 3]);
    });
}

#[test]
fn a_dropped_promise_fails_its_future() {
    let (promise, future) = Future::<u8>::pending();
    drop(promise);
    assert!(failure(future).downcast_ref::<BrokenPromise>().is_some());
}

#[test]
fn a_promise_lost_to_a_panic_fails_its_future_away_from_the_unwinding() {
    let (promise, future) = Future::<u8>::pending();
    let seen = future.handle(|input| (input.is_err(), is_virtual(), std::thread::panicking()));
    let callback = Future::completed(()).then_run(move || panic!("lost {promise:?}"));
    assert!(matches!(failure(callback), Error::Panicked(_)));
    assert_eq!(seen.join().unwrap(), (true, true, false));
}

#[test]
fn only_failures_that_nobody_reads_reach_the_hook() {
    unread_failures("");
    loomlet::testing::simulate(1, || {
        drop(after::<u8>(SECOND, Err("detached future")).then_apply(|n| n));
        drop(Future::<u8>::failed("dropped future"));
        drop(Future::<u8>::failed("recovered future").exceptionally(|_| 0));
        failure(Future::<u8>::failed("joined future"));
        sleep(HOUR).unwrap();
    });
    let markers = ["detached future", "dropped future", "recovered future", "joined future"];
    assert_eq!(markers.map(unread_failures), [1, 1, 0, 0]);
}

#[test]
fn an_unread_failure_is_printed_by_default_with_its_site() {
    let exit = in_child("unread", &[], || {
        drop(Future::<u8>::failed("the disk is full"));
        let (promise, future) = Future::<u8>::pending();
        drop((future, promise));
        let (_promise, future) = Future::<u8>::pending();
        future.cancel();
    });
    let stderr = exit.unwrap().stderr;
    assert!(stderr.contains("the disk is full") && stderr.contains(file!()), "{stderr}");
    assert_eq!(stderr.matches("nobody read").count(), 1, "{stderr}");
}

#[test]
fn a_destructor_that_panics_strands_no_future() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let (promise, future) = Future::pending();
    let all = Future::all_of([Future::completed(Bomb), future]);
    promise.fail("x");
    assert_eq!(failure(all).to_string(), "x");

    let (bomb, (promise, future)) = (Bomb, Future::<u8>::pending());
    assert!(future.then_run(move || drop(bomb)).cancel());
    assert!(promise.is_abandoned());
}
