//! loom models of the engine and of what is built on it. `docs/testing.md` says how to run them.
//!
//! These run the real code, carriers and stack switches included, over `shim/loom.rs`. A lost wake-up
//! shows as a deadlock, and too weak an ordering as a race on a [`Note`] or on a freed atomic.
//! Not modelled: the inside of crossbeam's queue, sockets and the watchdog.
#![allow(unsafe_code)]

mod carriers;
mod primitives;
mod spares;
mod stealing;
mod threads;
mod timers;

use std::io::Write;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;
use once_cell::sync::Lazy;

use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::config::{Config, Settings};
use crate::engine::fiber::table::Fibers;
use crate::engine::scheduler::run::Scheduler;
use crate::engine::spawn::handle::RuntimeHandle;
use crate::engine::time::clock::{self, Moment};
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::shim;

const STACK: usize = 256 << 10;

/// Runs `body` under every schedule with up to `preemptions`, or `LOOM_MAX_PREEMPTIONS` if set.
fn model(preemptions: usize, body: fn()) {
    // Statics, such as the table of OS threads, are shared by all models.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    static EXECUTIONS: AtomicU64 = AtomicU64::new(0);
    static HOOK: Once = Once::new();
    let _turn = ONE_AT_A_TIME.lock();
    // The engine would catch the panic, and go on with loom in pieces. It is set only once, as loom's
    // coroutines wrap it to hide panics of their own.
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            say(&format!("execution {} {panic}", EXECUTIONS.load(Relaxed)));
            std::process::exit(1);
        }));
    });

    let mut checker = loom::model::Builder::new();
    checker.preemption_bound.get_or_insert(preemptions);
    checker.check(move || {
        EXECUTIONS.fetch_add(1, Relaxed);
        reset_statics();
        let execute = move || {
            shim::execute(|| {
                super::waker();
                body();
            });
            OsThreadEntry::all().for_each(|os_thread| _ = os_thread.remote_queue.clear());
        };
        join(start(execute));
    });
    say(&format!("{} executions", EXECUTIONS.swap(0, Relaxed)));
}

/// loom replays an execution step by step, so what it cannot see must start out the same each time.
fn reset_statics() {
    fastrand::seed(0);
    clock::set_virtual(Moment(1));
    Moment::refresh();
    super::id::restart();
    // A carrier's first sweep depends on whether the process has ever cancelled anything.
    super::note_cancel();
}

/// Moves the clock on, and ends the sleeps that this outlasts. A model may call it only once.
fn advance_clock(time: Duration) {
    clock::set_virtual(Moment::after(time));
    shim::expire_timeouts(time);
}

/// Lets the carriers fall asleep, at no cost in preemptions.
fn let_carriers_sleep() {
    loom::stop_exploring();
    (0..3).for_each(|_| loom::thread::yield_now());
    loom::explore();
}

/// Does what the watchdog does when it finds both a backlog and an idle carrier.
fn act_as_watchdog(runtime: &RuntimeState) {
    // The real one looks again and again, so a stale read only delays it.
    shim::fence(shim::Ordering::SeqCst);
    if runtime.has_work_for_idle() {
        runtime.wake_idle_carrier();
    }
}

/// Prints past the test harness's capture.
fn say(text: &str) {
    _ = writeln!(std::io::stderr(), "{text}");
}

fn start<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let words = STACK / size_of::<usize>();
    loom::thread::Builder::new().stack_size(words).spawn(f).unwrap()
}

/// Starts a plain OS thread. It registers first, as that lock would order what comes before.
fn os_thread<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    start(|| {
        super::waker();
        f()
    })
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap()
}

/// Runs `f` on this OS thread, with a runtime of real carriers, and then closes that.
fn with_carriers(count: usize, f: impl FnOnce(&RuntimeHandle)) {
    static CONFIG: Lazy<Config> = Lazy::new(|| Settings::default().check().unwrap());
    let runtime = Arc::new(RuntimeState::new(Config { parallelism: count, ..CONFIG.clone() }));
    runtime.os_threads().carriers = count;
    let carriers: Vec<_> = (0..count).map(|index| new_carrier(&runtime, index)).collect();
    let threads: Vec<_> = carriers.into_iter().map(run_carrier).collect();
    let handle = RuntimeHandle(runtime);
    handle.enter(|| f(&handle));
    // Closing multiplies the schedules, so only a model that does it itself explores them.
    loom::stop_exploring();
    handle.0.close();
    // Their entries are given back in a fixed order, so that each execution starts alike.
    threads.into_iter().rev().for_each(|thread| drop(join(thread)));
}

/// Moves what is not `Send` between a model's threads.
struct AssertSend<T>(T);

// SAFETY: they all run on one OS thread.
unsafe impl<T> Send for AssertSend<T> {}

fn new_carrier(runtime: &Arc<RuntimeState>, index: usize) -> AssertSend<Carrier> {
    let remote = Arc::new(Remote::new(index));
    runtime.remotes.push(remote.clone());
    let carrier = Carrier::new(runtime.clone(), remote.clone());
    remote.set_on_duty(true);
    remote.os_thread.store(carrier.registration.id, Release);
    AssertSend(carrier)
}

fn run_carrier(sendable: AssertSend<Carrier>) -> JoinHandle<AssertSend<Carrier>> {
    start(move || {
        let carrier = &sendable.0;
        ReadyQueue::with(|queue| *queue = ReadyQueue::new(carrier.registration.id));
        carrier.install(|| Scheduler::new(carrier, Fibers::new(STACK).unwrap()).run());
        if !carrier.runtime.is_closing() {
            act_as_watchdog(&carrier.runtime);
        }
        ReadyQueue::with(|queue| *queue = ReadyQueue::new(u32::MAX));
        sendable
    })
}

/// Plain memory: loom fails the model if a write to it is not ordered with every other use.
#[derive(Clone, Default)]
struct Note(Arc<UnsafeCell<u32>>);

// SAFETY: loom checks each use, and runs one thread at a time.
unsafe impl Send for Note {}
// SAFETY: as above.
unsafe impl Sync for Note {}

impl Note {
    /// Adds one, and gives the sum.
    fn bump(&self) -> u32 {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe {
            *count += 1;
            *count
        })
    }

    fn read(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|count| unsafe { *count })
    }
}

/// Counts the drops of its values, each of which must be ordered after its making.
#[derive(Clone, Default)]
struct Drops(Arc<AtomicUsize>);

struct Value(Note, Drops);

impl Drops {
    fn value(&self) -> Value {
        let note = Note::default();
        note.bump();
        Value(note, self.clone())
    }

    fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        assert_eq!(self.0.bump(), 2);
        self.1.0.fetch_add(1, Relaxed);
    }
}
