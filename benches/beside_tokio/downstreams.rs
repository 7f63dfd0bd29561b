//! `Pool` beside deadpool, `SingleFlight` beside a map of tokio's `OnceCell`s, and `Downstream`
//! beside a tower stack with the same policies.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deadpool::managed::{self, Metrics, RecycleResult};
use loomlet::sync::{Pool, SingleFlight};
use loomlet::{Backoff, Downstream, Error, yield_now};
use tokio::sync::OnceCell;
use tower::retry::budget::{Budget, TpsBudget};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use crate::harness::{Bench, CALLERS, SIZES};
use crate::locks::{contend, contend_on_tokio};

const LIMIT: usize = 64;
const SECOND: Duration = Duration::from_secs(1);

pub fn run(bench: &Bench) {
    pools(bench);
    single_flights(bench);
    calls(bench);
}

fn pools(bench: &Bench) {
    let ours = &*Box::leak(Box::new(Pool::new(LIMIT, || Ok(0_u64))));
    let theirs = managed::Pool::<Counters>::builder(Counters).max_size(LIMIT).build().unwrap();
    let theirs = &*Box::leak(Box::new(theirs));
    bench.compare(
        "pool, uncontended",
        &CALLERS,
        &SIZES,
        |size| (0..size).for_each(|_| *ours.get().unwrap() += 1),
        move |size| async move {
            for _ in 0..size {
                *theirs.get().await.unwrap() += 1;
            }
        },
    );
    bench.compare(
        "pool, 1,000 callers, held over a yield",
        &CALLERS,
        &SIZES,
        |size| {
            contend(size, |_| {
                let _counter = ours.get().unwrap();
                yield_now().unwrap();
            })
        },
        move |size| {
            contend_on_tokio(size, (), move |_, turns| async move {
                for _ in 0..turns {
                    let _counter = theirs.get().await.unwrap();
                    tokio::task::yield_now().await;
                }
            })
        },
    );
}

struct Counters;

impl managed::Manager for Counters {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn recycle(&self, _: &mut u64, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

fn single_flights(bench: &Bench) {
    const KEYS: usize = 8;
    let (ours, theirs) = Box::leak(Box::new((SingleFlight::new(), Flights::default())));
    let (ours, theirs) = (&*ours, &*theirs);
    bench.compare(
        "single flight, uncontended",
        &CALLERS,
        &SIZES,
        |size| (0..size).for_each(|key| _ = black_box(ours.run(key, || Ok(key)).unwrap())),
        move |size| async move {
            for key in 0..size {
                black_box(theirs.run(key, async { key }).await);
            }
        },
    );
    bench.compare(
        "single flight, 1,000 callers, 8 keys, yielding",
        &CALLERS,
        &SIZES,
        |size| {
            let load = || Ok(yield_now().map(|()| 1)?);
            contend(size, |turn| _ = black_box(ours.run(turn % KEYS, load).unwrap()))
        },
        move |size| {
            contend_on_tokio(size, (), move |_, turns| async move {
                for turn in 0..turns {
                    let load = async {
                        tokio::task::yield_now().await;
                        1
                    };
                    black_box(theirs.run(turn % KEYS, load).await);
                }
            })
        },
    );
}

#[derive(Default)]
struct Flights(Mutex<HashMap<usize, Arc<OnceCell<usize>>>>);

impl Flights {
    async fn run(&self, key: usize, load: impl Future<Output = usize>) -> usize {
        let flight = self.0.lock().unwrap().entry(key).or_default().clone();
        let load_and_forget = || async {
            let value = load.await;
            self.0.lock().unwrap().remove(&key);
            value
        };
        *flight.get_or_init(load_and_forget).await
    }
}

/// Both have a retry budget, a concurrency limit and an attempt timeout. tower has no breaker.
fn calls(bench: &Bench) {
    let ours = Downstream::builder("bench").retry(Backoff::new()).max_concurrency(LIMIT);
    let ours = &*Box::leak(Box::new(ours.attempt_timeout(SECOND).build()));
    let theirs = ServiceBuilder::new()
        .retry(Budgeted(Arc::new(TpsBudget::new(10 * SECOND, 5, 0.2))))
        .concurrency_limit(LIMIT)
        .timeout(SECOND)
        .service_fn(|yields: bool| async move {
            if yields {
                tokio::task::yield_now().await;
            }
            Ok::<_, Infallible>(black_box(1))
        });
    let call_ours = move |yields: bool| {
        let attempt = || -> Result<_, Error> {
            if yields {
                yield_now()?;
            }
            Ok(black_box(1))
        };
        ours.call(attempt).unwrap();
    };
    let call_theirs = move |yields, calls| {
        let mut service = theirs.clone();
        async move {
            for _ in 0..calls {
                service.ready().await.unwrap().call(yields).await.unwrap();
            }
        }
    };
    let alone = call_theirs.clone();
    bench.compare(
        "downstream, uncontended",
        &CALLERS,
        &SIZES,
        move |size| (0..size).for_each(|_| call_ours(false)),
        move |size| alone(false, size),
    );
    bench.compare(
        "downstream, 1,000 callers, yielding",
        &CALLERS,
        &SIZES,
        move |size| contend(size, |_| call_ours(true)),
        move |size| {
            let call = call_theirs.clone();
            contend_on_tokio(size, (), move |_, calls| call(true, calls))
        },
    );
}

/// Retries any error while the budget lasts.
#[derive(Clone)]
struct Budgeted(Arc<TpsBudget>);

impl<T> tower::retry::Policy<bool, T, BoxError> for Budgeted {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut bool, result: &mut Result<T, BoxError>) -> Option<Self::Future> {
        if result.is_ok() {
            self.0.deposit();
            return None;
        }
        self.0.withdraw().then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, request: &bool) -> Option<bool> {
        Some(*request)
    }
}
