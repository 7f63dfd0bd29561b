//! The order of a backlog: depth first, batches that take turns, and what a thief gets.

use crate::engine::carrier::backlog::{Backlog, Sibling};
use crate::engine::tuning::{FEW, MANY};

/// A sibling key and a number.
type Thread = (u64, usize);

impl Sibling for Thread {
    fn sibling_key(&self) -> u64 {
        self.0
    }
}

fn with_roots(key: u64, count: usize) -> Backlog<Thread> {
    let mut backlog = Backlog::default();
    (0..count).for_each(|number| backlog.push_back((key, number)));
    backlog
}

fn pop(backlog: &mut Backlog<Thread>, count: usize) -> Vec<Thread> {
    std::iter::from_fn(|| backlog.pop()).take(count).collect()
}

fn steal(backlog: &mut Backlog<Thread>, is_stuck: bool) -> Vec<Thread> {
    let mut thief = Backlog::default();
    backlog.steal(is_stuck).into_iter().for_each(|batch| thief.push_batch(batch));
    pop(&mut thief, usize::MAX)
}

/// Runs a time slice in which each thread's number is the depth of the tree below it, with `width`
/// children at each level. Gives the threads that it started.
fn run_slice(backlog: &mut Backlog<Thread>, width: usize) -> Vec<Thread> {
    let mut started = Vec::new();
    while started.len() < 4 * FEW
        && let Some((key, depth)) = backlog.pop()
    {
        let children = fastrand::u64(100..);
        (0..width).filter(|_| depth > 0).for_each(|_| backlog.push_child((children, depth - 1)));
        started.push((key, depth));
    }
    backlog.end_slice();
    started
}

/// A backlog that is far into a tree too large ever to end.
fn deep_in_a_tree() -> Backlog<Thread> {
    fastrand::seed(1);
    let mut backlog = Backlog::default();
    backlog.push_back((1, 60));
    (0..100).for_each(|_| _ = run_slice(&mut backlog, 2));
    backlog
}

/// How many slices pass before `wanted` starts, up to a thousand.
fn slices_before(wanted: Thread, backlog: &mut Backlog<Thread>, width: usize) -> usize {
    (0..1000).take_while(|_| !run_slice(backlog, width).contains(&wanted)).count()
}

#[test]
fn children_take_their_parents_place_in_order() {
    let mut backlog = with_roots(1, 2);
    backlog.pop();
    (0..3).for_each(|number| backlog.push_child((2, number)));
    assert_eq!(pop(&mut backlog, 9), [(2, 0), (2, 1), (2, 2), (1, 1)]);
}

#[test]
fn later_work_waits_one_slice_for_a_large_batch_which_keeps_its_order() {
    let mut backlog = with_roots(1, 1000);
    backlog.push_back((2, 0));
    pop(&mut backlog, FEW);
    backlog.end_slice();
    assert_eq!(pop(&mut backlog, 2), [(2, 0), (1, FEW)]);
}

#[test]
fn a_thread_does_not_join_the_large_batch_that_has_gone_behind_its_siblings() {
    let mut backlog = with_roots(1, 1000);
    backlog.push_back((2, 0));
    pop(&mut backlog, FEW);
    backlog.end_slice();
    backlog.push_back((2, 1));
    pop(&mut backlog, 1 + FEW);
    backlog.end_slice();
    assert_eq!(backlog.pop(), Some((2, 1)));
}

#[test]
fn a_few_slow_threads_do_not_lose_their_turn() {
    let mut backlog = with_roots(1, FEW);
    backlog.push_back((2, 0));
    backlog.pop();
    backlog.end_slice();
    assert_eq!(backlog.pop(), Some((1, 1)));
}

#[test]
fn later_work_waits_one_slice_for_a_tree_of_any_size() {
    let mut backlog = deep_in_a_tree();
    for _ in 0..3 {
        backlog.push_back((2, 0));
        assert_eq!(slices_before((2, 0), &mut backlog, 2), 1);
    }
}

#[test]
fn later_work_does_not_join_a_tree_that_has_gone_to_the_back() {
    let mut backlog = deep_in_a_tree();
    backlog.push_back((2, 60));
    (0..9).for_each(|_| _ = run_slice(&mut backlog, 2));
    backlog.push_back((3, 0));
    assert_eq!(slices_before((3, 0), &mut backlog, 2), 2);
}

#[test]
fn a_root_starts_however_many_endless_trees_its_siblings_are() {
    let mut backlog = Backlog::default();
    (0..FEW + 4).for_each(|_| backlog.push_back((1, 60)));
    backlog.push_back((1, 0));
    (0..FEW + 4).for_each(|_| backlog.push_back((1, 60)));
    assert!(slices_before((1, 0), &mut backlog, 2) < 300);
}

#[test]
fn the_outermost_thread_of_a_tree_waits_one_slice_for_a_large_subtree() {
    let mut backlog = Backlog::default();
    backlog.push_child((1, 60));
    (0..2 * MANY).for_each(|_| backlog.push_child((1, 0)));
    assert_eq!(slices_before((1, 0), &mut backlog, 2), 1);
}

#[test]
fn a_child_starts_among_siblings_that_respawn_for_ever() {
    let mut backlog = Backlog::default();
    let depths = [[usize::MAX; 2 * FEW].as_slice(), &[0], &[usize::MAX; 2 * FEW]].concat();
    depths.into_iter().for_each(|depth| backlog.push_child((1, depth)));
    assert!(slices_before((1, 0), &mut backlog, 1) < 1000);
}

#[test]
fn a_tree_stays_depth_first_however_often_slices_end() {
    let mut backlog = deep_in_a_tree();
    (0..3000).for_each(|_| _ = run_slice(&mut backlog, 2));
    assert!(backlog.len() <= 60 * 2 * FEW, "{} threads are queued", backlog.len());
}

#[test]
fn a_thief_gets_the_older_half_of_a_batch_up_to_a_limit() {
    assert_eq!(steal(&mut with_roots(1, 4), false), [(1, 0), (1, 1)]);
    assert_eq!(steal(&mut with_roots(1, 9 * MANY), false).len(), MANY);
}

#[test]
fn a_thief_gets_the_batch_that_the_owner_is_not_busy_with() {
    let mut backlog = with_roots(1, FEW);
    backlog.push_back((2, 0));
    assert_eq!(steal(&mut backlog, false), [(2, 0)]);
}

#[test]
fn a_thief_gets_the_outer_half_of_a_tree() {
    let mut backlog = Backlog::default();
    (0..3).for_each(|number| backlog.push_child((1, number)));
    backlog.pop();
    (0..2).for_each(|number| backlog.push_child((2, number)));
    assert_eq!(steal(&mut backlog, false), [(1, 1), (1, 2)]);
}

#[test]
fn a_thief_gets_one_branch_of_a_large_tree_or_all_from_a_stuck_carrier() {
    let mut backlog = deep_in_a_tree();
    assert!(steal(&mut backlog, false).len() <= 60 && backlog.len() > 60);
    steal(&mut backlog, true);
    assert_eq!(backlog.len(), 0);
}

#[test]
fn every_thread_comes_out_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut backlogs, mut out, mut made) = (<[Backlog<Thread>; 2]>::default(), Vec::new(), 0);
    for _ in 0..40_000 {
        backlogs.swap(0, random.usize(..2));
        let ([backlog, other], thread) = (&mut backlogs, (random.u64(..3), made));
        let choice = random.u8(..100);
        match choice {
            0..15 => backlog.push_back(thread),
            15..45 => backlog.push_child(thread),
            45..90 if backlog.len() > 0 => out.push(backlog.pop().unwrap()),
            45..93 => out.extend(backlog.pop_sibling(thread.0)),
            93..98 => backlog.end_slice(),
            98 => other.steal(random.bool()).into_iter().for_each(|it| backlog.push_batch(it)),
            _ => backlog.extract(|it| it.1 % 7 == 0, |it| out.push(it)),
        }
        made += usize::from(choice < 45);
        assert_eq!(backlog.len() + other.len() + out.len(), made);
    }
    backlogs.iter_mut().for_each(|backlog| out.extend(pop(backlog, made)));
    out.sort_by_key(|thread| thread.1);
    assert!(out.iter().map(|thread| thread.1).eq(0..made));
}
