//! Threads, scopes, deadlines, scoped values and the semaphore, one operation at a time.

use std::hint::black_box;
use std::time::Duration;

use loomlet::sync::Semaphore;
use loomlet::{Cancelled, ScopedValue, scope, spawn, timeout, yield_now};

use crate::harness::{Bench, CALLERS, Caller, SIZES};

const MINUTE: Duration = Duration::from_secs(60);

static VALUE: ScopedValue<usize> = ScopedValue::new();
tokio::task_local!(static TASK_VALUE: usize);

async fn spawn_and_join_tasks(size: usize) {
    let tasks: Vec<_> = (0..size).map(|i| tokio::spawn(async move { i })).collect();
    for task in tasks {
        task.await.unwrap();
    }
}

pub fn run(bench: &Bench) {
    let spawn_all = |size| (0..size).map(|i| spawn(move || i)).collect::<Vec<_>>();
    let join_all =
        move |size| spawn_all(size).into_iter().for_each(|thread| _ = thread.join().unwrap());
    bench.compare("spawn, then join all", &CALLERS, &SIZES, join_all, spawn_and_join_tasks);
    let await_all = move |size| async move {
        for thread in spawn_all(size) {
            thread.await.unwrap();
        }
    };
    bench.compare_awaited("spawn, then join all", &SIZES, await_all, spawn_and_join_tasks);

    let fork_all = |size| {
        scope(|s| {
            let subtasks: Vec<_> = (0..size).map(|i| s.fork(move || Ok(i))).collect();
            subtasks.into_iter().try_for_each(|subtask| subtask.join().map(drop))
        })
        .unwrap()
    };
    bench.compare("fork, then join all", &CALLERS, &SIZES, fork_all, spawn_and_join_tasks);

    bench.compare(
        "two forks that yield",
        &CALLERS,
        &[1],
        |_| {
            scope(|s| -> Result<_, Cancelled> {
                [s.fork(yield_now), s.fork(yield_now)].into_iter().try_for_each(|it| it.join())
            })
            .unwrap()
        },
        |_| async {
            for task in [(); 2].map(|()| tokio::spawn(tokio::task::yield_now())) {
                task.await.unwrap();
            }
        },
    );

    bench.compare(
        "yield alone",
        &[Caller::Virtual],
        &[1_000],
        |size| (0..size).for_each(|_| yield_now().unwrap()),
        |size| async move {
            for _ in 0..size {
                tokio::task::yield_now().await;
            }
        },
    );

    bench.compare(
        "timeout around a yield",
        &[Caller::Virtual],
        &[1_000],
        |size| (0..size).for_each(|_| timeout(MINUTE, yield_now).unwrap()),
        |size| async move {
            for _ in 0..size {
                tokio::time::timeout(MINUTE, tokio::task::yield_now()).await.unwrap();
            }
        },
    );

    bench.compare(
        "semaphore, uncontended",
        &CALLERS,
        &SIZES,
        |size| {
            let semaphore = Semaphore::new(1);
            (0..size).for_each(|_| drop(black_box(&semaphore).acquire().unwrap()));
        },
        |size| async move {
            let semaphore = tokio::sync::Semaphore::new(1);
            for _ in 0..size {
                drop(black_box(&semaphore).acquire().await.unwrap());
            }
        },
    );

    bench.compare(
        "bind a scoped value, then read it",
        &CALLERS,
        &SIZES,
        |size| VALUE.run(size, || (0..size).for_each(|_| _ = black_box(VALUE.get()))),
        |size| {
            TASK_VALUE
                .scope(size, async move { (0..size).for_each(|_| _ = black_box(TASK_VALUE.get())) })
        },
    );
}
