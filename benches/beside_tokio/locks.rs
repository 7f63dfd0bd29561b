//! Locks, alone and under contention.

use std::hint::black_box;
use std::sync::Arc;

use loomlet::sync::{Mutex, RwLock};
use loomlet::{Cancelled, scope, yield_now};
use tokio::task::JoinSet;

use crate::harness::{Bench, CALLERS, SIZES};

const CONTENDERS: usize = 1_000;

pub fn run(bench: &Bench) {
    bench.compare(
        "mutex, uncontended",
        &CALLERS,
        &SIZES,
        |size| {
            let mutex = Mutex::new(0);
            (0..size).for_each(|_| *black_box(&mutex).lock() += 1);
        },
        |size| async move {
            let mutex = tokio::sync::Mutex::new(0);
            for _ in 0..size {
                *black_box(&mutex).lock().await += 1;
            }
        },
    );
    for (name, yields) in [("mutex, 1,000 contenders", false), ("mutex, held over a yield", true)] {
        bench.compare(
            name,
            &CALLERS,
            &SIZES,
            move |size| {
                let mutex = Mutex::new(0);
                contend(size, |_| {
                    let mut count = mutex.lock();
                    if yields {
                        yield_now().unwrap();
                    }
                    *count += 1;
                });
                assert_eq!(mutex.into_inner(), size);
            },
            move |size| {
                contend_on_tokio(size, tokio::sync::Mutex::new(0), move |mutex, turns| async move {
                    for _ in 0..turns {
                        let mut count = mutex.lock().await;
                        if yields {
                            tokio::task::yield_now().await;
                        }
                        *count += 1;
                    }
                })
            },
        );
    }
    bench.compare(
        "rwlock, uncontended read",
        &CALLERS,
        &SIZES,
        |size| {
            let lock = RwLock::new(0);
            (0..size).for_each(|_| _ = black_box(*black_box(&lock).read()));
        },
        |size| async move {
            let lock = tokio::sync::RwLock::new(0);
            for _ in 0..size {
                black_box(*black_box(&lock).read().await);
            }
        },
    );
    bench.compare(
        "rwlock, 1,000 contenders, 10% writes",
        &CALLERS,
        &SIZES,
        |size| {
            let lock = RwLock::new(0);
            contend(size, |turn| match turn % 10 {
                9 => *lock.write() += 1,
                _ => _ = black_box(*lock.read()),
            });
        },
        |size| {
            contend_on_tokio(size, tokio::sync::RwLock::new(0), |lock, turns| async move {
                for turn in 0..turns {
                    match turn % 10 {
                        9 => *lock.write().await += 1,
                        _ => _ = black_box(*lock.read().await),
                    }
                }
            })
        },
    );
}

/// Shares `size` turns among the contenders.
pub fn contend(size: usize, turn: impl Fn(usize) + Sync) {
    let threads = size.min(CONTENDERS);
    scope(|s| -> Result<(), Cancelled> {
        for _ in 0..threads {
            s.fork(|| {
                (0..size / threads).for_each(&turn);
                Ok(())
            });
        }
        Ok(())
    })
    .unwrap();
}

pub async fn contend_on_tokio<L, F>(size: usize, lock: L, turns: impl Fn(Arc<L>, usize) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (lock, tasks) = (Arc::new(lock), size.min(CONTENDERS));
    JoinSet::from_iter((0..tasks).map(|_| turns(lock.clone(), size / tasks))).join_all().await;
}
