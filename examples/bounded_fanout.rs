//! Forks 100,000 calls at once, and lets 64 at a time reach a simulated downstream.
//!
//! `cargo run --release --example bounded_fanout -- [latency in milliseconds, default 1]`
//!
//! Each call that waits for a permit is a parked thread. Where the calls come from one loop,
//! `max_concurrency` or `map_concurrent` bounds the memory too.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use loomlet::sync::Semaphore;
use loomlet::{Cancelled, scope, sleep};

const CALLS: u32 = 100_000;
const PERMITS: u32 = 64;

static DOWNSTREAM: Semaphore = Semaphore::new(PERMITS as usize);
static IN_FLIGHT: AtomicU32 = AtomicU32::new(0);
static PEAK: AtomicU32 = AtomicU32::new(0);
static DONE: AtomicU32 = AtomicU32::new(0);

fn call(latency: Duration) -> Result<(), Cancelled> {
    let _permit = DOWNSTREAM.acquire()?;
    PEAK.fetch_max(IN_FLIGHT.fetch_add(1, Relaxed) + 1, Relaxed);
    sleep(latency)?;
    IN_FLIGHT.fetch_sub(1, Relaxed);
    DONE.fetch_add(1, Relaxed);
    Ok(())
}

fn fan_out(latency: Duration) -> Result<(), Cancelled> {
    scope(|s| {
        for _ in 0..CALLS {
            s.fork(move || call(latency));
        }
        while loomlet::timeout(Duration::from_millis(500), || s.join()).is_err() {
            loomlet::check_cancelled()?;
            let (done, waiting) = (DONE.load(Relaxed), DOWNSTREAM.queue_length());
            println!("{done:>7} done, {:>2} in flight, {waiting} waiting", IN_FLIGHT.load(Relaxed));
        }
        Ok(())
    })
}

fn main() -> ExitCode {
    let millis = std::env::args().nth(1).map_or(Some(1.0), |text| text.parse::<f64>().ok());
    let Some(Ok(latency)) = millis.map(|millis| Duration::try_from_secs_f64(millis / 1e3)) else {
        eprintln!("usage: bounded_fanout [latency in milliseconds, such as 1 or 0.5]");
        return ExitCode::FAILURE;
    };
    let floor = latency.saturating_mul(CALLS.div_ceil(PERMITS));
    println!("{CALLS} calls of {latency:?} through {PERMITS} permits need at least {floor:.2?}");

    let start = Instant::now();
    if let Err(error) = fan_out(latency) {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    let (done, peak) = (DONE.load(Relaxed), PEAK.load(Relaxed));
    println!("{done} calls took {:.2?}, with a peak of {peak} in flight", start.elapsed());
    ExitCode::SUCCESS
}
