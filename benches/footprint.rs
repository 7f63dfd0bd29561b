//! What threads cost in memory, what an idle runtime costs, and how stalls are survived.
//!
//! `cargo bench --bench footprint` takes about a minute, and needs Linux and 1 GB.

use std::time::{Duration, Instant};

use loomlet::sync::Semaphore;
use loomlet::{Cancelled, Runtime, TracePinned, diagnostics, scope, sleep, spawn};

const SECOND: Duration = Duration::from_secs(1);
const BURST: usize = 100_000;

fn main() -> Result<(), loomlet::BoxError> {
    Runtime::builder().trace_pinned(TracePinned::Off).build_default()?;
    let (start, _) = (Instant::now(), spawn(|| fan(1000, || sleep(SECOND), || ())).join()?);
    println!("1,000 one-second sleepers end after {:.4?}", start.elapsed());

    let before = kilobytes();
    burst(|| {
        println!("a parked thread takes {:.2} KiB", (kilobytes() - before) as f64 / BURST as f64)
    });
    std::thread::sleep(10 * SECOND);
    println!("10 s later the process has {} MB", kilobytes() >> 10);
    let before = context_switches();
    std::thread::sleep(3 * SECOND);
    println!("in 3 idle seconds its threads wake {} times", context_switches() - before);

    burst(time_a_dump);
    stalls()?;
    println!("{} spares stand in", diagnostics::metrics().spares);
    std::thread::sleep(32 * SECOND);
    println!("32 s later, {} are left", diagnostics::metrics().spares);
    Ok(())
}

/// Forks `count` subtasks, calls `meanwhile`, and waits for them.
fn fan(count: usize, task: impl Fn() -> Result<(), Cancelled> + Sync, meanwhile: impl FnOnce()) {
    scope(|s| {
        (0..count).for_each(|_| drop(s.fork(&task)));
        meanwhile();
        s.join()
    })
    .unwrap();
}

/// Parks many threads, calls `observe`, and lets them end.
fn burst(observe: impl FnOnce()) {
    let gate = Semaphore::new(0);
    let meanwhile = || {
        while gate.queue_length() < BURST {
            sleep(SECOND / 100).unwrap();
        }
        observe();
        gate.add_permits(BURST);
    };
    fan(BURST, || gate.acquire().map(drop), meanwhile);
}

fn time_a_dump() {
    let start = Instant::now();
    let dump = diagnostics::dump();
    let stacks = dump.threads.iter().filter(|thread| !thread.stack.is_empty()).count();
    println!("a dump with {stacks} stacks takes {:.2?}", start.elapsed());
    let (lines, megabytes) = (dump.to_string().lines().count(), dump.to_json().len() >> 20);
    println!("with {lines} lines of text and {megabytes} MB of JSON, {:.2?}", start.elapsed());
}

fn stalls() -> Result<(), loomlet::BoxError> {
    let lone = Runtime::builder().parallelism(1).trace_pinned(TracePinned::Off).build()?;
    lone.spawn(|| std::thread::sleep(5 * SECOND));
    let delays = (0..200).map(|_| {
        let start = Instant::now();
        let delay = lone.spawn(move || start.elapsed()).join().unwrap();
        std::thread::sleep(SECOND / 50);
        delay
    });
    println!(
        "with the only carrier blocked, new threads start within {:.1?}",
        delays.max().unwrap()
    );

    let block = || {
        std::thread::sleep(SECOND / 5);
        Ok(())
    };
    let (start, _) = (Instant::now(), spawn(move || fan(64, block, || ())).join()?);
    println!("64 forks that block their carriers for 200 ms end after {:.0?}", start.elapsed());
    Ok(())
}

/// Resident memory and page tables.
fn kilobytes() -> u64 {
    sum_of("/proc/self/status".as_ref(), &["VmRSS:", "VmPTE:"])
}

/// Of every thread but the main one.
fn context_switches() -> u64 {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().skip(1);
    let fields = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
    threads.map(|thread| sum_of(&thread.unwrap().path().join("status"), &fields)).sum()
}

fn sum_of(file: &std::path::Path, fields: &[&str]) -> u64 {
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    lines
        .filter(|words| fields.contains(&words[0]))
        .map(|words| words[1].parse::<u64>().unwrap())
        .sum()
}
