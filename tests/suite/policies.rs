//! Races, scopes that await everything, policies of one's own, and concurrency limits.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use loomlet::{
    AwaitAll, CancelReason, Policy, Race, ShutdownOnFailure, ShutdownOnSuccess,
    StructuredTaskScope, SubtaskState, shield, sleep, spawn, time, timeout, yield_now,
};

use crate::common::*;
use crate::scopes::{Fault, Outcome, after, cut, forever};

fn race<'env, T: Send + 'env>(
    body: impl for<'scope> FnOnce(&'scope Race<'scope, 'env, T, Fault>) -> Outcome,
) -> Outcome<T> {
    StructuredTaskScope::new(ShutdownOnSuccess).run(body)
}

fn limited(places: usize) -> StructuredTaskScope<ShutdownOnFailure> {
    StructuredTaskScope::new(ShutdownOnFailure).max_concurrency(places)
}

#[test]
fn the_first_success_wins_and_cancels_the_losers_but_not_the_body() {
    simulated(|| {
        let mut seen = None;
        let winner = race(|race| {
            let entrants = [
                race.fork(|| Err(Fault::Own("early failure"))),
                race.fork(|| after(SECOND, Ok("winner"))),
                race.fork(|| shield(|| after(2 * SECOND, Ok("late")))),
                race.fork(forever),
            ];
            race.join()?;
            seen = Some((sleep(SECOND), race.is_cancelled(), entrants.map(|it| it.state())));
            Ok(())
        });
        use SubtaskState::{Cancelled, Failed, Succeeded};
        assert_eq!(seen, Some((Ok(()), true, [Failed, Succeeded, Succeeded, Cancelled])));
        assert_eq!(winner, Ok("winner"));
    });
}

#[test]
fn a_winner_outranks_the_bodys_error_and_a_deadline_but_not_a_panic() {
    simulated(|| {
        let run = |then: fn() -> Outcome| {
            race(|race| {
                race.fork(|| Ok(7));
                settle();
                then()
            })
        };
        assert_eq!(run(|| Err(Fault::Own("body"))), Ok(7));
        assert_eq!(timeout(SECOND, || run(forever)), Ok(7));
        assert_eq!(panic_message(|| run(|| panic!("body"))), "body");
    });
}

#[test]
fn a_race_without_a_winner_says_why() {
    simulated(|| {
        let run = |second: fn() -> Outcome, body: Outcome| {
            race(|race| {
                race.fork(second);
                race.fork(|| after(SECOND, Err(Fault::Own("earliest"))));
                after(2 * SECOND, body)
            })
        };
        let fails_later = || after(HOUR, Err(Fault::Own("later")));
        assert_eq!(run(fails_later, Ok(())), Err(Fault::Own("earliest")));
        assert_eq!(run(fails_later, Err(Fault::Own("body"))), Err(Fault::Own("body")));
        assert_eq!(timeout(HOUR, || run(forever, Ok(()))), cut(CancelReason::Deadline));
        assert_eq!(race::<()>(|_| Ok(())), cut(CancelReason::EmptyRace));
        let withdrawn = race::<()>(|race| {
            race.fork(forever);
            race.shutdown();
            Ok(())
        });
        assert_eq!(withdrawn, cut(CancelReason::Shutdown));
    });
}

#[test]
fn an_entrant_forked_after_all_others_failed_can_win() {
    simulated(|| {
        let winner = race(|race| {
            race.fork(|| Err(Fault::Own("primary")));
            race.join()?;
            race.fork(|| Ok("fallback"));
            Ok(())
        });
        assert_eq!(winner, Ok("fallback"));
    });
}

#[test]
fn a_race_across_carriers_keeps_one_value_and_drops_the_rest() {
    let check = || {
        for _ in 0..300 {
            let (drops, made) = (Drops::default(), AtomicUsize::new(0));
            let enter = || Ok((made.fetch_add(1, SeqCst), drops.token()));
            let winner = race(|race| Ok((0..4).for_each(|_| _ = race.fork(enter))));
            assert_eq!((winner.is_ok(), drops.count() + 1), (true, made.load(SeqCst)));
        }
    };
    check();
    runtime(3).run(check);
}

#[test]
fn under_await_all_errors_cancel_nothing_and_unread_ones_reach_the_hook() {
    unread_failures("");
    let outcomes = loomlet::testing::simulate(1, || {
        StructuredTaskScope::new(AwaitAll).run(|s| {
            let subtasks =
                [s.fork(|| Err(Fault::Own("read subtask"))), s.fork(|| after(HOUR, Ok(7)))];
            s.fork(|| Outcome::<()>::Err(Fault::Own("unheard subtask")));
            s.join()?;
            s.fork(|| forever::<()>().map_err(|_| Fault::Own("echoing subtask")));
            settle();
            s.shutdown();
            Ok(subtasks.map(|subtask| subtask.outcome()))
        })
    });
    assert_eq!(outcomes, Ok([Err(Fault::Own("read subtask")), Ok(7)]));
    let unread = ["read subtask", "unheard subtask", "echoing subtask"].map(unread_failures);
    assert_eq!(unread, [0, 1, 0]);
}

#[test]
fn under_await_all_a_panic_a_deadline_or_the_bodys_error_still_fails_the_scope() {
    simulated(|| {
        let run = |subtask: fn() -> Outcome, body: Outcome| {
            StructuredTaskScope::new(AwaitAll).timeout(HOUR).run(|s| {
                s.fork(forever::<()>);
                s.fork(subtask);
                after(SECOND, body)
            })
        };
        assert_eq!(panic_message(|| run(|| panic!("subtask"), Ok(()))), "subtask");
        assert_eq!(run(|| Ok(()), Ok(())), cut(CancelReason::Deadline));
        assert_eq!(run(|| Ok(()), Err(Fault::Own("body"))), Err(Fault::Own("body")));
    });
}

/// Collects results until it has so many, and calls `each` first.
struct Collect {
    wanted: usize,
    seen: Vec<Outcome<u32>>,
    each: fn(),
}

impl Policy for Collect {
    type Value = u32;
    type Error = Fault;
    type Output = Vec<Outcome<u32>>;

    fn on_complete(&mut self, result: Outcome<u32>) -> ControlFlow<()> {
        (self.each)();
        self.seen.push(result);
        if self.seen.len() < self.wanted {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    fn finish(self) -> Outcome<Self::Output> {
        Ok(self.seen)
    }
}

fn collect(wanted: usize, each: fn()) -> Outcome<Vec<Outcome<u32>>> {
    StructuredTaskScope::new(Collect { wanted, seen: Vec::new(), each }).run(|s| {
        s.fork(|| after(2 * SECOND, Ok(2)));
        s.fork(|| after(SECOND, Err(Fault::Own("one"))));
        s.fork(|| shield(|| after(3 * SECOND, Ok(3))));
        s.fork(|| after(HOUR, Ok(4)));
        Ok(())
    })
}

#[test]
fn a_policy_sees_results_as_they_come_until_it_decides() {
    simulated(|| {
        let start = time::now();
        assert_eq!(collect(2, || ()), Ok(vec![Err(Fault::Own("one")), Ok(2)]));
        assert_eq!(time::now() - start, 3 * SECOND);
        assert_eq!(collect(9, || ()).unwrap().len(), 4);
        assert_eq!(timeout(9 * SECOND, || collect(9, || ())), cut(CancelReason::Deadline));
    });
}

#[test]
fn a_policy_may_wait_and_its_panic_fails_the_scope() {
    simulated(|| {
        let slowly = collect(3, || sleep(10 * SECOND).unwrap());
        assert_eq!(slowly, Ok(vec![Err(Fault::Own("one")), Ok(2), Ok(3)]));
        assert_eq!(panic_message(|| collect(3, || panic!("policy"))), "policy");
    });
}

#[test]
fn a_neighbours_panic_does_not_change_a_policys_verdict() {
    struct Lingers;
    impl Drop for Lingers {
        fn drop(&mut self) {
            _ = sleep(HOUR);
        }
    }
    simulated(|| {
        let neighbour = spawn(|| {
            let _lingers = Lingers;
            _ = sleep(5 * SECOND);
            panic!("neighbour")
        });
        let verdict = collect(3, || sleep(10 * SECOND).unwrap());
        assert!(neighbour.join().is_err());
        assert_eq!(verdict.unwrap().len(), 3);
    });
}

#[test]
fn the_bodys_fork_waits_at_the_limit() {
    simulated(|| {
        let start = time::now();
        let forked_at = limited(2).run(|s| {
            let fork = |_| (s.fork(|| after(SECOND, Ok(()))), (time::now() - start).as_secs()).1;
            Ok((0..6).map(fork).collect::<Vec<_>>())
        });
        assert_eq!(forked_at, Ok(vec![0, 0, 1, 1, 2, 2]));
    });
}

#[test]
fn the_limit_holds_across_carriers_for_forks_by_the_body_and_by_subtasks() {
    let check = || {
        let [running, peak, done] = [0; 3].map(AtomicUsize::new);
        let work = || {
            peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            yield_now()?;
            running.fetch_sub(1, SeqCst);
            Outcome::Ok(done.fetch_add(1, SeqCst))
        };
        let result = limited(3).run(|s| {
            for _ in 0..500 {
                s.fork(move || (s.fork(work), s.fork(work), work()).2);
            }
            Ok(())
        });
        assert_eq!((result, done.into_inner()), (Ok(()), 1500));
        assert!(peak.into_inner() <= 3);
    };
    check();
    runtime(3).run(check);
}

#[test]
fn joining_a_queued_subtask_starts_it_and_the_limit_returns_afterwards() {
    simulated(|| {
        let start = time::now();
        let result = limited(1).run(|s| {
            let parent = s.fork(|| {
                let [other, joined] = [1, 2].map(|value| s.fork(move || after(SECOND, Ok(value))));
                let value = joined.join()?;
                sleep(SECOND)?;
                Ok((value, other.state()))
            });
            Ok(parent.join()?)
        });
        assert_eq!((result, time::now() - start), (Ok((2, SubtaskState::Running)), 3 * SECOND));
    });
}

#[test]
fn a_failure_skips_queued_subtasks_and_ends_the_bodys_wait_at_the_limit() {
    simulated(|| {
        let drops = Drops::default();
        let never = |token| move || -> Outcome { panic!("it ran with {token:?}") };
        let result = limited(1).run(|s| {
            s.fork(|| {
                (0..3).for_each(|_| _ = s.fork(never(drops.token())));
                after::<()>(SECOND, Err(Fault::Own("failed")))
            });
            let subtask = s.fork(never(drops.token()));
            settle();
            assert_eq!(subtask.state(), SubtaskState::Skipped);
            Ok(())
        });
        assert_eq!((result, drops.count()), (Err(Fault::Own("failed")), 4));
    });
}

#[test]
fn a_fork_that_gives_up_waiting_at_the_limit_is_not_lost_silently() {
    simulated(|| {
        let result = limited(1).run(|s| {
            s.fork(|| after(HOUR, Ok(())));
            let refused = timeout(SECOND, || s.fork(|| Ok(())));
            assert!(refused.join().unwrap_err().is_timeout());
            Ok(())
        });
        assert_eq!(result, cut(CancelReason::Deadline));
    });
}

#[test]
fn a_limited_race_starts_no_entrant_after_the_winner() {
    simulated(|| {
        let started = AtomicUsize::new(0);
        let winner = StructuredTaskScope::new(ShutdownOnSuccess).max_concurrency(1).run(|race| {
            for _ in 0..10 {
                race.fork(|| match started.fetch_add(1, SeqCst) {
                    2 => Ok(2),
                    _ => after(Duration::ZERO, Err(Fault::Own("miss"))),
                });
            }
            Ok(())
        });
        assert_eq!((winner, started.into_inner()), (Ok(2), 3));
    });
}

#[test]
fn a_limit_of_zero_is_refused() {
    let message = misuse(|| StructuredTaskScope::new(AwaitAll).max_concurrency(0));
    assert!(message.contains("use 1 or more"));
}
