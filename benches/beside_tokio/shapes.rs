//! Shapes of work that test the scheduler's placement and balance.

use std::hint::black_box;
use std::pin::Pin;
use std::time::Duration;

use loomlet::{Cancelled, Runtime, ScopedValue, channel, scope, sleep, timeout, yield_now};

use crate::harness::{Bench, Caller, VIRTUAL, best_of, compute, repeat};

type Boxed = Pin<Box<dyn Future<Output = ()> + Send>>;

pub fn fan(count: usize, task: impl Fn(usize) -> Result<(), Cancelled> + Sync) {
    let task = &task;
    scope(|s| {
        (0..count).for_each(|i| drop(s.fork(move || task(i))));
        Ok::<_, Cancelled>(())
    })
    .unwrap();
}

pub async fn fan_tasks<F: Future<Output = ()> + Send + 'static>(
    count: usize,
    task: impl Fn(usize) -> F,
) {
    let tasks: Vec<_> = (0..count).map(|i| tokio::spawn(task(i))).collect();
    for task in tasks {
        task.await.unwrap();
    }
}

pub fn run(bench: &Bench) {
    balance(bench);
    divide_and_conquer(bench);
    hot_connections(bench);
    deep_nests(bench);
    more_carriers_than_cores(bench);
}

fn balance(bench: &Bench) {
    for (name, size, micros) in [
        ("one producer, 5 µs each", 10_000, (|_| 5) as fn(usize) -> usize),
        ("two forks, 100 µs each", 2, |_| 100),
        ("unequal lengths", 1_000, |i| if i % 100 == 0 { 2_000 } else { 2 }),
    ] {
        let ours = move |size| {
            fan(size, |i| {
                compute(micros(i));
                Ok(())
            })
        };
        bench.compare(name, VIRTUAL, &[size], ours, move |size| {
            fan_tasks(size, move |i| async move { compute(micros(i)) })
        });
    }
    let pause = Duration::from_millis(1);
    bench.compare(
        "sleep, then unequal lengths",
        VIRTUAL,
        &[100],
        move |size| {
            fan(size, |i| sleep(pause).map(|()| compute(if i % 10 == 0 { 2_000 } else { 2 })))
        },
        move |size| {
            fan_tasks(size, move |i| async move {
                tokio::time::sleep(pause).await;
                compute(if i % 10 == 0 { 2_000 } else { 2 });
            })
        },
    );
}

fn divide_and_conquer(bench: &Bench) {
    fn ours(leaves: usize) {
        if leaves == 1 {
            return compute(1);
        }
        scope(|s| {
            s.fork(|| {
                ours(leaves / 2);
                Ok(())
            });
            ours(leaves / 2);
            Ok::<_, Cancelled>(())
        })
        .unwrap();
    }
    fn on_tokio(leaves: usize) -> Boxed {
        Box::pin(async move {
            if leaves == 1 {
                return compute(1);
            }
            let other = tokio::spawn(on_tokio(leaves / 2));
            on_tokio(leaves / 2).await;
            other.await.unwrap();
        })
    }
    fn on_rayon(leaves: usize) {
        if leaves == 1 {
            return compute(1);
        }
        rayon::join(|| on_rayon(leaves / 2), || on_rayon(leaves / 2));
    }
    const LEAVES: usize = 1 << 15;
    bench.compare("divide and conquer, 1 µs leaves", VIRTUAL, &[LEAVES], ours, on_tokio);
    bench.row("divide and conquer, beside rayon", Caller::Virtual, LEAVES, || {
        let ours = loomlet::spawn(|| best_of(|| repeat(|| ours(LEAVES)))).join().unwrap();
        [ours, best_of(|| repeat(|| on_rayon(LEAVES)))]
    });
}

/// Of 1,000 threads that have all started and wait for messages, a few get them all. A started
/// thread cannot move, so the worst case is that those few share a carrier.
fn hot_connections(bench: &Bench) {
    const THREADS: usize = 1_000;
    for (name, hot) in [("8 of 1,000 threads turn hot", 8), ("2 of 1,000 threads turn hot", 2)] {
        let pick = move || fastrand::choose_multiple(0..THREADS, hot);
        let ours = move |messages: usize| {
            let (senders, receivers): (Vec<_>, Vec<_>) =
                (0..THREADS).map(|_| channel::unbounded()).unzip();
            scope(|s| {
                for receiver in receivers {
                    s.fork(move || {
                        receiver.iter().flatten().for_each(compute);
                        Ok(())
                    });
                }
                sleep(Duration::from_millis(1))?;
                pick().iter().cycle().take(messages).for_each(|&i| senders[i].send(10).unwrap());
                drop(senders);
                Ok::<_, Cancelled>(())
            })
            .unwrap();
        };
        let theirs = move |messages: usize| async move {
            let serve = |_| {
                let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
                let task = tokio::spawn(async move {
                    while let Some(micros) = receiver.recv().await {
                        compute(micros);
                    }
                });
                (sender, task)
            };
            let (senders, tasks): (Vec<_>, Vec<_>) = (0..THREADS).map(serve).unzip();
            tokio::time::sleep(Duration::from_millis(1)).await;
            pick().iter().cycle().take(messages).for_each(|&i| senders[i].send(10).unwrap());
            drop(senders);
            for task in tasks {
                task.await.unwrap();
            }
        };
        // Each call picks afresh, and a sample averages ten.
        bench.compare(
            name,
            VIRTUAL,
            &[20_000],
            move |size| (0..10).for_each(|_| ours(size / 10)),
            move |size| async move {
                for _ in 0..10 {
                    theirs(size / 10).await;
                }
            },
        );
    }
}

fn deep_nests(bench: &Bench) {
    static OUTERMOST: ScopedValue<usize> = ScopedValue::new();
    static DEPTH: ScopedValue<usize> = ScopedValue::new();
    tokio::task_local!(static TASK_DEPTH: usize);
    const MINUTE: Duration = Duration::from_secs(60);

    fn ours(depth: usize) -> Result<(), Cancelled> {
        black_box(OUTERMOST.get());
        match depth {
            0 => yield_now(),
            _ => DEPTH
                .run(depth, || timeout(MINUTE, || scope(|s| s.fork(|| ours(depth - 1)).join()))),
        }
    }
    fn theirs(depth: usize) -> Boxed {
        Box::pin(async move {
            if depth == 0 {
                return tokio::task::yield_now().await;
            }
            let child = tokio::spawn(TASK_DEPTH.scope(depth, theirs(depth - 1)));
            tokio::time::timeout(MINUTE, child).await.unwrap().unwrap();
        })
    }
    let ours = |depth| OUTERMOST.run(0, || ours(depth)).unwrap();
    bench.compare(
        "nested scopes, deadlines and bindings",
        VIRTUAL,
        &[1, 1_000, 100_000],
        ours,
        theirs,
    );
}

fn more_carriers_than_cores(bench: &Bench) {
    const REQUESTS: usize = 100_000;
    let carriers = 8 * std::thread::available_parallelism().unwrap().get();
    bench.row("8 carriers a core, two forks a request", Caller::Virtual, REQUESTS, || {
        let runtime = Runtime::builder().parallelism(carriers).build().unwrap();
        let client = |_| {
            (0..REQUESTS / 100).for_each(|_| fan(2, |_| yield_now()));
            Ok(())
        };
        let ours = best_of(|| repeat(|| runtime.run(|| fan(100, client))));

        let tokio =
            tokio::runtime::Builder::new_multi_thread().worker_threads(carriers).build().unwrap();
        let client = |_| async {
            for _ in 0..REQUESTS / 100 {
                fan_tasks(2, |_| tokio::task::yield_now()).await;
            }
        };
        [ours, best_of(|| repeat(|| tokio.block_on(fan_tasks(100, client))))]
    });
}
