//! Calls a flaky service with a slow tail, first directly and then through a `Downstream`.
//!
//! `cargo run --release --example bounded_fanout`
//!
//! The service fails 5% of requests, takes 100 times as long for 2%, and refuses any beyond 100 at
//! once. The calls come in bursts of 200, and each has a deadline of one second.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use loomlet::{Backoff, CircuitBreaker, Downstream, Error, map_concurrent, sleep, timeout};

const CALLS: usize = 2_000;
const BURST: usize = 200;
const MILLI: Duration = Duration::from_millis(1);

/// Stands for another service.
#[derive(Default)]
struct Prices {
    requests: AtomicU32,
    running: AtomicU32,
}

impl Prices {
    fn look_up(&self, item: usize) -> Result<usize, Error> {
        self.requests.fetch_add(1, Relaxed);
        let is_overloaded = self.running.fetch_add(1, Relaxed) >= 100;
        let slept = sleep(if fastrand::u8(..100) < 2 { 500 * MILLI } else { 5 * MILLI });
        self.running.fetch_sub(1, Relaxed);
        slept?;
        if is_overloaded || fastrand::u8(..100) < 5 {
            return Err(Error::new("503 Service Unavailable"));
        }
        Ok(item * 3)
    }
}

/// Makes all the calls with `call`, and prints how they went.
fn measure(
    title: &str,
    call: impl Fn(&Prices, usize) -> Result<usize, Error> + Sync,
) -> Result<(), Error> {
    let (prices, mut outcomes) = (Prices::default(), Vec::new());
    for first in (0..CALLS).step_by(BURST) {
        outcomes.extend(map_concurrent(first..first + BURST, BURST, |item| -> Result<_, Error> {
            let start = Instant::now();
            let price = timeout(Duration::from_secs(1), || call(&prices, item));
            Ok((start.elapsed(), price.is_ok()))
        })?);
    }
    outcomes.sort();
    let succeeded = outcomes.iter().filter(|(_, is_ok)| *is_ok).count();
    let (median, p99) = (outcomes[CALLS / 2].0, outcomes[CALLS * 99 / 100].0);
    println!(
        "{title:<12}{succeeded:>5} of {CALLS} succeeded, with {} requests; median {median:.0?}, p99 {p99:.0?}",
        prices.requests.into_inner()
    );
    Ok(())
}

fn main() -> Result<(), Error> {
    measure("direct", Prices::look_up)?;

    let downstream = Downstream::builder("prices")
        .max_concurrency(64)
        .attempt_timeout(100 * MILLI)
        .retry(Backoff::new().delays(5 * MILLI, 100 * MILLI))
        .hedge_after(20 * MILLI)
        .circuit_breaker(CircuitBreaker::new())
        .build();
    measure("Downstream", |prices, item| downstream.call(|| prices.look_up(item)))?;

    let metrics = downstream.metrics();
    println!(
        "It made {} retries and {} hedges, and its circuit is {}.",
        metrics.retries, metrics.hedges, metrics.circuit
    );
    Ok(())
}
