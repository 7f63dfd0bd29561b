//! Threads, scopes, deadlines, tickers, scoped values and the semaphore, one operation at a time.

use std::cell::Cell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use loomlet::sync::Semaphore;
use loomlet::thread::hold_carrier;
use loomlet::time::Ticker;
use loomlet::{Cancelled, ScopedValue, scope, spawn, timeout, yield_now};

use crate::harness::{Bench, CALLERS, Caller, SIZES};

const MINUTE: Duration = Duration::from_secs(60);

thread_local!(static STATE: Cell<usize> = const { Cell::new(0) });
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

    bench.compare(
        "hold_carrier around a thread-local, beside task_local",
        &CALLERS,
        &SIZES,
        |size| {
            for value in 0..size {
                hold_carrier(|| {
                    let outer = STATE.replace(value);
                    black_box(black_box(&STATE).get());
                    STATE.set(outer);
                });
            }
        },
        |size| async move {
            for value in 0..size {
                TASK_VALUE.scope(value, async { black_box(TASK_VALUE.get()) }).await;
            }
        },
    );

    // The schedule starts in the past, so that neither side waits.
    let (first, period) = (Instant::now() - Duration::from_secs(1), Duration::from_nanos(1));
    bench.compare(
        "ticker, each tick already due",
        &CALLERS,
        &SIZES,
        move |size| {
            let mut ticker = Ticker::starting_at(first, period);
            (0..size).for_each(|_| _ = black_box(ticker.tick().unwrap()));
        },
        move |size| async move {
            let mut interval = tokio::time::interval_at(first.into(), period);
            for _ in 0..size {
                black_box(interval.tick().await);
            }
        },
    );
}
