//! Times whole workloads on loomlet and its peers, each run in a fresh process.
//!
//! `cargo bench --bench workloads [-- WORKLOAD...]` runs loomlet and tokio. `benches/peers` adds
//! may, Go and Java by setting `PEER_MAY`, `PEER_GO` and `PEER_JAVA` to their commands.

mod harness;
mod on_loomlet;
mod on_tokio;

use std::env;
use std::process::{Command, Stdio};
use std::time::Duration;

const RUNS: usize = 3;

struct Workload {
    name: &'static str,
    n: u64,
    checksum: fn(u64) -> u64,
    /// Peers that cannot run it, or have no such feature.
    absent: &'static [&'static str],
    /// Seconds that no runtime can avoid. The lead compares the time above that.
    wait: f64,
    /// A process runs this many rounds and its best counts, so that Java's compiler has warmed up.
    rounds: u32,
    /// It measures what a stack costs, so stackless tokio is shown but not counted.
    is_about_stacks: bool,
}

const PLAIN: Workload = Workload {
    name: "",
    n: 0,
    checksum: |n| n,
    absent: &[],
    wait: 0.0,
    rounds: 3,
    is_about_stacks: false,
};
const LARGE: Workload = Workload { absent: &["may"], ..PLAIN };
const COLD: Workload = Workload { rounds: 1, ..LARGE };

const WORKLOADS: [Workload; 14] = [
    Workload { name: "fork_join", n: 500_000, checksum: |n| n / 1000 * 499_500, ..PLAIN },
    Workload { name: "request_tree", n: 250_000, checksum: |n| n * (n / 250 - 1), ..PLAIN },
    Workload { name: "skynet", n: 1_000_000, checksum: |n| n * (n - 1) / 2, ..LARGE },
    Workload { name: "yield", n: 2_000_000, ..PLAIN },
    Workload { name: "ping_pong", n: 1_000_000, ..PLAIN },
    Workload { name: "semaphore", n: 1_000_000, ..PLAIN },
    Workload { name: "deadlines", n: 500_000, ..LARGE },
    Workload {
        name: "future_chain",
        n: 500_000,
        checksum: |n| n / 1000 * 502_500,
        absent: &["may", "go"],
        ..PLAIN
    },
    Workload { name: "cancel", n: 200_000, ..LARGE },
    Workload { name: "bounded_fanout", n: 64_000, wait: 1.0, ..COLD },
    Workload { name: "skew", n: 160, ..PLAIN },
    Workload { name: "echo", n: 100_000, checksum: |n| n * 64, ..PLAIN },
    Workload { name: "sleepers", n: 1_000_000, wait: 1.0, is_about_stacks: true, ..COLD },
    Workload { name: "parked", n: 100_000, is_about_stacks: true, ..COLD },
];

fn main() {
    match env::var("CONTENDER").as_deref() {
        Ok("loomlet") => on_loomlet::main(),
        Ok("tokio") => on_tokio::main(),
        _ => compare(),
    }
}

fn compare() {
    let own = env::current_exe().unwrap().display().to_string();
    let peer = |name: &'static str| {
        let command = env::var(format!("PEER_{}", name.to_uppercase())).ok()?;
        Some((name, command.split(' ').map(String::from).collect()))
    };
    let mut contenders: Vec<(&str, Vec<String>)> =
        vec![("loomlet", vec![own.clone()]), ("tokio", vec![own])];
    contenders.extend(["may", "go", "java"].into_iter().filter_map(peer));
    let names: Vec<_> = contenders.iter().map(|(name, _)| *name).collect();
    println!("| workload | {} | lead |\n|{}", names.join(" | "), "---|".repeat(names.len() + 2));

    let wanted: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for workload in
        WORKLOADS.iter().filter(|it| wanted.is_empty() || wanted.iter().any(|name| name == it.name))
    {
        let mut samples = vec![Vec::new(); names.len()];
        for _ in 0..RUNS {
            for ((name, command), samples) in contenders.iter().zip(&mut samples) {
                samples.extend(
                    (!workload.absent.contains(name)).then(|| measure(name, command, workload)),
                );
            }
        }
        let medians: Vec<_> = samples.into_iter().map(median).collect();
        let counted = names
            .iter()
            .zip(&medians)
            .filter(|(name, _)| !(workload.is_about_stacks && **name == "tokio"));
        let above_wait: Vec<f64> =
            counted.filter_map(|(_, median)| Some(median.as_ref()?.0 - workload.wait)).collect();
        let lead =
            above_wait[1..].iter().copied().reduce(f64::min).map(|best| best / above_wait[0]);
        let cells = medians.iter().map(|median| match median {
            Some((seconds, megabytes)) if workload.is_about_stacks => {
                format!("{:.0} ms, {megabytes} MB", seconds * 1e3)
            }
            Some((seconds, _)) => format!("{:.0} ms", seconds * 1e3),
            None => "-".to_owned(),
        });
        let lead_cell = lead.map_or("-".to_owned(), |lead| format!("{lead:.2}"));
        println!("| {} | {} | {lead_cell} |", workload.name, cells.collect::<Vec<_>>().join(" | "));
    }
}

fn median(mut samples: Vec<(f64, u64)>) -> Option<(f64, u64)> {
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    samples.get(samples.len() / 2).copied()
}

/// One process: its best round in seconds, and its peak memory with page tables, in MB.
fn measure(name: &str, command: &[String], workload: &Workload) -> (f64, u64) {
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .args([workload.name, &workload.n.to_string(), &workload.rounds.to_string()])
        .env("CONTENDER", name)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut kilobytes = 0;
    while child.try_wait().unwrap().is_none() {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let sizes =
            status.lines().filter(|line| line.starts_with("VmHWM") || line.starts_with("VmPTE"));
        kilobytes = sizes
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok())
            .sum::<u64>()
            .max(kilobytes);
        std::thread::sleep(Duration::from_millis(50));
    }
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let rounds = output.lines().map(|line| {
        let (seconds, checksum) = line.split_once(' ').unwrap();
        assert_eq!(
            checksum.parse(),
            Ok((workload.checksum)(workload.n)),
            "{name} is wrong on {}",
            workload.name
        );
        seconds.parse().unwrap()
    });
    (
        rounds.reduce(f64::min).unwrap_or_else(|| panic!("{name} failed on {}", workload.name)),
        kilobytes >> 10,
    )
}
