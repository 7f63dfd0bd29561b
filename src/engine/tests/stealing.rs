//! When a carrier may take another's unstarted threads.

use std::sync::atomic::Ordering::Relaxed;

use super::fixture::{MICRO, MILLI, advance, empty_task, sample, sample_turns, with_carriers};
use crate::engine::carrier::remote::{Offer, Remote};
use crate::engine::fiber::table::Fibers;
use crate::engine::scheduler::run::Scheduler;
use crate::engine::time::clock::Moment;
use crate::error::CancelReason;

#[test]
fn threads_are_offered_once_moving_them_saves_more_than_a_wake_up_costs() {
    for (cost, waits, threads_before_offer) in [
        (MICRO / 2, false, None),
        (12 * MICRO, false, Some(9)),
        (20 * MICRO, true, None),
        (55 * MICRO, true, Some(3)),
    ] {
        with_carriers(2, move |[owner, thief]| {
            sample(owner, 32, cost, waits);
            let push_and_steal = |_| {
                owner.push(empty_task());
                thief.steal(Offer::Surplus)
            };
            assert_eq!((0..1000).position(push_and_steal), threads_before_offer, "{cost:?}");
        });
    }
}

#[test]
fn a_costly_thread_with_short_turns_is_stolen_only_after_a_short_while() {
    for (turn, micros_until_stolen) in [(4 * MICRO, 100), (6 * MICRO, 0)] {
        with_carriers(2, move |[owner, thief]| {
            sample_turns(owner, &empty_task(), turn);
            owner.push(empty_task());
            let steal_or_wait = |_| {
                Moment::refresh();
                advance(MICRO);
                assert!(thief.can_steal(Offer::Surplus), "the thief must stay awake");
                thief.steal(Offer::Surplus)
            };
            assert_eq!((0..1000).position(steal_or_wait), Some(micros_until_stolen));
        });
    }
}

#[test]
fn a_busy_carrier_steals_only_from_one_that_is_behind() {
    with_carriers(2, |[owner, thief]| {
        owner.push(empty_task());
        assert_eq!(owner.remote.offer(), Offer::Surplus);
        assert!(!thief.steal(Offer::Behind));
        owner.remote.raise_offer(Offer::Behind);
        assert!(thief.steal(Offer::Behind));
        assert_eq!((owner.remote.offer(), thief.remote.local_len()), (Offer::None, 1));
    });
}

#[test]
fn any_carrier_steals_the_assigned_threads_of_one_that_is_stuck_or_has_left() {
    let troubles: [fn(&Remote); 2] =
        [|it| it.load.is_stuck.store(true, Relaxed), |it| it.os_thread.store(0, Relaxed)];
    for trouble in troubles {
        with_carriers(2, move |[owner, thief]| {
            owner.remote.assign(empty_task());
            assert!(!thief.steal(Offer::Surplus));
            trouble(&owner.remote);
            assert!(owner.runtime.has_work_for_idle() && thief.steal(Offer::Stuck));
        });
    }
}

#[test]
fn an_idle_carrier_steals_half_the_assigned_threads_of_an_overloaded_one() {
    with_carriers(2, |[owner, thief]| {
        (0..10).for_each(|_| owner.remote.assign(empty_task()));
        owner.remote.set_overloaded(true);
        assert!(!thief.steal(Offer::Behind));
        assert!(owner.runtime.has_work_for_idle() && thief.steal(Offer::Surplus));
        assert_eq!([owner, thief].map(|it| it.remote.backlog()), [5, 5]);
    });
}

#[test]
fn a_cancelled_thread_is_hurried_even_if_its_thief_had_just_swept() {
    with_carriers(2, |[owner, thief]| {
        let mut scheduler = Scheduler::new(thief, Fibers::new(1 << 20).unwrap());
        let task = empty_task();
        task.region.cancel(CancelReason::Requested);
        owner.push(task);
        scheduler.sweep(Moment::now());
        assert!(thief.steal(Offer::Surplus));
        advance(MILLI);
        scheduler.sweep(Moment::now());
        assert_eq!((thief.remote.backlog(), thief.runtime.urgent.len()), (0, 1));
    });
}
