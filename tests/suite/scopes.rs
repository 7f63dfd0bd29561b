//! What a scope waits for, and which result it gives.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use loomlet::sync::Semaphore;
use loomlet::{
    CancelReason, Cancelled, Error, Scope, ShutdownOnFailure, StructuredTaskScope, SubtaskState,
    scope, shield, sleep, spawn, thread, time, timeout, yield_now,
};

use crate::common::*;

/// An error that tests can compare.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Own(&'static str),
    #[error(transparent)]
    Cut(#[from] Cancelled),
}

pub type Outcome<T = ()> = Result<T, Fault>;

pub fn cut<T>(reason: CancelReason) -> Outcome<T> {
    Err(Fault::Cut(reason.into()))
}

pub fn after<T>(delay: Duration, outcome: Outcome<T>) -> Outcome<T> {
    sleep(delay)?;
    outcome
}

pub fn forever<T>() -> Outcome<T> {
    after(Duration::MAX, Err(Fault::Own("it woke")))
}

#[test]
fn forks_borrow_and_run_on_threads_of_their_own() {
    let check = || {
        let (mut slots, factor) = ([0; 8], 3);
        let ids = scope(|s| -> Outcome<Vec<_>> {
            let fork = |(index, slot): (usize, _)| {
                let (slot, factor): (&mut usize, _) = (slot, &factor);
                s.fork(move || {
                    *slot = index * factor;
                    Ok(loomlet::is_virtual().then(|| thread::current().id()))
                })
            };
            let subtasks: Vec<_> = slots.iter_mut().enumerate().map(fork).collect();
            s.join()?;
            assert!(subtasks.iter().all(|subtask| subtask.state() == SubtaskState::Succeeded));
            subtasks.into_iter().map(|subtask| Ok(subtask.join()?.unwrap())).collect()
        });
        assert_eq!(slots, [0, 3, 6, 9, 12, 15, 18, 21]);
        assert_eq!(std::collections::HashSet::<u64>::from_iter(ids.unwrap()).len(), 8);
    };
    check();
    runtime(2).run(check);
}

#[test]
fn forks_run_in_parallel() {
    let both = std::sync::Barrier::new(2);
    let meet = || Outcome::Ok(u8::from(both.wait().is_leader()));
    let leaders = runtime(2).run(|| {
        scope(|s| {
            let (first, second) = (s.fork(meet), s.fork(meet));
            Ok(first.join()? + second.join()?)
        })
    });
    assert_eq!(leaders, Ok(1));
}

#[test]
fn a_panic_outranks_an_earlier_error_and_comes_after_the_wait() {
    simulated(|| {
        let has_ended = AtomicBool::new(false);
        let message = panic_message(|| {
            scope(|s| {
                s.fork(|| after::<()>(SECOND, Err(Fault::Own("earlier"))));
                s.fork(|| forever::<()>().inspect_err(|_| panic!("later")));
                s.fork(|| shield(|| after(HOUR, Ok(()))).map(|()| has_ended.store(true, SeqCst)));
                Ok(())
            })
        });
        assert_eq!((&*message, has_ended.into_inner()), ("later", true));
    });
}

#[test]
fn a_subtasks_panic_cancels_the_body_and_its_siblings_at_once() {
    simulated(|| {
        let mut seen = None;
        let message = panic_message(|| {
            scope(|s| {
                let sibling = s.fork(forever::<()>);
                let culprit = s.fork(|| after(SECOND, Ok(())).inspect(|()| panic!("culprit")));
                let waited = forever::<()>();
                settle();
                seen = Some((waited, s.join().is_err(), sibling.state(), culprit.state()));
                Ok(())
            })
        });
        let states = (SubtaskState::Cancelled, SubtaskState::Failed);
        assert_eq!(seen, Some((cut(CancelReason::SiblingFailed), true, states.0, states.1)));
        assert_eq!(message, "culprit");
    });
}

#[test]
fn join_fails_after_a_lone_subtasks_panic() {
    simulated(|| {
        let mut joined = Ok(());
        panic_message(|| {
            scope(|s| {
                s.fork(|| -> Outcome { panic!("alone") });
                settle();
                joined = s.join();
                Ok(())
            })
        });
        assert_eq!(joined, Err(CancelReason::SiblingFailed.into()));
    });
}

#[test]
fn the_bodys_panic_waits_for_subtasks_before_it_unwinds() {
    simulated(|| {
        let saw_unwinding = AtomicBool::new(true);
        let message = panic_message(|| {
            scope(|s| -> Outcome {
                s.fork(|| {
                    let waited = forever::<()>();
                    saw_unwinding.store(std::thread::panicking(), SeqCst);
                    waited
                });
                settle();
                panic!("body")
            })
        });
        assert_eq!((&*message, saw_unwinding.into_inner()), ("body", false));
    });
}

#[test]
fn the_first_error_wins_over_its_echoes_and_later_errors() {
    simulated(|| {
        let start = time::now();
        let result = scope(|s| {
            s.fork(|| forever::<()>().map_err(|_| Fault::Own("disguised echo")));
            s.fork(|| shield(|| after::<()>(2 * SECOND, Err(Fault::Own("later")))));
            s.fork(|| after::<()>(SECOND, Err(Fault::Own("first")))).join()?;
            Ok(())
        });
        assert_eq!((result, time::now() - start), (Err(Fault::Own("first")), 2 * SECOND));
    });
}

#[test]
fn errors_after_a_failure_or_a_cancel_stay_with_their_subtasks() {
    simulated(|| {
        let roll_back = || forever::<()>().map_err(|_| Fault::Own("rollback failed"));
        let mut outcomes = Vec::new();
        let result = scope(|s| {
            let [cancelled, sibling] = [s.fork(roll_back), s.fork(roll_back)];
            let first = s.fork(|| after::<()>(SECOND, Err(Fault::Own("first"))));
            settle();
            cancelled.cancel();
            outcomes.extend([cancelled, sibling, first].map(|one| shield(|| one.outcome())));
            Ok(())
        });
        assert_eq!(result, Err(Fault::Own("first")));
        let own = || Err(Fault::Own("rollback failed"));
        assert_eq!(outcomes, [own(), own(), cut(CancelReason::SiblingFailed)]);
    });
}

#[test]
fn an_error_that_a_panic_displaces_goes_to_the_failure_hook() {
    struct Displaced;
    impl From<Cancelled> for Displaced {
        fn from(_: Cancelled) -> Self {
            Self
        }
    }
    let reports = || crate::common::unread_failures("Displaced failed a scope");
    assert_eq!(reports(), 0);
    assert!(scope(|s| Ok(s.fork(|| Err::<(), _>(Displaced)).join()?)).is_err());
    assert_eq!(reports(), 0);
    panic_message(|| {
        scope(|s| {
            s.fork(|| Err::<(), _>(Displaced)).join().unwrap();
            Ok(())
        })
    });
    assert_eq!(reports(), 1);
}

#[test]
fn an_echo_never_overtakes_its_cause_across_carriers() {
    let check = || {
        for round in 0..200 {
            let result = scope(|s| -> Outcome {
                let culprit = s.fork(move || {
                    (0..round % 4).try_for_each(|_| yield_now())?;
                    Outcome::<()>::Err(Fault::Own("cause"))
                });
                s.fork(forever::<()>);
                s.fork(|| Ok(culprit.join()?));
                s.fork(|| std::iter::repeat(()).try_for_each(|()| Ok(yield_now()?)));
                forever()
            });
            assert_eq!(result, Err(Fault::Own("cause")));
        }
    };
    check();
    runtime(3).run(check);
}

#[test]
fn the_bodys_error_cancels_the_subtasks() {
    simulated(|| {
        let result = scope(|s| {
            s.fork(forever::<()>);
            after::<()>(SECOND, Err(Fault::Own("body")))
        });
        assert_eq!(result, Err(Fault::Own("body")));
    });
}

#[test]
fn a_failure_ends_the_bodys_wait_for_what_the_subtask_would_have_sent() {
    simulated(|| {
        let items = Semaphore::new(0);
        let result = scope(|s| {
            s.fork(|| after(SECOND, Err(Fault::Own("producer"))).map(|()| items.add_permits(1)));
            items.acquire()?.forget();
            Ok(())
        });
        assert_eq!(result, Err(Fault::Own("producer")));
    });
}

#[test]
fn a_body_that_succeeds_cannot_hide_work_cut_short_from_outside() {
    simulated(|| {
        let run = || {
            scope(|s| {
                s.fork(forever::<()>);
                Ok(())
            })
        };
        assert_eq!(timeout(SECOND, run), cut(CancelReason::Deadline));
        assert_eq!(timeout(Duration::ZERO, run), cut(CancelReason::Deadline));
        let owner = spawn(run);
        settle();
        owner.cancel();
        assert_eq!(owner.join().unwrap(), cut(CancelReason::Requested));
    });
}

#[test]
fn a_deadline_that_cuts_nothing_short_fails_nothing() {
    simulated(|| {
        let result = StructuredTaskScope::new(ShutdownOnFailure).timeout(SECOND).run(|s| {
            let quick = s.fork(|| Outcome::Ok(1));
            let stubborn = s.fork(|| forever().or(Ok(2)));
            shield(|| sleep(HOUR))?;
            s.join()?;
            Ok(quick.join()? + stubborn.join()?)
        });
        assert_eq!(result, Ok(3));
    });
}

#[test]
fn joining_a_finished_scope_succeeds_after_an_outer_failure() {
    simulated(|| {
        let mut inner = None;
        let outer = scope(|outer| {
            outer.fork(|| after::<()>(SECOND, Err(Fault::Own("outer"))));
            inner = Some(scope(|s| {
                s.fork(|| Outcome::Ok(()));
                assert!(sleep(HOUR).is_err());
                Ok(s.join()?)
            }));
            Ok(())
        });
        assert_eq!((inner, outer), (Some(Ok(())), Err(Fault::Own("outer"))));
    });
}

#[test]
fn the_bodys_own_echo_is_the_result_when_nothing_else_failed() {
    simulated(|| {
        let run = || scope(|_| forever::<()>().map_err(|_| Fault::Own("gave up")));
        assert_eq!(timeout(SECOND, run), Err(Fault::Own("gave up")));
    });
}

#[test]
fn a_scopes_deadline_counts_from_run_and_reaches_inner_scopes() {
    simulated(|| {
        let limited = StructuredTaskScope::new(ShutdownOnFailure).name("outer").timeout(SECOND);
        sleep(HOUR).unwrap();
        let start = time::now();
        let result = limited.run(|_| scope(|inner| Ok(inner.fork(forever::<()>).join()?)));
        assert_eq!((result, time::now() - start), (cut(CancelReason::Deadline), SECOND));
    });
}

#[test]
fn shutdown_cancels_the_subtasks_but_not_the_body() {
    simulated(|| {
        let result = scope(|s| {
            let running = s.fork(forever::<()>);
            s.fork(|| after(SECOND, Ok(())).map(|()| s.shutdown()));
            assert!(!s.is_cancelled());
            s.join()?;
            let late = s.fork(|| -> Outcome { panic!("it ran") });
            sleep(SECOND)?;
            assert!(s.is_cancelled());
            assert_eq!(running.state(), SubtaskState::Cancelled);
            assert_eq!(late.state(), SubtaskState::Skipped);
            assert_eq!([running.join(), late.join()], [Err(CancelReason::Shutdown.into()); 2]);
            Ok(7)
        });
        assert_eq!(result, Ok(7));
    });
}

#[test]
fn cancelling_one_subtask_fails_nothing() {
    simulated(|| {
        let result = scope(|s| {
            let (started, sibling) = (s.fork(forever::<()>), s.fork(|| after(SECOND, Ok(7))));
            settle();
            let unstarted = s.fork(|| -> Outcome { panic!("it ran") });
            started.cancel();
            unstarted.cancel();
            let outcomes = [started.outcome(), unstarted.outcome()];
            assert_eq!(outcomes, [(); 2].map(|()| cut(CancelReason::Requested)));
            Ok(sibling.join()?)
        });
        assert_eq!(result, Ok(7));
    });
}

#[test]
fn join_covers_forks_by_subtasks_and_forks_after_a_join() {
    simulated(|| {
        let ended = AtomicUsize::new(0);
        let work = || after(SECOND, Ok(())).map(|()| ended.fetch_add(1, SeqCst));
        let result = scope(|s| {
            for round in 1..=2 {
                s.fork(move || work().map(|_| drop(s.fork(work))));
                s.join()?;
                assert_eq!(ended.load(SeqCst), 2 * round);
            }
            Ok(())
        });
        assert_eq!(result, Ok(()));
    });
}

#[test]
fn join_fails_at_the_failure_and_leaving_waits_for_the_stubborn() {
    simulated(|| {
        let (start, mut joined) = (time::now(), None);
        let result = scope(|s| {
            s.fork(|| shield(|| after(HOUR, Ok(()))));
            s.fork(|| after::<()>(SECOND, Err(Fault::Own("failed"))));
            joined = Some((s.join().is_err(), time::now() - start));
            Ok(())
        });
        assert_eq!(joined, Some((true, SECOND)));
        assert_eq!((result, time::now() - start), (Err(Fault::Own("failed")), HOUR));
    });
}

#[test]
fn a_timed_out_join_leaves_the_subtask_to_its_scope() {
    simulated(|| {
        let has_ended = AtomicBool::new(false);
        let result = scope(|s| {
            let slow = s.fork(|| after(HOUR, Ok(())).map(|()| has_ended.store(true, SeqCst)));
            assert!(timeout(SECOND, || slow.join()).unwrap_err().is_timeout());
            assert!(timeout(SECOND, || s.join()).unwrap_err().is_timeout());
            Ok(s.is_cancelled())
        });
        assert_eq!((result, has_ended.into_inner()), (Ok(false), true));
    });
}

#[test]
fn a_timeout_or_shield_around_fork_does_not_cover_the_subtask() {
    simulated(|| {
        let result = scope(|s| {
            let value = timeout(Duration::ZERO, || s.fork(|| after(HOUR, Ok(7)))).join()?;
            let shielded = shield(|| s.fork(forever::<()>));
            settle();
            s.shutdown();
            Ok((value, shielded.outcome()))
        });
        assert_eq!(result, Ok((7, cut(CancelReason::Shutdown))));
    });
}

#[test]
fn a_cancel_unwinds_a_tree_from_its_leaves() {
    fn branch(depth: usize, ended: &std::sync::Mutex<Vec<usize>>) -> Outcome {
        let result = scope(|s| match depth {
            3 => forever(),
            _ => Ok(s.fork(|| branch(depth + 1, ended)).join()?),
        });
        ended.lock().unwrap().push(depth);
        result
    }
    simulated(|| {
        let ended = std::sync::Mutex::default();
        assert_eq!(timeout(SECOND, || branch(0, &ended)), cut(CancelReason::Deadline));
        assert_eq!(ended.into_inner().unwrap(), [3, 2, 1, 0]);
    });
}

#[test]
fn closures_and_unclaimed_results_are_dropped_before_the_scope_returns() {
    let check = || {
        for _ in 0..200 {
            let drops = Drops::default();
            let result = scope(|s| {
                s.fork(|| Outcome::Ok(drops.token()));
                let _kept = s.fork(|| Ok(drops.token()));
                s.join()?;
                s.shutdown();
                let captured = drops.token();
                s.fork(move || Ok(captured));
                Ok(())
            });
            assert_eq!((result, drops.count()), (Ok(()), 3));
        }
    };
    check();
    runtime(2).run(check);
}

#[test]
fn a_result_that_nobody_can_claim_is_dropped_at_once() {
    simulated(|| {
        let drops = Drops::default();
        let count = scope(|s| {
            s.fork(|| Ok(drops.token()));
            after(SECOND, Ok(())).map(|()| drops.count())
        });
        assert_eq!(count, Ok(1));
    });
}

#[test]
fn forgetting_a_handle_does_not_end_a_borrow_early() {
    simulated(|| {
        let mut data = 0;
        let result = scope(|s| {
            std::mem::forget(s.fork(|| after(HOUR, Ok(())).map(|()| data = 7)));
            Ok(())
        });
        assert_eq!((result, data), (Ok(()), 7));
    });
}

#[test]
fn a_results_destructor_can_fork() {
    struct Forks<'scope, 'env>(&'scope Scope<'scope, 'env, Fault>, &'env AtomicBool);
    impl Drop for Forks<'_, '_> {
        fn drop(&mut self) {
            let flag = self.1;
            self.0.fork(move || after(SECOND, Ok(())).map(|()| flag.store(true, SeqCst)));
        }
    }
    simulated(|| {
        let has_run = AtomicBool::new(false);
        let result = scope(|s| {
            s.fork(|| Ok(Forks(s, &has_run)));
            Ok(())
        });
        assert_eq!((result, has_run.into_inner()), (Ok(()), true));
    });
}

#[test]
fn an_os_thread_can_fork_and_join_in_a_scope() {
    let result = scope(|s| -> Outcome<u8> {
        let first = s.fork(|| Ok(3));
        let helper = || Ok(first.join()? + s.fork(|| Ok(4)).join()?);
        std::thread::scope(|os| os.spawn(helper).join().unwrap())
    });
    assert_eq!(result, Ok(7));
}

#[test]
fn a_grace_period_lets_subtasks_end_and_then_cancels_the_rest() {
    simulated(|| {
        let drain = |work, grace| {
            let start = time::now();
            let result = scope(|s| {
                let subtask = s.fork(move || after(work, Ok(())));
                Ok((s.shutdown_gracefully(grace), s.is_cancelled(), subtask.outcome()))
            });
            (result.unwrap(), time::now() - start)
        };
        assert_eq!(drain(SECOND, HOUR), ((true, true, Ok(())), SECOND));
        assert_eq!(drain(HOUR, Duration::MAX), ((true, true, Ok(())), HOUR));
        assert_eq!(drain(HOUR, SECOND), ((false, true, cut(CancelReason::Shutdown)), SECOND));
    });
}

#[test]
fn a_subtask_may_not_wait_for_its_whole_scope() {
    let messages = scope(|s| -> Result<_, Error> {
        let wait = || Ok([misuse(|| s.join()), misuse(|| s.shutdown_gracefully(HOUR))]);
        Ok(s.fork(wait).join()?)
    });
    assert!(messages.unwrap().iter().all(|message| message.contains("only a scope's body")));
}

#[test]
fn a_deep_chain_of_scopes_is_cancelled_on_small_stacks() {
    fn descend(levels: usize, bottom: &Semaphore) -> Outcome {
        if levels == 0 {
            bottom.add_permits(1);
            return forever();
        }
        scope(|s| Ok(s.fork(|| descend(levels - 1, bottom)).join()?))
    }
    let runtime = loomlet::Runtime::builder().parallelism(2).stack_size(64 << 10).build().unwrap();
    let bottom = Semaphore::new(0);
    let result = runtime.run(|| {
        scope(|s| {
            s.fork(|| descend(5000, &bottom));
            bottom.acquire()?.forget();
            Outcome::<()>::Err(Fault::Own("enough"))
        })
    });
    assert_eq!(result, Err(Fault::Own("enough")));
}
