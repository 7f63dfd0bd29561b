//! A soak test: random programs over the public API, with random failures, panics and cancels.
//!
//! `CHAOS_SECONDS` says for how long, and `CHAOS_SEED` picks the programs. The seed does not pick the
//! schedule, so a failure may need several runs to repeat. No program needs a deadline in order to
//! end, so a lost wake-up shows as a hang.

mod actor;
mod futures;
mod ledger;
mod resources;
mod sharing;
mod sockets;
mod structure;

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
/// A round takes milliseconds. One that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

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

/// Runs a few programs at once, on a new runtime and on OS threads, and then checks the books.
fn round(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let carriers = CARRIERS[(seed % 3) as usize];
    let runtime = builder(carriers).max_pool_size(carriers + rng.usize(..3)).build().unwrap();
    let world = Arc::new(World::new(rng.choice([0, 1, 4, 16]).unwrap()));
    let closes_early = !world.is_calm() && rng.u8(..4) == 0;
    let mut program = || {
        let actor = Actor::new(&world, rng.u64(..));
        move || actor.perform()
    };

    let on_carriers: Vec<_> = (0..6).map(|_| runtime.spawn(program())).collect();
    let on_os_threads: Vec<_> = (0..2).map(|_| thread::spawn(program())).collect();
    if closes_early {
        thread::sleep(Duration::from_micros(rng.u64(..5000)));
    } else {
        for thread in on_carriers {
            thread.join().unwrap();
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
    let silence = std::iter::repeat_with(|| beats.recv_timeout(PATIENCE)).find_map(Result::err);
    if silence == Some(mpsc::RecvTimeoutError::Timeout) {
        let (live, dump) = (ledger::live(), loomlet::diagnostics::dump());
        fail(&format!("a hang or a leak, with {live} values not dropped\n{dump}"));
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
