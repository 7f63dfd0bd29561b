//! Runtimes: their settings, their end, and what they cost while idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use loomlet::thread::{self, Builder, State};
use loomlet::{CancelReason, Error, Rejection, Runtime, scope, shield, sleep, spawn, timeout};

use crate::common::*;
use crate::scopes::{Outcome, cut, forever};

fn carrier() -> std::thread::ThreadId {
    std::thread::current().id()
}

#[test]
fn run_borrows_and_keeps_new_threads_on_its_runtime() {
    let (runtime, mut carriers) = (runtime(1), Vec::new());
    runtime.run(|| {
        let forked = scope(|s| Outcome::Ok(s.fork(|| Ok(carrier())).join()?));
        carriers.extend([carrier(), spawn(carrier).join().unwrap(), forked.unwrap()]);
    });
    assert_eq!(carriers, [runtime.run(carrier); 3]);
    assert_ne!(spawn(carrier).join().unwrap(), carriers[0]);
    assert_eq!(panic_message(|| runtime.run(|| panic!("inside"))), "inside");
    assert_eq!(timeout(MILLI, || runtime.run(forever::<()>)), cut(CancelReason::Deadline));
}

#[test]
fn dropping_a_runtime_cancels_its_threads_refuses_new_ones_and_waits() {
    let check = || {
        let runtime = runtime(2);
        let thread = runtime.spawn(|| {
            let waited = sleep(Duration::MAX);
            let refused = Builder::new().spawn(|| panic!("it ran")).unwrap_err();
            let unrun = shield(|| sleep(MILLI).map(|()| spawn(|| panic!("it ran")).join()));
            (waited, [refused, unrun.unwrap().unwrap_err()])
        });
        until(|| thread.thread().state() == State::Waiting);
        timeout(Duration::ZERO, || drop(runtime));
        assert!(thread.is_finished());
        let (waited, refusals) = thread.join().unwrap();
        assert_eq!(waited, Err(CancelReason::Shutdown.into()));
        assert!(refusals.iter().all(|it| matches!(it, Error::Rejected(Rejection::ShutDown))));
    };
    check();
    spawn(check).join().unwrap();
}

#[test]
fn every_closure_is_run_or_dropped_when_a_runtime_ends_at_once() {
    for _ in 0..30 {
        let (runtime, drops) = (runtime(2), Drops::default());
        let start = |token| runtime.spawn(move || (thread::park(), drop(token)));
        let threads: Vec<_> = (0..50).map(|_| start(drops.token())).collect();
        drop(runtime);
        assert_eq!(drops.count(), 50);
        assert!(threads.iter().all(|thread| thread.is_finished()));
    }
}

#[test]
fn a_runtime_waits_for_a_suspended_stack_even_during_a_panic() {
    let has_ended = Arc::new(AtomicBool::new(false));
    let flag = has_ended.clone();
    panic_message(|| {
        let runtime = runtime(1);
        let thread = runtime.spawn(move || {
            _ = thread::park();
            flag.store(shield(|| sleep(5 * MILLI)).is_ok(), SeqCst);
        });
        until(|| thread.thread().state() == State::Waiting);
        panic!("owner")
    });
    assert!(has_ended.load(SeqCst));
}

#[test]
fn a_runtime_can_be_dropped_by_its_own_thread_and_its_wakers_outlive_it() {
    let runtime = Arc::new(runtime(1));
    let last = runtime.clone();
    let thread = runtime.spawn(move || {
        thread::park().unwrap();
        drop(last);
        (sleep(HOUR), loomlet::lowlevel::waker())
    });
    drop(runtime);
    thread.thread().unpark();
    let (slept, waker) = thread.join().unwrap();
    waker.wake();
    assert_eq!(slept, Err(CancelReason::Shutdown.into()));
}

#[test]
fn settings_out_of_range_are_named() {
    let builder = Runtime::builder;
    let cases = [
        (builder().parallelism(0), "parallelism is \"0\""),
        (builder().parallelism(usize::MAX), "from 1 to 4096"),
        (builder().parallelism(4).max_pool_size(2), "at least the parallelism, 4"),
        (builder().stack_size(1), "stack_size is \"1\""),
        (builder().stack_size(usize::MAX), "32 KiB to 1 GiB"),
    ];
    for (builder, expected) in cases {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_bad_variable_is_named_at_the_first_use() {
    let cases = [
        ("LOOMLET_PARALLELISM", "0"),
        ("LOOMLET_PARALLELISM", "-1"),
        ("LOOMLET_PARALLELISM", "two"),
        ("LOOMLET_MAX_POOL_SIZE", "1.5"),
        ("LOOMLET_STACK_SIZE", "512"),
        ("LOOMLET_STACK_SIZE", "big"),
        ("LOOMLET_STACK_SIZE", "99999999999999999999G"),
        ("LOOMLET_TRACE_PINNED", "yes"),
    ];
    for (name, value) in cases {
        let first_use = || {
            print!("{}", misuse(|| spawn(|| ())));
            misuse(|| scope(|_| Outcome::Ok(())));
        };
        let Some(exit) = in_child(value, &[(name, value)], first_use) else { continue };
        let expected = format!("{name} is {value:?}, but must be");
        assert!(exit.succeeded && exit.stdout.contains(&expected), "{exit:?}");
    }
}

#[test]
fn work_for_a_runtime_that_cannot_start_is_dropped() {
    passes_alone(&[("LOOMLET_PARALLELISM", "0")], || {
        let drops = Drops::default();
        let [first, second] = [drops.token(), drops.token()];
        misuse(|| spawn(move || unreachable!("{:p}", &first)));
        misuse(|| loomlet::VCompletableFuture::run_async(move || unreachable!("{:p}", &second)));
        assert_eq!(drops.count(), 2);
    });
}

#[test]
fn promises_break_without_an_abort_if_the_runtime_cannot_start() {
    passes_alone(&[("LOOMLET_PARALLELISM", "0")], || {
        let starters: [fn(Vec<loomlet::Promise<()>>); 2] = [
            |promises| _ = spawn(move || drop(promises)),
            |promises| _ = Builder::new().spawn(move || drop(promises)),
        ];
        for start in starters {
            let (promises, futures): (_, Vec<_>) =
                (0..2).map(|_| loomlet::VCompletableFuture::pending()).unzip();
            assert!(misuse(|| start(promises)).contains("LOOMLET_PARALLELISM"));
            assert!(futures.into_iter().all(|it| matches!(it.try_join(), Ok(Err(_)))));
        }
    });
}

#[test]
fn variables_may_be_padded_empty_or_in_capitals() {
    let variables = [
        ("LOOMLET_PARALLELISM", " 3 "),
        ("LOOMLET_MAX_POOL_SIZE", "3"),
        ("LOOMLET_STACK_SIZE", ""),
        ("LOOMLET_TRACE_PINNED", "OFF"),
    ];
    passes_alone(&variables, || {
        let all = Arc::new(std::sync::Barrier::new(3));
        let meet = |all: Arc<std::sync::Barrier>| spawn(move || (all.wait(), carrier()).1);
        let first = [(); 3].map(|()| meet(all.clone()));
        let threads = first.into_iter().chain((0..200).map(|_| spawn(carrier)));
        let carriers: std::collections::HashSet<_> = threads.map(|it| it.join().unwrap()).collect();
        assert_eq!(carriers.len(), 3);
    });
}

#[test]
fn the_default_runtime_can_be_set_up_once_and_code_outranks_variables() {
    passes_alone(&[("LOOMLET_PARALLELISM", "none")], || {
        Runtime::builder().parallelism(1).build_default().unwrap();
        assert_eq!(spawn(|| 7).join().unwrap(), 7);
        let again = Runtime::builder().build_default().unwrap_err();
        assert!(again.to_string().contains("started already"));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_runtime_does_not_wake_up() {
    passes_alone(&[], || {
        let runtime = Runtime::builder().parallelism(8).build().unwrap();
        assert!(falls_silent(), "with no threads");
        let sleepers: Vec<_> = (0..2000).map(|_| runtime.spawn(|| sleep(HOUR))).collect();
        until(|| sleepers.iter().all(|it| it.thread().state() == State::TimedWaiting));
        assert!(falls_silent(), "with sleepers");
    });
}

#[test]
fn a_handle_starts_threads_on_its_runtime_until_that_shuts_down() {
    without_hanging(|| {
        let runtime = runtime(3);
        let handle = runtime.run(loomlet::RuntimeHandle::current);
        assert_eq!(
            handle.spawn(|| loomlet::RuntimeHandle::current().parallelism()).join().unwrap(),
            3
        );
        drop(runtime);
        let refused = handle.spawn(|| ()).join();
        assert!(matches!(refused, Err(loomlet::Error::Rejected(loomlet::Rejection::ShutDown))));
        let reason = handle.run(|| loomlet::sleep(HOUR)).unwrap_err().reason();
        assert_eq!(reason, loomlet::CancelReason::Shutdown);
    });
}
