//! Many virtual threads each sleep for a second, beside a pool of OS threads doing the same.
//!
//! `cargo run --release --example million -- [threads, default 1000000]`
//!
//! In a release build a million take up to 7 GB.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use loomlet::{BoxError, Cancelled, scope, sleep};

const NAP: Duration = Duration::from_secs(1);
const POOL_THREADS: usize = 200;
const POOL_TASKS: usize = 1000;

/// Returns the most threads that were asleep at once.
fn on_virtual_threads(tasks: usize) -> Result<usize, Cancelled> {
    let (asleep, peak) = (AtomicUsize::new(0), AtomicUsize::new(0));
    scope(|s| {
        for _ in 0..tasks {
            s.fork(|| {
                peak.fetch_max(asleep.fetch_add(1, Relaxed) + 1, Relaxed);
                sleep(NAP).map(|()| asleep.fetch_sub(1, Relaxed))
            });
        }
        Ok(())
    })?;
    Ok(peak.into_inner())
}

fn on_a_pool() {
    let taken = AtomicUsize::new(0);
    std::thread::scope(|pool| {
        for _ in 0..POOL_THREADS {
            pool.spawn(|| {
                while taken.fetch_add(1, Relaxed) < POOL_TASKS {
                    std::thread::sleep(NAP);
                }
            });
        }
    });
}

fn report(what: &str, tasks: usize, took: Duration) {
    println!(
        "{what}: {tasks} sleeps in {took:.2?}, {:.0} a second",
        tasks as f64 / took.as_secs_f64()
    );
}

fn main() -> Result<(), BoxError> {
    let tasks = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.replace('_', "").parse());
    let tasks = tasks.map_err(|_| "usage: million [number of threads]")?;

    let start = Instant::now();
    let peak = on_virtual_threads(tasks).map_err(|error| error.to_string())?;
    report("a virtual thread each", tasks, start.elapsed());
    println!("  at the peak, {peak} were asleep at once");

    let start = Instant::now();
    on_a_pool();
    report(&format!("a pool of {POOL_THREADS} OS threads"), POOL_TASKS, start.elapsed());
    Ok(())
}
