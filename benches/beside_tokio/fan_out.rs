//! Bounded fan-out. On tokio it is a `JoinSet` that is kept at the limit.

use std::hint::black_box;

use loomlet::{Cancelled, map_concurrent, yield_now};
use tokio::task::JoinSet;

use crate::harness::{Bench, CALLERS, SIZES};

const LIMIT: usize = 64;

pub fn run(bench: &Bench) {
    for (name, yields) in [("map_concurrent", false), ("map_concurrent, yielding", true)] {
        let double = move |item: usize| -> Result<_, Cancelled> {
            if yields {
                yield_now()?;
            }
            Ok(item * 2)
        };
        bench.compare(
            name,
            &CALLERS,
            &SIZES,
            move |size| drop(black_box(map_concurrent(0..size, LIMIT, double).unwrap())),
            move |size| on_tokio(size, yields),
        );
    }
}

async fn on_tokio(size: usize, yields: bool) {
    let (mut items, mut tasks, mut results) = (0..size, JoinSet::new(), vec![0; size]);
    loop {
        for item in items.by_ref().take(LIMIT - tasks.len()) {
            tasks.spawn(async move {
                if yields {
                    tokio::task::yield_now().await;
                }
                (item, item * 2)
            });
        }
        let Some(finished) = tasks.join_next().await else { break };
        let (index, value) = finished.unwrap();
        results[index] = value;
    }
    black_box(results);
}
