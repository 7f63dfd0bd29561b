//! Requests that arrive at random and at a set rate, whether or not the runtime keeps up.
//!
//! Each computes, yields and computes again. Times count from when a request was due, so a
//! generator that falls behind hides nothing. The capacity is that of every core doing only that work.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Bench, best_of, compute, repeat};

const LENGTH: Duration = Duration::from_secs(1);
const MICROS_EACH_HALF: usize = 200;

pub fn run(bench: &Bench) {
    if !bench.wants("arrivals") {
        return;
    }
    let cores = thread::available_parallelism().unwrap().get() as f64;
    let capacity = cores / best_of(|| repeat(|| compute(2 * MICROS_EACH_HALF)));
    println!(
        "\n| load | runtime | p50 ms | p99 ms | oldest wait to start, ms |\n|---|---|---|---|---|"
    );
    for percent in [50, 90, 120] {
        let rate = capacity * f64::from(percent) / 100.0;
        let ours = loomlet::Runtime::new().unwrap();
        let cells = offer(rate, |request| {
            ours.spawn(|| {
                let waited = request.begin();
                loomlet::yield_now().unwrap();
                request.end(waited);
            });
        });
        println!("| {percent}% | loomlet | {cells} |");

        let theirs = tokio::runtime::Runtime::new().unwrap();
        let cells = offer(rate, |request| {
            theirs.spawn(async {
                let waited = request.begin();
                tokio::task::yield_now().await;
                request.end(waited);
            });
        });
        println!("| {percent}% | tokio | {cells} |");
    }
}

struct Request {
    due: Instant,
    /// For how long it waited to start, and how long it took in all.
    report: Sender<(Duration, Duration)>,
}

impl Request {
    fn begin(&self) -> Duration {
        let waited = self.due.elapsed();
        compute(MICROS_EACH_HALF);
        waited
    }

    fn end(self, waited: Duration) {
        compute(MICROS_EACH_HALF);
        self.report.send((waited, self.due.elapsed())).unwrap();
    }
}

/// Starts `rate` requests a second, waits for them all, and gives the row's figures.
fn offer(rate: f64, start: impl Fn(Request)) -> String {
    let ((report, reports), mut random) = (mpsc::channel(), fastrand::Rng::with_seed(1));
    let mut due = Instant::now();
    let end = due + LENGTH;
    while due < end {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        start(Request { due, report: report.clone() });
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
    }
    drop(report);
    let (waits, mut times): (Vec<_>, Vec<_>) = reports.iter().unzip();
    times.sort_unstable();
    let oldest = waits.into_iter().max().unwrap();
    [times[times.len() / 2], times[times.len() * 99 / 100], oldest]
        .map(|time| format!("{:.2}", time.as_secs_f64() * 1e3))
        .join(" | ")
}
