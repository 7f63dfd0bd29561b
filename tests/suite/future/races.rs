//! Real races, between carriers and OS threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use loomlet::{VCompletableFuture as Future, channel};

use crate::common::*;

const ROUNDS: usize = 5000;

#[test]
fn completing_races_attaching_and_cancelling_with_one_winner() {
    let (drops, clean_ups) = (Drops::default(), Arc::new(AtomicUsize::new(0)));
    let (hand_over, promises) = channel::bounded::<loomlet::Promise<Token>>(1);
    std::thread::scope(|s| {
        s.spawn(|| {
            while let Ok(promise) = promises.recv() {
                promise.complete(drops.token());
            }
        });
        runtime(2).run(|| {
            for round in 0..ROUNDS {
                let (promise, future) = Future::pending();
                hand_over.send(promise).unwrap();
                let clean_ups = clean_ups.clone();
                let future = future
                    .then_compose(|token| Future::any_of([Future::completed(token)]))
                    .when_complete(move |_| _ = clean_ups.fetch_add(1, SeqCst));
                (0..round % 200).for_each(|_| std::hint::spin_loop());
                assert_eq!(future.cancel(), future.join().is_err());
            }
        });
        drop(hand_over);
    });
    until(|| clean_ups.load(SeqCst) >= ROUNDS && drops.count() >= ROUNDS);
    assert_eq!((clean_ups.load(SeqCst), drops.count()), (ROUNDS, ROUNDS));
}

#[test]
fn chains_on_two_carriers_all_arrive() {
    let runtime = runtime(2);
    let chains = || {
        Future::all_of((0..ROUNDS).map(|n| {
            let first = Future::supply_async(move || Ok(n)).then_apply(|n| n + 1).shared();
            let second = first.clone().then_compose(|n| Future::supply_async(move || Ok(n)));
            first.on_new_thread().then_combine(second, |a, b| a + b).or_timeout(HOUR)
        }))
    };
    for values in [runtime.run(|| chains().join()), chains().join()] {
        assert!(values.unwrap().into_iter().eq((1..=ROUNDS).map(|n| 2 * n)));
    }
}

#[test]
fn timeouts_that_race_their_work_lose_no_value() {
    let drops = Drops::default();
    let racers = (0..ROUNDS as u64).map(|round| {
        let (value, fallback) = (drops.token(), drops.token());
        let limit = Duration::from_micros(round % 50);
        Future::supply_async(|| Ok(value)).complete_on_timeout(fallback, limit)
    });
    let winners = Future::all_of(racers).join().unwrap();
    until(|| drops.count() >= ROUNDS);
    assert_eq!((winners.len(), drops.count()), (ROUNDS, ROUNDS));
}
