//! Long chains and wide fans, on a small stack. Work that grew faster than its length would not end.

use std::future::Future as _;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use loomlet::{CancelReason, Promise, Runtime, VCompletableFuture as Future};

use super::{failure, reason};
use crate::common::*;

const MILLION: usize = 1_000_000;
/// For shapes that take several objects for each step.
const MANY: usize = 50_000;

fn on_a_small_stack(f: impl FnOnce() + Send) {
    // AddressSanitizer makes each frame several times larger.
    let size = if cfg!(loomlet_asan) { 512 << 10 } else { 128 << 10 };
    Runtime::builder().parallelism(1).stack_size(size).build().unwrap().run(f);
}

fn chain(
    length: usize,
    extend: impl Fn(Future<usize>) -> Future<usize>,
) -> (Promise<usize>, Future<usize>) {
    let (promise, first) = Future::pending();
    (promise, (0..length).fold(first, |future, _| extend(future)))
}

/// Completes, fails, cancels and drops chains in which each step adds one.
fn ends_in_every_way(length: usize, extend: impl Fn(Future<usize>) -> Future<usize> + Sync) {
    on_a_small_stack(|| {
        let (promise, last) = chain(length, &extend);
        promise.complete(0);
        assert_eq!(last.try_join().unwrap().unwrap(), length);

        let (promise, last) = chain(length, &extend);
        promise.fail("x");
        assert_eq!(failure(last).to_string(), "x");

        let (promise, last) = chain(length, &extend);
        last.cancel();
        assert!(promise.is_abandoned());
        assert_eq!(reason(last), CancelReason::Requested);

        let (drops, (promise, last)) = (Drops::default(), chain(length, &extend));
        let token = drops.token();
        drop(last.handle(move |_| drop(token)));
        drop(promise);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_million_stages_end_in_every_way() {
    ends_in_every_way(MILLION, |future| future.then_apply(|n| n + 1));
}

#[test]
fn deeply_nested_combinators_end_in_every_way() {
    let add = |future: Future<usize>| future.then_apply(|n| n + 1);
    ends_in_every_way(MANY / 5, |future| add(Future::any_of([future])));
    ends_in_every_way(MANY / 5, |future| add(Future::completed(()).then_compose(|()| future)));
    ends_in_every_way(MANY / 5, |future| future.shared().then_apply(|n| n + 1));
    ends_in_every_way(MANY / 5, |future| add(future.or_timeout(HOUR)));
}

#[test]
fn deeply_nested_sharing_is_abandoned_when_dropped() {
    on_a_small_stack(|| {
        let (promise, last) = chain(MANY, |future| future.shared().into());
        drop(last);
        assert!(promise.is_abandoned());
    });
}

#[test]
fn a_million_step_compose_loop_ends() {
    fn count(from: usize) -> Future<usize> {
        let next = Future::completed(from + 1);
        if from + 1 == MILLION { next } else { next.then_compose(count) }
    }
    on_a_small_stack(|| assert_eq!(count(0).try_join().unwrap().unwrap(), MILLION));
}

#[test]
fn an_endless_compose_loop_keeps_its_memory_and_can_be_cancelled() {
    fn resident_pages() -> usize {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        statm.split(' ').nth(1).unwrap().parse().unwrap()
    }
    fn poll(drops: Drops) -> Future<()> {
        let token = drops.token();
        Future::run_async(move || drop(token)).then_compose(move |()| poll(drops))
    }
    passes_alone(&[], || {
        runtime(1).run(|| {
            let rounds = Drops::default();
            let endless = poll(rounds.clone());
            until(|| rounds.count() > 1000);
            let before = resident_pages();
            until(|| rounds.count() > 100_000);
            assert!(resident_pages() < before + 1000);
            endless.cancel();
            let stopped = rounds.count();
            (0..100).for_each(|_| loomlet::yield_now().unwrap());
            assert!(rounds.count() <= stopped + 1);
        });
    });
}

/// Futures whose stages each complete the next, and then call `and_then`.
fn relay(length: usize, and_then: fn()) -> (Promise<usize>, Future<usize>) {
    chain(length, |future| {
        let (promise, next) = Future::pending();
        drop(future.then_accept(move |n| (promise.complete(n + 1), and_then()).1));
        next
    })
}

#[test]
fn callbacks_that_each_complete_the_next_all_run_before_the_first_returns() {
    on_a_small_stack(|| {
        let (first, last) = relay(2 * MANY, || ());
        first.complete(0);
        assert_eq!(last.try_join().unwrap().unwrap(), 2 * MANY);
    });
}

#[test]
fn callbacks_that_also_wait_stay_shallow() {
    on_a_small_stack(|| {
        let (first, last) = relay(2000, || loomlet::yield_now().unwrap());
        first.complete(0);
        assert_eq!(last.join().unwrap(), 2000);
    });
}

#[test]
fn a_stage_at_any_depth_can_join_what_it_has_just_completed() {
    fn nest(depth: usize) -> usize {
        let step = move |()| if depth == 0 { 0 } else { nest(depth - 1) + 1 };
        Future::completed(()).then_apply(step).join().unwrap()
    }
    simulated(|| assert_eq!(nest(100), 100));
    assert_eq!(nest(100), 100);
}

#[test]
fn all_of_takes_a_million_inputs() {
    on_a_small_stack(|| {
        let (promises, futures): (Vec<_>, Vec<_>) = (0..MILLION).map(|_| Future::pending()).unzip();
        let all = Future::all_of(futures);
        promises.into_iter().enumerate().rev().for_each(|(n, promise)| promise.complete(n));
        assert!(all.join().unwrap().into_iter().eq(0..MILLION));
    });
}

/// Has `future` call `action` when it wakes whoever awaits it.
fn on_wake<T: 'static>(future: &mut Future<T>, action: impl FnOnce() + Send + 'static) {
    struct Once<F>(Mutex<Option<F>>);
    impl<F: FnOnce()> Wake for Once<F> {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take().unwrap()();
        }
    }
    let waker = Waker::from(Arc::new(Once(Mutex::new(Some(action)))));
    assert!(Pin::new(future).poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn wakers_that_each_keep_the_next_promise_do_not_nest() {
    passes_alone(&[], || {
        on_a_small_stack(|| {
            let (mut next, last) = Future::pending();
            let mut awaited = Vec::new();
            for _ in 0..MANY {
                let (promise, mut future) = Future::pending();
                let next = std::mem::replace(&mut next, promise);
                on_wake(&mut future, || next.complete(()));
                awaited.push(future);
            }
            next.complete(());
            assert!(last.is_done());
        });
    });
}

#[test]
fn a_value_that_its_woken_reader_leaves_cannot_unwind_the_completer() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let ((promise, mut future), home) = (Future::pending(), Arc::new(Mutex::new(None)));
    let reader = home.clone();
    on_wake(&mut future, move || *reader.lock().unwrap() = None);
    *home.lock().unwrap() = Some(future);
    promise.complete(Bomb);
    assert!(home.lock().unwrap().is_none());
}
