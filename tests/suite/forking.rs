//! A child of `fork(2)`, which has none of its parent's carriers or helper threads.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use loomlet::net::UnixStream;
use loomlet::{Error, VCompletableFuture, blocking, on_cancel, sleep, spawn, timeout};

use crate::common::*;

/// Runs `f` in a forked child, which a signal ends if it hangs.
fn in_forked_child(f: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the other threads of this process are idle, and the child leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            libc::_exit(catch_unwind(AssertUnwindSafe(f)).is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

fn use_every_helper_thread() {
    assert_eq!(spawn(|| blocking(|| 7)).join().unwrap(), Ok(7));
    let (_promise, never) = VCompletableFuture::<()>::pending();
    assert!(never.or_timeout(MILLI).join().unwrap_err().is_timeout());
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let reader = loomlet::thread::current();
    let writer = spawn(move || {
        until(|| reader.state() == loomlet::thread::State::Waiting);
        far.write_all(b"x")
    });
    near.read_exact(&mut [0]).unwrap();
    writer.join().unwrap().unwrap();
}

/// Whether every other thread of the process is asleep, and so holds no lock.
fn is_at_rest() -> bool {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let states = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("stat")).ok());
    states.filter(|stat| !stat.contains(") S ")).count() == 1
}

#[test]
fn the_child_gets_a_default_runtime_and_helper_threads_of_its_own() {
    passes_alone(&[], || {
        use_every_helper_thread();
        until(is_at_rest);
        in_forked_child(use_every_helper_thread);
        use_every_helper_thread();
    });
}

#[test]
fn a_runtime_of_the_parents_refuses_the_childs_threads_and_can_be_dropped() {
    passes_alone(&[], || {
        let mut runtime = Some(runtime(2));
        until(is_at_rest);
        in_forked_child(|| {
            let runtime = runtime.take().unwrap();
            assert!(matches!(runtime.spawn(|| ()).join(), Err(Error::Rejected(_))));
        });
    });
}

#[test]
fn the_parents_timers_do_not_fire_in_the_child() {
    static HOOK_RAN_IN: AtomicU32 = AtomicU32::new(0);
    passes_alone(&[], || {
        let (armed, is_armed) = mpsc::channel();
        let hook = || HOOK_RAN_IN.store(std::process::id(), SeqCst);
        let wait = move || {
            armed.send(()).unwrap();
            sleep(Duration::MAX)
        };
        let waiter = spawn(move || timeout(300 * MILLI, || on_cancel(hook, wait)));
        is_armed.recv().unwrap();
        until(is_at_rest);
        in_forked_child(|| {
            let (_promise, never) = VCompletableFuture::<()>::pending();
            assert!(never.or_timeout(350 * MILLI).join().unwrap_err().is_timeout());
            assert_ne!(HOOK_RAN_IN.load(SeqCst), std::process::id());
        });
        assert!(waiter.join().unwrap().is_err());
        assert_eq!(HOOK_RAN_IN.load(SeqCst), std::process::id());
    });
}
