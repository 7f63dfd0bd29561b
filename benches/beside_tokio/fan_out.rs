//! Bounded fan-out. On tokio, `map_concurrent` is a `JoinSet` that is kept at the limit, and a
//! pipeline is a stream of `tokio::spawn`s under `buffered` or `buffer_unordered`.

use std::future::ready;
use std::hint::black_box;

use futures_util::stream::{StreamExt, iter};
use loomlet::{Cancelled, Pipeline, map_concurrent, scope, yield_now};
use tokio::spawn;
use tokio::task::JoinSet;

use crate::harness::{Bench, CALLERS, SIZES};

const LIMIT: usize = 64;

pub fn run(bench: &Bench) {
    for (suffix, yields) in [("", false), (", yielding", true)] {
        let double = move |item: usize| -> Result<_, Cancelled> {
            if yields {
                yield_now()?;
            }
            Ok(item * 2)
        };
        let spawns =
            move |size| iter(0..size).map(move |item| spawn(double_on_tokio(item, yields)));
        let consume = |result: Result<usize, _>| ready(_ = black_box(result.unwrap()));
        bench.compare(
            &format!("map_concurrent{suffix}"),
            &CALLERS,
            &SIZES,
            move |size| drop(black_box(map_concurrent(0..size, LIMIT, double).unwrap())),
            move |size| on_tokio(size, yields),
        );
        bench.compare(
            &format!("map_ordered{suffix}"),
            &CALLERS,
            &SIZES,
            move |size| scope(|s| drain(s.map_ordered(0..size, LIMIT, double))).unwrap(),
            move |size| spawns(size).buffered(LIMIT).for_each(consume),
        );
        bench.compare(
            &format!("map_unordered{suffix}"),
            &CALLERS,
            &SIZES,
            move |size| scope(|s| drain(s.map_unordered(0..size, LIMIT, double))).unwrap(),
            move |size| spawns(size).buffer_unordered(LIMIT).for_each(consume),
        );
    }
}

fn drain(mut results: Pipeline<'_, usize>) -> Result<(), Cancelled> {
    results.try_for_each(|result| result.map(|value| _ = black_box(value)))
}

async fn double_on_tokio(item: usize, yields: bool) -> usize {
    if yields {
        tokio::task::yield_now().await;
    }
    item * 2
}

async fn on_tokio(size: usize, yields: bool) {
    let (mut items, mut tasks, mut results) = (0..size, JoinSet::new(), vec![0; size]);
    loop {
        for item in items.by_ref().take(LIMIT - tasks.len()) {
            tasks.spawn(async move { (item, double_on_tokio(item, yields).await) });
        }
        let Some(finished) = tasks.join_next().await else { break };
        let (index, value) = finished.unwrap();
        results[index] = value;
    }
    black_box(results);
}
