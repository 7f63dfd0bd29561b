//! A soak test: random programs over the public API, with random failures, panics and cancels.
//!
//! `CHAOS_SECONDS` says for how long, and `CHAOS_SEED` picks the programs. The seed does not pick the
//! schedule, so a failure may need several runs to repeat. No program needs a deadline in order to
//! end, so a lost wake-up shows as a hang.

mod actor;
mod futures;
mod ledger;
mod promises;
mod resources;
mod services;
mod sharing;
mod sockets;
mod structure;
mod timing;

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use actor::{Actor, OPERATIONS};
use fastrand::Rng;
use loomlet::{Runtime, RuntimeBuilder, TracePinned};
use resources::Usage;
use sharing::World;

const CARRIERS: [usize; 3] = [1, 2, 8];
/// A round takes milliseconds. It has hung if it does no operation for this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// It has also hung if it goes on for this many times as long, whatever it does.
const MAX_EXTENSIONS: usize = 5;

/// The seed of the round in progress. The next round's is one more.
static SEED: AtomicU64 = AtomicU64::new(0);

#[test]
fn random_programs_keep_every_promise() {
    let (first, seconds) = (setting("CHAOS_SEED", 0), setting("CHAOS_SECONDS", 3));
    // Planted panics skip the hook, so this sees exactly the real ones, even those that get caught.
    panic::set_hook(Box::new(|panic| fail(&panic.to_string())));
    loomlet::set_failure_hook(|_, _| ());
    builder(2).max_pool_size(2).build_default().unwrap();
    let (heartbeat, beats) = mpsc::channel();
    thread::spawn(move || watch(&beats));

    let (start, before) = (Instant::now(), Usage::now());
    let mut rounds = 0;
    while rounds < CARRIERS.len() as u64 || start.elapsed().as_secs() < seconds {
        SEED.store(first.wrapping_add(rounds), Relaxed);
        round(SEED.load(Relaxed));
        Usage::now().assert_near(&before);
        heartbeat.send(()).unwrap();
        rounds += 1;
    }
    say(&format!(
        "chaos: {} operations in {rounds} rounds from seed {first}, in {:.0?}\n\
         before: {before}\nafter:  {}",
        OPERATIONS.load(Relaxed),
        start.elapsed(),
        Usage::now(),
    ));
}

/// Runs a few programs at once, on a new runtime and on OS threads, and then checks what is left.
fn round(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let carriers = CARRIERS[(seed % 3) as usize];
    let max_carriers = carriers + rng.usize(..3);
    let runtime = builder(carriers).max_pool_size(max_carriers).build().unwrap();
    let world = Arc::new(World::new(&mut rng));
    let closes_early = !world.is_calm() && rng.u8(..4) == 0;
    // With more busy carriers than cores, the OS would decide who runs.
    let load = (carriers <= 2 && rng.u8(..16) == 0).then(|| promises::Load::start(&runtime));
    let stall = (max_carriers > 1 && rng.u8(..4) == 0)
        .then(|| promises::stall_on_a_child(&runtime, rng.bool()));
    let mut program = || {
        let actor = Actor::new(&world, rng.u64(..));
        move || actor.perform()
    };

    let on_carriers: Vec<_> = (0..6).map(|_| runtime.spawn(program())).collect();
    let on_os_threads: Vec<_> = (0..2).map(|_| thread::spawn(program())).collect();
    if closes_early {
        thread::sleep(Duration::from_micros(rng.u64(..5000)));
    } else {
        for thread in on_carriers.into_iter().chain(stall) {
            thread.join().unwrap();
        }
        drop(load);
        match rng.u8(..16) {
            0 if carriers <= 2 => promises::cancel_behind_a_backlog(&runtime, max_carriers),
            1..5 => promises::spread_workers(&runtime),
            _ => {}
        }
    }
    // Detached work should end by itself, and not only because its runtime does.
    let runtime = (!closes_early).then_some(runtime);
    on_os_threads.into_iter().for_each(|thread| thread.join().unwrap());
    while Arc::strong_count(&world) > 1 || ledger::live() > 0 {
        thread::sleep(Duration::from_micros(200));
    }
    drop(runtime);
    ledger::assert_balanced();
    Arc::into_inner(world).unwrap().assert_at_rest();
}

fn builder(carriers: usize) -> RuntimeBuilder {
    Runtime::builder().parallelism(carriers).trace_pinned(TracePinned::Off)
}

fn watch(beats: &mpsc::Receiver<()>) {
    let mut extensions = 0;
    loop {
        let before = OPERATIONS.load(Relaxed);
        match beats.recv_timeout(PATIENCE) {
            Ok(()) => extensions = 0,
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(_) if OPERATIONS.load(Relaxed) > before && extensions < MAX_EXTENSIONS => {
                extensions += 1;
            }
            Err(_) => {
                let (live, dump) = (ledger::live(), loomlet::diagnostics::dump());
                fail(&format!("a hang or a leak, with {live} values not dropped\n{dump}"));
            }
        }
    }
}

fn fail(why: &str) -> ! {
    say(&format!("chaos: the round with CHAOS_SEED={} failed: {why}", SEED.load(Relaxed)));
    process::exit(1)
}

/// Prints past the test harness's capture.
fn say(text: &str) {
    _ = writeln!(std::io::stderr(), "{text}");
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    env::var(name).map_or(default, parse)
}
