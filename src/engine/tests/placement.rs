//! Which carrier a thread starts on.

use std::sync::atomic::Ordering::Relaxed;

use super::fixture::{MICRO, MILLI, advance, empty_task, run, sample, sample_turns, with_carriers};
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::{Offer, Remote};
use crate::engine::carrier::runtime_state::take;
use crate::engine::carrier::time_share::Source;
use crate::engine::spawn::options::SpawnOptions;
use crate::engine::task::context::Context;
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{FEW, MANY};

/// Makes `task` on the first carrier, and gives the index of the one that is to start it.
fn place(carriers: &[Carrier], task: Runnable) -> usize {
    carriers[0].push(task);
    match carriers[0].take_unstarted(Source::Local) {
        Some(_) => 0,
        None => carriers.iter().position(|it| take(&it.remote.assigned).is_some()).unwrap(),
    }
}

fn place_siblings<const COUNT: usize>(carriers: &[Carrier]) -> [usize; COUNT] {
    [(); COUNT].map(|()| place(carriers, empty_task()))
}

#[test]
fn siblings_that_wait_go_to_each_carrier_in_turn_if_they_are_unknown_or_costly() {
    with_carriers::<3>(3, |carriers| {
        assert_eq!(place_siblings(carriers), [0, 1, 2]);
        sample(&carriers[0], 32, 150 * MICRO, true);
        assert_eq!(place_siblings(carriers), [0, 1, 2]);
    });
}

#[test]
fn siblings_are_spread_if_only_some_of_them_are_costly() {
    with_carriers::<2>(2, |carriers| {
        let (sampler, profiles) = (&carriers[0].sampler, &carriers[0].runtime.profiles);
        sample(&carriers[0], 32, MICRO, true);
        advance(MILLI);
        Moment::refresh();
        // All five start at once, and the first is cheap.
        for slot in 0..5 {
            sampler.on_start(profiles, &empty_task(), || true);
            sampler.on_suspend(profiles, slot);
        }
        for (slot, cost) in [(1, MILLI), (2, MILLI), (0, MICRO), (3, MICRO), (4, MICRO)] {
            sampler.on_resume(slot);
            advance(cost);
            sampler.on_end(profiles);
        }
        assert_eq!(place_siblings(carriers), [0, 1]);
    });
}

#[test]
fn any_two_busy_stages_of_a_pipeline_that_has_run_before_are_parted() {
    with_carriers::<2>(2, |carriers| {
        let pairs = (0..5).flat_map(|first| (first + 1..5).map(move |second| [first, second]));
        for (busy, key) in pairs.zip(1..) {
            let options = SpawnOptions { sibling_key: Some(key), ..SpawnOptions::new() };
            let stage =
                |index| options.clone().detached(|_| ()).0.take().unwrap().with_ordinal(index);
            for index in 0..5 {
                let turn = if busy.contains(&index) { 6 * MICRO } else { 4 * MICRO };
                sample_turns(&carriers[0], &stage(index), turn);
            }
            let places: Vec<_> = (0..5).map(|index| place(carriers, stage(index))).collect();
            let [first, second] = busy.map(|index| places[usize::from(index)]);
            assert_ne!(first, second, "{busy:?} in {places:?}");
        }
    });
}

#[test]
fn two_siblings_are_parted_even_if_only_one_has_short_turns() {
    with_carriers::<2>(2, |carriers| {
        sample_turns(&carriers[0], &empty_task(), MICRO);
        assert_eq!([0, 1].map(|index| place(carriers, empty_task().with_ordinal(index))), [0, 1]);
    });
}

#[test]
fn a_scope_numbers_its_members() {
    with_carriers(1, |[carrier]| {
        let ordinal = || Ok::<_, crate::Cancelled>(Context::with(|context| context.task().ordinal));
        let ordinals = run(carrier, move |_| {
            crate::scope(|s| Ok([(); 3].map(|()| s.fork(ordinal)).map(|it| it.join().unwrap())))
        });
        assert_eq!(ordinals, Ok([0, 1, 2]));
    });
}

#[test]
fn every_second_sibling_does_not_land_on_one_carrier() {
    with_carriers::<2>(2, |carriers| {
        let places: [_; 4 * FEW] = place_siblings(carriers);
        assert_eq!(places.into_iter().step_by(2).sum::<usize>(), FEW);
    });
}

#[test]
fn a_carrier_is_passed_over_only_while_it_is_stuck_overloaded_or_off_duty() {
    let troubles: [fn(&Remote, bool); 3] = [
        |remote, is_on| remote.load.is_stuck.store(is_on, Relaxed),
        |remote, is_on| remote.set_overloaded(is_on),
        |remote, is_on| remote.set_on_duty(!is_on),
    ];
    for set_trouble in troubles {
        with_carriers::<3>(3, move |carriers| {
            set_trouble(&carriers[1].remote, true);
            assert_eq!(place_siblings(carriers), [0, 2, 0, 2]);
            set_trouble(&carriers[1].remote, false);
            assert_eq!(place_siblings(carriers), [0, 1, 2]);
        });
    }
}

#[test]
fn threads_that_never_wait_are_left_to_thieves() {
    with_carriers::<2>(2, |carriers| {
        sample(&carriers[0], 32, MILLI, false);
        assert_eq!(place_siblings(carriers), [0; 4]);
    });
}

#[test]
fn cheap_threads_that_wait_stay_together_until_their_carrier_is_clearly_fuller() {
    with_carriers::<2>(2, |carriers| {
        sample(&carriers[0], 32, 10 * MICRO, true);
        assert_eq!(place_siblings(carriers), [0; 4]);
        carriers[0].remote.progress.started.set(100);
        assert!(place_siblings::<2>(carriers).contains(&1));
        carriers[1].remote.load.live.set(90);
        assert_eq!(place_siblings(carriers), [0; 4]);
    });
}

#[test]
fn full_carriers_count_as_even_while_they_differ_by_an_eighth() {
    with_carriers::<2>(2, |carriers| {
        sample(&carriers[0], 32, 10 * MICRO, true);
        carriers[0].remote.progress.started.set(1000);
        let is_moved_beside = |live| {
            carriers[1].remote.load.live.set(live);
            place_siblings::<2>(carriers).contains(&1)
        };
        assert_eq!([900, 800].map(is_moved_beside), [false, true]);
    });
}

#[test]
fn threads_are_known_to_be_costly_before_they_end() {
    with_carriers::<2>(2, |carriers| {
        let (sampler, profiles) = (&carriers[0].sampler, &carriers[0].runtime.profiles);
        sample(&carriers[0], 32, MICRO, true);
        for slot in 0..2 {
            advance(MILLI);
            Moment::refresh();
            sampler.on_start(profiles, &empty_task(), || false);
            advance(250 * MICRO);
            sampler.on_suspend(profiles, slot);
        }
        assert_eq!(place_siblings(carriers), [0, 1]);
    });
}

#[test]
fn one_thread_that_lost_its_core_does_not_make_its_kind_costly() {
    with_carriers::<2>(2, |carriers| {
        sample(&carriers[0], 32, 10 * MICRO, true);
        sample(&carriers[0], 1, 10 * MILLI, true);
        assert_eq!(place_siblings(carriers), [0; 4]);
        sample(&carriers[0], 1, 10 * MILLI, true);
        assert_eq!(place_siblings(carriers), [0, 1]);
    });
}

#[test]
fn a_long_backlog_is_offered_to_thieves_instead() {
    with_carriers::<2>(2, |carriers| {
        (0..MANY).for_each(|_| carriers[0].push(empty_task()));
        assert_eq!(place_siblings(carriers), [0; 4]);
        assert_eq!(carriers[0].remote.offer(), Offer::Behind);
    });
}
