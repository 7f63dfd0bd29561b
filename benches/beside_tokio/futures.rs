//! Futures, the async bridge and the executor. On tokio a future with work of its own is a task.

use std::hint::black_box;

use loomlet::{VCompletableFuture, VirtualThreadPerTaskExecutor, block_on};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Duration, timeout};

use crate::harness::{Bench, CALLERS, SIZES};

const MINUTE: Duration = Duration::from_secs(60);

pub fn run(bench: &Bench) {
    beside(bench, "future chains", chains, |size| async move {
        join_all(
            (0..size).map(|n| tokio::spawn(async move { add_one(add_one(add_one(n))) })).collect(),
        )
        .await;
    });
    beside(bench, "future timeouts", timeouts, |size| async move {
        join_all((0..size).map(|n| timeout(MINUTE, tokio::spawn(async move { n }))).collect())
            .await;
    });
    beside(bench, "future promises", promises, |size| async move {
        let (senders, receivers): (Vec<_>, _) = (0..size).map(|_| oneshot::channel()).unzip();
        senders.into_iter().for_each(|sender| sender.send(size).unwrap());
        join_all(receivers).await;
    });

    let yielding = |size| async move {
        for _ in 0..size {
            tokio::task::yield_now().await;
        }
    };
    bench.compare(
        "block_on, yielding",
        &CALLERS,
        &SIZES,
        move |size| block_on(yielding(size)).unwrap(),
        yielding,
    );

    bench.compare("executor", &CALLERS, &SIZES, execute, |size| async move {
        let tasks: JoinSet<_> = (0..size).map(|n| async move { _ = black_box(n) }).collect();
        tasks.join_all().await;
    });
}

/// Times a future that is joined by each kind of thread, and awaited by a task.
fn beside<F: Future<Output = ()> + Send + 'static>(
    bench: &Bench,
    name: &str,
    ours: fn(usize) -> VCompletableFuture<Vec<usize>>,
    theirs: fn(usize) -> F,
) {
    bench.compare(name, &CALLERS, &SIZES, move |size| drop(ours(size).join().unwrap()), theirs);
    let awaited = move |size| async move { drop(ours(size).await.unwrap()) };
    bench.compare_awaited(name, &SIZES, awaited, theirs);
}

async fn join_all<F: Future>(futures: Vec<F>) {
    let mut outputs = Vec::with_capacity(futures.len());
    for future in futures {
        outputs.push(future.await);
    }
    black_box(outputs);
}

fn add_one(n: usize) -> usize {
    black_box(n + 1)
}

fn supply(n: usize) -> VCompletableFuture<usize> {
    VCompletableFuture::supply_async(move || Ok(n))
}

fn chains(size: usize) -> VCompletableFuture<Vec<usize>> {
    let chain = |n| supply(n).then_apply(add_one).then_apply(add_one).then_apply(add_one);
    VCompletableFuture::all_of((0..size).map(chain))
}

fn timeouts(size: usize) -> VCompletableFuture<Vec<usize>> {
    VCompletableFuture::all_of((0..size).map(|n| supply(n).or_timeout(MINUTE)))
}

fn promises(size: usize) -> VCompletableFuture<Vec<usize>> {
    let (promises, futures): (Vec<_>, Vec<_>) =
        (0..size).map(|_| VCompletableFuture::pending()).unzip();
    promises.into_iter().for_each(|promise| promise.complete(size));
    VCompletableFuture::all_of(futures)
}

fn execute(size: usize) {
    let executor = VirtualThreadPerTaskExecutor::new();
    (0..size).for_each(|n| executor.execute(move || _ = black_box(n)).unwrap());
}
