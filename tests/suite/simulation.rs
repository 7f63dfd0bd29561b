use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use loomlet::sync::Semaphore;
use loomlet::testing::{explore, simulate};
use loomlet::{Cancelled, VCompletableFuture, scope, sleep, spawn, time, timeout, yield_now};

use crate::common::*;

fn schedule(seed: u64) -> Vec<u32> {
    simulate(seed, || {
        let order = Mutex::new(Vec::new());
        scope(|s| -> Result<(), Cancelled> {
            for id in 0..5 {
                let order = &order;
                s.fork(move || {
                    (0..3).try_for_each(|_| {
                        order.lock().unwrap().push(id);
                        yield_now()
                    })
                });
            }
            Ok(())
        })
        .unwrap();
        order.into_inner().unwrap()
    })
}

#[test]
fn a_seed_repeats_its_schedule_and_seeds_differ() {
    assert_eq!(schedule(7), schedule(7));
    assert!((0..20).map(schedule).collect::<HashSet<_>>().len() > 15);
}

#[test]
fn the_clock_jumps_to_each_timer_exactly() {
    simulated(|| {
        let start = time::now();
        assert!(timeout(HOUR, || sleep(2 * HOUR)).unwrap_err().is_timeout());
        sleep(MILLI).unwrap();
        assert_eq!(time::now() - start, HOUR + MILLI);
    });
}

#[test]
fn a_wait_that_is_due_at_the_very_first_moment_ends() {
    simulated(|| {
        let (_promise, never) = VCompletableFuture::<()>::pending();
        assert!(never.or_timeout(Duration::ZERO).join().unwrap_err().is_timeout());
        VCompletableFuture::supply_after(Duration::ZERO, || Ok(())).join().unwrap();
    });
}

#[test]
fn threads_left_behind_are_cancelled_and_end() {
    let drops = Drops::default();
    let token = drops.token();
    simulate(0, || {
        spawn(move || (sleep(Duration::MAX), token));
        settle();
    });
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_deadlock_fails_at_once() {
    let message = panic_message(|| simulate(3, || drop(Semaphore::new(0).acquire())));
    assert!(message.contains("seed 3 is stuck"), "{message}");
}

#[test]
fn explore_names_a_seed_that_repeats_the_failure() {
    let racy = || {
        let flag = AtomicBool::new(false);
        scope(|s| -> Result<(), Cancelled> {
            s.fork(|| Ok(flag.swap(true, SeqCst)));
            s.fork(|| {
                assert!(flag.load(SeqCst), "read before write");
                Ok(())
            });
            Ok(())
        })
        .unwrap();
    };
    let message = panic_message(|| explore(0..50, racy));
    assert!(message.contains("read before write"), "{message}");
    let seed = message.split(' ').nth(1).unwrap().parse().unwrap();
    assert_eq!(panic_message(|| simulate(seed, racy)), "read before write");
}

#[test]
fn an_executor_in_a_static_outlives_the_simulation_that_built_it() {
    static JOBS: std::sync::LazyLock<loomlet::VirtualThreadPerTaskExecutor> =
        std::sync::LazyLock::new(loomlet::VirtualThreadPerTaskExecutor::new);
    simulated(|| {
        let start = time::now();
        JOBS.submit(|| Ok(sleep(HOUR)?)).join().unwrap();
        assert_eq!(time::now() - start, HOUR);
    });
    assert_eq!(JOBS.submit(|| Ok(7)).join().unwrap(), 7);
}
