//! How late timers and wake-ups are, and the CPU used, under three loads.
//!
//! Four probes each sleep 1 ms, note how late they woke, and send the time to a partner, which notes
//! how long that took. Beside them, 20 workers compute for 50 µs at a time: not at all (low), with a
//! 1 ms sleep between (medium), or with only a yield between (full).
//!
//! `cargo bench --bench latency` runs loomlet and tokio, and `benches/peers` adds Go.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

const LENGTH: Duration = Duration::from_secs(3);
const MILLI: Duration = Duration::from_millis(1);
const PROBES: usize = 4;
const WORKERS: usize = 20;

/// Each probe's timer delays, and its partner's wake-up delays.
type Delays = Vec<[Vec<Duration>; 2]>;

fn main() {
    let load = env::args().nth(1).unwrap_or_default();
    let delays = match env::var("CONTENDER").as_deref() {
        Ok("loomlet") => loomlet::spawn(move || on_loomlet(&load)).join().unwrap().unwrap(),
        Ok("tokio") => tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(async { tokio::spawn(on_tokio(load)).await.unwrap() }),
        _ => return compare(),
    };
    for kind in 0..2 {
        let all = delays.iter().flat_map(|probe| &probe[kind]);
        println!("{}", all.map(|delay| delay.as_nanos().to_string()).collect::<Vec<_>>().join(" "));
    }
}

fn compare() {
    let own = env::current_exe().unwrap();
    let mut contenders = vec![("loomlet", own.clone()), ("tokio", own)];
    contenders.extend(env::var_os("PEER_GO").map(|command| ("go", command.into())));
    println!(
        "| load | runtime | timer p50 / p99 / p99.9, µs | wake-up p50 / p99 / p99.9, µs | CPU |\n|---|---|---|---|---|"
    );
    for load in ["low", "medium", "full"] {
        for (name, command) in &contenders {
            let before = children_cpu_seconds();
            let output = Command::new(command).arg(load).env("CONTENDER", name).output().unwrap();
            let cpu = (children_cpu_seconds() - before) / LENGTH.as_secs_f64() * 100.0;
            let cells: Vec<_> =
                String::from_utf8(output.stdout).unwrap().lines().map(percentiles).collect();
            println!("| {load} | {name} | {} | {cpu:.0}% |", cells.join(" | "));
        }
    }
}

fn percentiles(line: &str) -> String {
    let mut nanos: Vec<u64> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
    nanos.sort_unstable();
    [500, 990, 999]
        .map(|per_mille| format!("{:.0}", nanos[nanos.len() * per_mille / 1000] as f64 / 1e3))
        .join(" / ")
}

/// On Linux; elsewhere it reads zero.
fn children_cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    fields.skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0
}

fn compute() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(50) {}
}

fn on_loomlet(load: &str) -> Result<Delays, loomlet::Error> {
    let end = Instant::now() + LENGTH;
    loomlet::scope(|s| {
        for _ in 0..if load == "low" { 0 } else { WORKERS } {
            s.fork(|| {
                while Instant::now() < end {
                    compute();
                    if load == "full" { loomlet::yield_now()? } else { loomlet::sleep(MILLI)? }
                }
                Ok(())
            });
        }
        let probes = [(); PROBES].map(|()| {
            let (send, receive) = loomlet::channel::bounded::<Instant>(1);
            let partner =
                s.fork(move || Ok(receive.iter().map(|sent| sent.unwrap().elapsed()).collect()));
            let probe = s.fork(move || {
                let mut delays = Vec::new();
                while let start = Instant::now()
                    && start < end
                {
                    loomlet::sleep(MILLI)?;
                    delays.push(start.elapsed() - MILLI);
                    send.send(Instant::now()).unwrap();
                }
                Ok(delays)
            });
            (probe, partner)
        });
        probes.into_iter().map(|(probe, partner)| Ok([probe.join()?, partner.join()?])).collect()
    })
}

async fn on_tokio(load: String) -> Delays {
    let (end, is_full) = (Instant::now() + LENGTH, load == "full");
    for _ in 0..if load == "low" { 0 } else { WORKERS } {
        tokio::spawn(async move {
            while Instant::now() < end {
                compute();
                if is_full {
                    tokio::task::yield_now().await
                } else {
                    tokio::time::sleep(MILLI).await
                }
            }
        });
    }
    let probes = [(); PROBES].map(|()| {
        let (send, mut receive) = tokio::sync::mpsc::channel::<Instant>(1);
        let partner = tokio::spawn(async move {
            let mut delays = Vec::new();
            while let Some(sent) = receive.recv().await {
                delays.push(sent.elapsed());
            }
            delays
        });
        let probe = tokio::spawn(async move {
            let mut delays = Vec::new();
            while let start = Instant::now()
                && start < end
            {
                tokio::time::sleep(MILLI).await;
                delays.push(start.elapsed() - MILLI);
                send.send(Instant::now()).await.unwrap();
            }
            delays
        });
        (probe, partner)
    });
    let mut delays = Vec::new();
    for (probe, partner) in probes {
        delays.push([probe.await.unwrap(), partner.await.unwrap()]);
    }
    delays
}
