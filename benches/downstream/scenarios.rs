//! Three services in trouble, each called in simulated time. The test suite runs them too.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use loomlet::testing::simulate;
use loomlet::{Backoff, Downstream, DownstreamBuilder, Error, retry, scope, sleep, time, timeout};

const MILLI: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Starts `rate` calls a second for `seconds`, however slow the earlier ones are, and waits for all.
fn offer(rate: u32, seconds: u32, call: impl Fn() + Sync) {
    let offered = scope(|s| {
        for _ in 0..rate * seconds {
            s.fork(|| {
                call();
                Ok(())
            });
            sleep(SECOND / rate)?;
        }
        Ok::<(), Error>(())
    });
    offered.expect("nothing cancels it");
}

/// `latency`, give or take half.
fn about(latency: Duration) -> Duration {
    latency.mul_f64(0.5 + fastrand::f64())
}

pub struct Outage {
    /// Requests that reached the service while it was down, for each call.
    pub load: f64,
    /// Calls that failed from 6 s after the service had come back.
    pub late_failures: u32,
}

/// At 100 calls a second, a service is up for 20 s, down for `seconds`, and up again. With no
/// `policies`, each call uses plain `retry`.
pub fn outage(seed: u64, seconds: u32, policies: Option<DownstreamBuilder>) -> Outage {
    simulate(seed, move || {
        let (downstream, start) = (policies.map(DownstreamBuilder::build), time::now());
        let down = start + 20 * SECOND..start + (20 + seconds) * SECOND;
        let (requests, late_failures) = (AtomicU32::new(0), AtomicU32::new(0));
        let request = || {
            let is_down = down.contains(&time::now());
            requests.fetch_add(is_down.into(), Relaxed);
            sleep(about(10 * MILLI))?;
            if is_down { Err(Error::new("down")) } else { Ok(()) }
        };
        offer(100, 30 + seconds, || {
            let is_late = time::now() >= down.end + 6 * SECOND;
            let result = match &downstream {
                Some(downstream) => downstream.call(request),
                None => retry(Backoff::new(), |_| true, request),
            };
            late_failures.fetch_add((is_late && result.is_err()).into(), Relaxed);
        });
        let load = f64::from(requests.into_inner()) / f64::from(100 * seconds);
        Outage { load, late_failures: late_failures.into_inner() }
    })
}

pub struct Tail {
    /// The 99.5th percentile of latency, over the median.
    pub spread: f64,
    /// Requests that reached the service, for each call.
    pub load: f64,
}

/// A service answers in about 10 ms, but takes 100 times as long for 2% of requests.
pub fn slow_tail(seed: u64, policies: DownstreamBuilder) -> Tail {
    simulate(seed, move || {
        let (downstream, latencies) = (policies.build(), Mutex::new(Vec::new()));
        let requests = AtomicU32::new(0);
        let request = || -> Result<(), Error> {
            requests.fetch_add(1, Relaxed);
            Ok(sleep(about(10 * MILLI) * if fastrand::u8(..100) < 2 { 100 } else { 1 })?)
        };
        offer(200, 25, || {
            let start = time::now();
            downstream.call(request).expect("the service never fails");
            latencies.lock().unwrap().push(time::now() - start);
        });
        let mut latencies = latencies.into_inner().unwrap();
        latencies.sort();
        let calls = latencies.len();
        let spread = latencies[calls * 995 / 1000].div_duration_f64(latencies[calls / 2]);
        Tail { spread, load: f64::from(requests.into_inner()) / calls as f64 }
    })
}

/// A service answers 40 requests at once in about 100 ms, and past that its latency grows with the
/// square of their number. It gets 800 calls a second for 30 s, each with a deadline of 1 s. Gives
/// the successes a second, as a share of the 400 that it can manage.
pub fn overload(seed: u64, policies: DownstreamBuilder) -> f64 {
    simulate(seed, move || {
        let downstream: Downstream = policies.build();
        let (running, successes) = (AtomicU32::new(0), AtomicU32::new(0));
        let end = time::now() + 30 * SECOND;
        let request = || -> Result<(), Error> {
            let load = f64::from(running.fetch_add(1, Relaxed) + 1) / 40.0;
            let slept = sleep(about(100 * MILLI).mul_f64(load.max(1.0).powi(2)));
            running.fetch_sub(1, Relaxed);
            Ok(slept?)
        };
        offer(800, 30, || {
            let result = timeout(SECOND, || downstream.call(request));
            successes.fetch_add((result.is_ok() && time::now() <= end).into(), Relaxed);
        });
        f64::from(successes.into_inner()) / (400.0 * 30.0)
    })
}
