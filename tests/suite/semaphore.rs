//! Counting, fairness and cancellation of permits.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loomlet::sync::{OwnedPermit, Semaphore};
use loomlet::{CancelReason, Cancelled, JoinHandle, scope, sleep, spawn, timeout, yield_now};

use crate::common::*;

/// A thread that has asked for `count` permits, and has them or is queued.
fn ask(semaphore: &Arc<Semaphore>, count: usize) -> JoinHandle<Result<OwnedPermit, Cancelled>> {
    let semaphore = semaphore.clone();
    let thread = spawn(move || semaphore.acquire_many_owned(count));
    settle();
    thread
}

fn shared(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

#[test]
fn permits_are_never_exceeded_or_lost_among_carriers_os_threads_and_deadlines() {
    let (semaphore, held) = (Semaphore::new(3), AtomicUsize::new(0));
    let contend = |seed: usize| {
        for round in seed..seed + 300 {
            let count = 1 + round % 2;
            let patience = if round % 3 == 0 { HOUR } else { (round % 50) as u32 * MILLI / 1000 };
            let Ok(_permit) = timeout(patience, || semaphore.acquire_many(count)) else { continue };
            assert!(held.fetch_add(count, SeqCst) + count <= 3);
            yield_now()?;
            held.fetch_sub(count, SeqCst);
        }
        Ok::<(), Cancelled>(())
    };
    std::thread::scope(|os| {
        os.spawn(|| contend(0).unwrap());
        let fork_all = || scope(|s| Ok((1..12).for_each(|seed| _ = s.fork(move || contend(seed)))));
        runtime(2).run(fork_all).unwrap();
    });
    assert_eq!((semaphore.available_permits(), semaphore.queue_length()), (3, 0));
}

#[test]
fn permits_can_be_added_forgotten_and_drained() {
    let semaphore = shared(1);
    semaphore.add_permits(5);
    let permit = semaphore.acquire_many(2).unwrap();
    assert_eq!((permit.count(), semaphore.available_permits()), (2, 4));
    permit.forget();
    semaphore.acquire_owned().unwrap().forget();
    let owned = semaphore.try_acquire_owned().unwrap();
    assert_eq!((semaphore.drain_permits(), semaphore.available_permits()), (2, 0));
    assert!(semaphore.try_acquire().is_none());
    spawn(move || drop(owned)).join().unwrap();
    assert_eq!(semaphore.available_permits(), 1);
}

#[test]
fn a_debt_is_paid_before_anyone_is_served() {
    simulated(|| {
        let semaphore = shared(1);
        let held = semaphore.acquire().unwrap();
        semaphore.remove_permits(2);
        assert!(semaphore.try_acquire_many(0).is_none());
        let waiter = ask(&semaphore, 1);
        drop(held);
        semaphore.add_permits(1);
        assert_eq!((semaphore.drain_permits(), semaphore.queue_length()), (0, 1));
        semaphore.add_permits(1);
        drop(waiter.join().unwrap().unwrap());
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[test]
fn a_large_request_takes_nothing_early_and_nobody_passes_it() {
    simulated(|| {
        let semaphore = shared(0);
        let (large, small) = (ask(&semaphore, 3), ask(&semaphore, 1));
        semaphore.add_permits(2);
        assert!(semaphore.try_acquire().is_none());
        assert!(timeout(SECOND, || semaphore.acquire()).is_err());
        assert_eq!((semaphore.available_permits(), semaphore.queue_length()), (2, 2));
        semaphore.add_permits(1);
        settle();
        assert!(large.is_finished() && !small.is_finished());
        assert_eq!(large.join().unwrap().unwrap().count(), 3);
        assert!(small.join().unwrap().is_ok());
    });
}

#[test]
fn a_cancelled_waiter_makes_way_for_those_behind_it() {
    simulated(|| {
        let semaphore = shared(2);
        let (large, small) = (ask(&semaphore, 3), ask(&semaphore, 1));
        large.cancel();
        let _permit = small.join().unwrap().unwrap();
        assert!(large.join().unwrap().is_err());
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[test]
fn one_release_serves_all_the_waiters_that_it_suffices_for() {
    simulated(|| {
        let semaphore = shared(0);
        let waiters: Vec<_> = (0..101).map(|_| ask(&semaphore, 1)).collect();
        assert_eq!(semaphore.queue_length(), 101);
        semaphore.add_permits(100);
        settle();
        assert_eq!(waiters.iter().position(|waiter| !waiter.is_finished()), Some(100));
        assert_eq!(semaphore.queue_length(), 1);
    });
}

#[test]
fn a_permit_that_races_a_cancel_is_kept_in_either_order() {
    simulated(|| {
        for releases_first in [true, false] {
            let semaphore = shared(0);
            let (first, second) = (ask(&semaphore, 1), ask(&semaphore, 1));
            semaphore.add_permits(usize::from(releases_first));
            first.cancel();
            semaphore.add_permits(usize::from(!releases_first));
            let granted = first.join().unwrap();
            assert!(granted.is_ok() && !second.is_finished());
            drop(granted);
            drop(second.join().unwrap().unwrap());
            assert_eq!(semaphore.available_permits(), 1);
        }
    });
}

#[test]
fn a_greedy_holder_goes_behind_those_who_wait() {
    simulated(|| {
        let (semaphore, turns) = (Semaphore::new(1), Mutex::new(String::new()));
        let take_turns = |name| {
            (0..3).try_for_each(|_| {
                let _permit = semaphore.acquire()?;
                turns.lock().unwrap().push(name);
                sleep(SECOND)
            })
        };
        let forked = scope(|s| {
            for name in ['a', 'b', 'c'] {
                s.fork(move || take_turns(name));
                settle();
            }
            Ok(())
        });
        assert_eq!((forked, &*turns.into_inner().unwrap()), (Ok(()), "abcabcabc"));
    });
}

#[test]
fn a_cancelled_caller_takes_no_free_permit() {
    let semaphore = Semaphore::new(1);
    assert!(timeout(Duration::ZERO, || semaphore.acquire()).is_err());
    assert_eq!(semaphore.available_permits(), 1);
}

#[test]
fn more_permits_than_can_be_counted_are_refused() {
    let full = Semaphore::new(Semaphore::MAX_PERMITS);
    let held = full.acquire().unwrap();
    let messages = [
        misuse(|| Semaphore::new(usize::MAX)),
        misuse(|| full.add_permits(1)),
        misuse(|| full.remove_permits(usize::MAX)),
        misuse(|| full.acquire_many(usize::MAX)),
    ];
    assert!(messages.iter().all(|message| message.contains("MAX_PERMITS")));
    assert!(full.try_acquire_many(usize::MAX).is_none());
    drop(held);
    assert_eq!(full.available_permits(), Semaphore::MAX_PERMITS);
}

#[test]
fn split_permits_go_back_separately() {
    let semaphore = Semaphore::new(3);
    let mut rest = semaphore.acquire_many(3).unwrap();
    assert!(rest.split(4).is_none() && rest.split(usize::MAX).is_none());
    drop(rest.split(1));
    assert_eq!((rest.count(), semaphore.available_permits()), (2, 1));
    drop(rest);
    assert_eq!(semaphore.available_permits(), 3);
}

#[test]
fn closing_refuses_waiters_and_newcomers_but_leaves_held_permits_alone() {
    simulated(|| {
        let semaphore = shared(2);
        let held = semaphore.acquire().unwrap();
        let waiters = Vec::from_iter((0..40).map(|_| ask(&semaphore, 2)));
        semaphore.close();
        for refused in waiters.into_iter().chain([ask(&semaphore, 1)]) {
            assert_eq!(refused.join().unwrap().unwrap_err().reason(), CancelReason::Closed);
        }
        assert!(semaphore.is_closed() && semaphore.try_acquire().is_none());
        drop(held);
        assert_eq!((semaphore.available_permits(), yield_now()), (2, Ok(())));
    });
}

#[test]
fn permits_of_one_semaphore_can_be_merged() {
    let (semaphore, other) = (shared(5), shared(1));
    let (mut borrowed, mut owned) =
        (semaphore.acquire().unwrap(), semaphore.try_acquire_many_owned(3).unwrap());
    borrowed.merge(semaphore.acquire().unwrap());
    let part = owned.split(2).unwrap();
    assert!(owned.split(2).is_none() && semaphore.try_acquire_many_owned(1).is_none());
    owned.merge(part);
    assert_eq!((borrowed.count(), owned.count(), semaphore.available_permits()), (2, 3, 0));
    assert!(misuse(|| borrowed.merge(other.acquire().unwrap())).contains("different semaphores"));
    assert!(
        misuse(|| owned.merge(other.acquire_owned().unwrap())).contains("different semaphores")
    );
    drop((borrowed, owned));
    assert_eq!((semaphore.available_permits(), other.available_permits()), (5, 1));
}
