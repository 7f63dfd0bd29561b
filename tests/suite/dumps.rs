use std::sync::Arc;

use loomlet::diagnostics::{self, ThreadDump, ThreadInfo, WaitKind};
use loomlet::sync::{Mutex, Semaphore};
use loomlet::testing::simulate;
use loomlet::thread::{self, Builder, State};
use loomlet::{Cancelled, ShutdownOnFailure, StructuredTaskScope, scope, sleep, spawn, timeout};
use serde_json::Value;

use crate::common::*;

#[inline(never)]
fn fetch_user(gate: &Semaphore) -> Result<(), Cancelled> {
    std::hint::black_box(gate.acquire().map(drop))
}

fn named<'a>(dump: &'a ThreadDump, name: &str) -> &'a ThreadInfo {
    dump.threads.iter().find(|thread| thread.name.as_deref() == Some(name)).unwrap()
}

/// A thread named "owner" has a scope named "checkout", whose subtasks have waited a second.
fn dump_of_a_checkout(subtasks: usize) -> ThreadDump {
    simulate(0, move || {
        let checkout = move || {
            let gate = Semaphore::new(0);
            StructuredTaskScope::new(ShutdownOnFailure).name("checkout").timeout(HOUR).run(|s| {
                (0..subtasks).for_each(|_| drop(s.fork(|| fetch_user(&gate))));
                s.join()
            })
        };
        Builder::new().name("owner").spawn(checkout).unwrap();
        sleep(SECOND).unwrap();
        diagnostics::dump()
    })
}

#[test]
fn an_executors_threads_are_shown_together_under_its_name() {
    let dump = simulate(0, || {
        let executor = loomlet::VirtualThreadPerTaskExecutor::builder().name("mailer").build();
        (0..2).for_each(|_| executor.execute(|| sleep(HOUR).unwrap()).unwrap());
        sleep(SECOND).unwrap();
        diagnostics::dump()
    });
    let is_mailer = |thread: &&ThreadInfo| thread.scope_name.as_deref() == Some("mailer");
    let scopes: Vec<_> = dump.threads.iter().filter(is_mailer).map(|thread| thread.scope).collect();
    assert!(matches!(scopes[..], [Some(first), Some(second)] if first == second), "{dump}");
}

#[test]
fn json_gives_each_threads_scope_wait_deadline_and_stack() {
    let dump = dump_of_a_checkout(1);
    let json: Value = serde_json::from_str(&dump.to_json()).unwrap();
    assert_eq!(json["process_id"], std::process::id());
    assert!(json["time"].as_f64().unwrap() > 1e9 && json["version"].is_string());

    let threads = json["threads"].as_array().unwrap();
    let subtask = threads.iter().find(|thread| thread["scope"]["name"] == "checkout").unwrap();
    assert_eq!(subtask["scope"]["owner"], named(&dump, "owner").id);
    assert_eq!(
        (&subtask["virtual"], &subtask["state"], &subtask["carrier"]),
        (&true.into(), &"waiting".into(), &0.into())
    );
    assert!(subtask["site"].as_str().unwrap().starts_with(file!()));
    assert_eq!(subtask["wait"]["kind"], "permit");
    assert_eq!(
        (&subtask["wait"]["elapsed_ms"], &subtask["wait"]["remaining_ms"]),
        (&1e3.into(), &3_599e3.into())
    );

    let stack = json["stacks"][subtask["stack"].as_u64().unwrap() as usize].to_string();
    assert!(stack.contains("dumps::fetch_user"), "{stack}");
    assert!(!stack.contains("loomlet::engine") && !stack.contains("std::thread"), "{stack}");
}

#[test]
fn text_is_a_tree_that_folds_alike_threads() {
    let text = dump_of_a_checkout(1000).to_string();
    let line = |part: &str| {
        text.lines()
            .enumerate()
            .find(|(_, line)| line.contains(part))
            .unwrap_or_else(|| panic!("{text}"))
    };
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = [line("\"owner\""), line("scope \"checkout\""), line("1000 threads (")];
    assert!(lines.is_sorted() && lines.map(|(_, line)| indent(line)) == [0, 2, 4], "{text}");
    assert!(text.lines().count() < 60, "{text}");
}

#[test]
fn threads_that_have_just_ended_are_not_listed_and_their_stacks_stay_usable() {
    simulated(|| {
        for _ in 0..2 {
            let threads = [(); 3].map(|()| Builder::new().name("ended").spawn(|| sleep(MILLI)));
            threads.into_iter().for_each(|it| it.unwrap().join().unwrap().unwrap());
            let dump = diagnostics::dump();
            assert!(dump.threads.iter().all(|it| it.name.as_deref() != Some("ended")));
        }
    });
}

#[test]
fn any_name_stays_text() {
    const NAME: &str = "a\"b\\c\n\r\u{0}\u{1b}[2J\u{2028}DEADLOCK";
    let dump = simulate(0, || {
        let in_scope = || {
            StructuredTaskScope::new(ShutdownOnFailure).name(NAME).run(|s| {
                s.fork(thread::park);
                s.join()
            })
        };
        Builder::new().name(NAME).spawn(in_scope).unwrap();
        settle();
        diagnostics::dump()
    });
    let json: Value = serde_json::from_str(&dump.to_json()).unwrap();
    assert!(json["threads"].as_array().unwrap().iter().any(|thread| thread["name"] == NAME));
    let text = dump.to_string();
    assert!(text.chars().all(|c| c == '\n' || c.is_ascii() && !c.is_control()), "{text:?}");
    assert_eq!(text.matches(r#"a\"b\\c\n\r"#).count(), 2);
}

#[test]
fn a_cycle_of_locks_is_found_and_fails_the_simulation() {
    let message = panic_message(|| {
        simulate(0, || {
            let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
            let [first, _second] = [("first", 0), ("second", 1)].map(|(name, own)| {
                let locks = locks.clone();
                let take_both = move || {
                    let _own = locks[own].lock();
                    settle();
                    drop(locks[1 - own].lock());
                };
                Builder::new().name(name).spawn(take_both).unwrap()
            });
            first.join()
        })
    });
    assert!(message.contains("DEADLOCK among 2 threads"), "{message}");
    let holder_of = |name: &str| {
        let line =
            message.lines().find(|line| line.contains(&format!("{name:?} waiting"))).unwrap();
        line.split("held by").nth(1).unwrap().to_owned()
    };
    assert!(
        holder_of("first").contains("\"second\"") && holder_of("second").contains("\"first\""),
        "{message}"
    );
}

#[test]
fn a_cycle_through_a_join_or_a_scopes_end_is_found() {
    for joins in [true, false] {
        let message = panic_message(|| {
            simulate(0, move || {
                let lock = Mutex::new(0);
                let _held = lock.lock();
                scope(|s| -> Result<(), Cancelled> {
                    let subtask = s.fork(|| Ok(*lock.lock()));
                    if joins { subtask.join().map(drop) } else { Ok(()) }
                })
            })
        });
        assert!(message.contains("DEADLOCK among 2 threads"), "{message}");
    }
}

#[test]
fn a_waiter_shows_the_locks_present_holder_and_no_false_cycle() {
    simulated(|| {
        let lock = Arc::new(Mutex::new(()));
        let held = lock.lock();
        let waiters = [(); 2].map(|()| {
            let lock = lock.clone();
            spawn(move || (lock.lock(), timeout(HOUR, thread::park)).1)
        });
        settle();
        drop(held);
        settle();
        let dump = diagnostics::dump();
        let waiting_for = |kind| {
            dump.threads.iter().find(|it| it.wait.is_some_and(|wait| wait.kind == kind)).unwrap()
        };
        assert_eq!(
            waiting_for(WaitKind::Lock).wait.unwrap().on,
            Some(waiting_for(WaitKind::Park).id)
        );
        assert!(dump.deadlocks.is_empty());
        waiters.into_iter().for_each(|waiter| drop(waiter.join()));
    });
}

#[test]
fn os_threads_that_wait_or_own_a_scope_are_listed() {
    let gate = Arc::new(Semaphore::new(0));
    let waiter = std::thread::Builder::new().name("os-waiter".into()).spawn({
        let gate = gate.clone();
        move || fetch_user(&gate)
    });
    let dump = scope(|s| -> Result<_, Cancelled> {
        s.fork(|| fetch_user(&gate));
        until(|| gate.queue_length() == 2);
        let dump = std::iter::repeat_with(diagnostics::dump).find(|dump| {
            dump.threads
                .iter()
                .any(|it| it.name.as_deref() == Some("os-waiter") && !it.stack.is_empty())
        });
        gate.add_permits(1);
        Ok(dump.unwrap())
    })
    .unwrap();
    waiter.unwrap().join().unwrap().unwrap();

    let (waiter, me) = (named(&dump, "os-waiter"), thread::current().id());
    assert!(
        waiter.site.is_none() && waiter.stack.iter().any(|frame| frame.contains("fetch_user")),
        "{dump}"
    );
    assert!(
        dump.threads.iter().any(|it| it.id == me)
            && dump.threads.iter().any(|it| it.owner == Some(me)),
        "{dump}"
    );
}

#[test]
fn the_program_runs_on_through_dumps_and_metrics_count_it() {
    let (runtime, gate) = (runtime(2), Arc::new(Semaphore::new(0)));
    let threads: Vec<_> = (0..1000)
        .map(|id| {
            let gate = gate.clone();
            runtime.spawn(move || fetch_user(&gate).map(|()| id))
        })
        .collect();
    until(|| threads.iter().all(|it| it.thread().state() == State::Waiting));
    until(|| runtime.metrics().parked == 1000 && runtime.metrics().stacks >= 1000);
    let metrics = runtime.metrics();
    assert_eq!(
        (metrics.live, metrics.queued, metrics.started, metrics.finished, metrics.spares),
        (1000, 0, 1000, 0, 0)
    );
    assert_eq!(metrics.carriers.iter().map(|carrier| carrier.live).sum::<u64>(), 1000);
    assert!(
        metrics.stack_bytes_reserved >= 1000 << 20
            && metrics.carriers.iter().any(|it| !it.busy.is_zero())
    );

    assert_eq!(runtime.dump().threads.len(), 1000);
    gate.add_permits(1);
    runtime.dump();
    assert!(threads.into_iter().map(|it| it.join().unwrap().unwrap()).eq(0..1000));
    until(|| runtime.metrics().finished == 1000);
}

#[cfg(unix)]
#[test]
fn a_signal_writes_a_dump_if_the_environment_asks() {
    let file = format!("{}/dump-{}.json", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    passes_alone(&[("LOOMLET_DUMP_SIGNAL", "sigusr1"), ("LOOMLET_DUMP_FILE", &file)], || {
        let file = std::env::var("LOOMLET_DUMP_FILE").unwrap();
        let parked = Builder::new().name("parked").spawn(thread::park).unwrap();
        until(|| parked.thread().state() == State::Waiting);
        signal_hook::low_level::raise(signal_hook::consts::SIGUSR1).unwrap();
        let read = || serde_json::from_slice::<Value>(&std::fs::read(&file).ok()?).ok();
        until(|| read().is_some());
        assert!(
            read().unwrap()["threads"].as_array().unwrap().iter().any(|it| it["name"] == "parked")
        );
        std::fs::remove_file(file).unwrap();
    });
}

#[test]
fn an_unknown_signal_is_refused_by_name() {
    passes_alone(&[("LOOMLET_DUMP_SIGNAL", "KILL")], || {
        assert!(misuse(|| spawn(|| ())).contains("LOOMLET_DUMP_SIGNAL is \"KILL\""));
    });
}
