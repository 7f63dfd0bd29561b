//! A thread's end against all that waits for it, and cancellation against enlisting.

use std::sync::Arc;

use super::{Drops, Note, join, model, os_thread, with_carriers};
use crate::engine::task::raw::{RawJoinHandle, Runnable};
use crate::engine::{Region, SpawnOptions, WaitKind, park};
use crate::{CancelReason, CancelToken, Cancelled, scope};

/// Runs a thread's job on an OS thread of its own.
fn run_aside<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> (loom::thread::JoinHandle<()>, RawJoinHandle<T>) {
    let (mut unstarted, handle) = SpawnOptions::new().joinable(|_| job());
    let task: Runnable = unstarted.0.take().unwrap();
    (os_thread(|| task.run(Ok(()), |panic| assert!(panic.is_none()))), handle)
}

fn wait_for_ever() -> Result<(), Cancelled> {
    loop {
        park(WaitKind::Condition.wait())?;
    }
}

#[test]
fn an_ending_thread_reaches_its_joiner() {
    model(4, || {
        let (runner, mut handle) = run_aside(|| Drops::default().value());
        handle.wait().unwrap();
        drop((handle.take().unwrap(), handle));
        join(runner);
    });
}

#[test]
fn an_output_is_dropped_once_when_its_handle_goes() {
    model(4, || {
        let drops = Drops::default();
        let made = drops.clone();
        let (runner, handle) = run_aside(move || made.value());
        drop(handle);
        join(runner);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_scope_ends_after_its_subtask() {
    model(2, || {
        with_carriers(1, |_| {
            let (note, drops) = (Note::default(), Drops::default());
            let ended = scope(|s| {
                s.fork(|| Ok((note.bump(), drops.value())));
                Ok::<_, Cancelled>(())
            });
            assert_eq!((ended, note.read(), drops.count()), (Ok(()), 1, 1));
        });
    });
}

#[test]
fn a_shutdown_reaches_a_subtask_that_is_about_to_wait() {
    model(2, || {
        with_carriers(1, |_| {
            let ended = scope(|s| {
                s.fork(wait_for_ever);
                s.shutdown();
                Ok(())
            });
            assert_eq!(ended, Ok(()));
        });
    });
}

#[test]
fn a_cancel_reaches_a_thread_that_is_enlisting() {
    model(4, || {
        let outer = Arc::new(Region::new());
        let region = outer.clone();
        let waiter = os_thread(move || region.isolate(wait_for_ever));
        outer.cancel(CancelReason::Requested);
        assert!(join(waiter).is_err());
    });
}

#[test]
fn a_region_is_not_freed_under_its_canceller() {
    model(4, || {
        let outer = Arc::new(Region::new());
        let region = outer.clone();
        let canceller = os_thread(move || region.cancel(CancelReason::Requested));
        outer.isolate(|| {
            crate::engine::waker().wake();
            _ = park(WaitKind::Condition.wait());
        });
        join(canceller);
    });
}

#[test]
fn a_token_reaches_a_thread_that_is_entering_it() {
    model(4, || {
        let token = CancelToken::new();
        let entered = token.clone();
        let waiter = os_thread(move || entered.run(wait_for_ever));
        token.cancel();
        assert!(join(waiter).is_err());
    });
}
