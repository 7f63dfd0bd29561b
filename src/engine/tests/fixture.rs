//! Carriers that have no OS threads of their own, and a clock that moves only when a test says so.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::Duration;

use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::config::{Config, Settings, TracePinned};
use crate::engine::fiber::table::Fibers;
use crate::engine::scheduler::io_driver::{self, Driver};
use crate::engine::scheduler::run::Scheduler;
use crate::engine::spawn::options::SpawnOptions;
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::{self, Moment};
use crate::engine::wake::ready_queue::ReadyQueue;

pub(crate) const MICRO: Duration = Duration::from_micros(1);
pub(crate) const MILLI: Duration = Duration::from_millis(1);

/// Runs `f` on a new OS thread with a virtual clock, and fails if it hangs.
pub(crate) fn with_carriers<const COUNT: usize>(
    parallelism: usize,
    f: impl FnOnce(&[Carrier; COUNT]) + Send + 'static,
) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        clock::set_virtual(Moment(1));
        f(&carriers(parallelism));
    });
    let waited = ended.recv_timeout(Duration::from_secs(60));
    assert_ne!(waited, Err(mpsc::RecvTimeoutError::Timeout), "it hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Carriers beyond the `parallelism` are spares. All are on duty, and no more can be started.
pub(crate) fn carriers<const COUNT: usize>(parallelism: usize) -> [Carrier; COUNT] {
    let runtime = Arc::new(RuntimeState::new(Config {
        parallelism,
        max_pool_size: COUNT,
        trace_pinned: TracePinned::Off,
        ..Settings::default().check().unwrap()
    }));
    std::array::from_fn(|index| add_carrier(&runtime, index))
}

fn add_carrier(runtime: &Arc<RuntimeState>, index: usize) -> Carrier {
    let remote = Arc::new(Remote::new(index));
    runtime.remotes.push(remote.clone());
    runtime.os_threads().carriers += 1;
    let carrier = Carrier::new(runtime.clone(), remote.clone());
    remote.is_taken.store(true, Release);
    remote.set_on_duty(true);
    remote.os_thread.store(carrier.registration.id, Release);
    carrier
}

pub(crate) fn advance(time: Duration) {
    clock::set_virtual(Moment::after(time));
}

/// An unstarted thread.
pub(crate) fn task(job: impl FnOnce() + Send + 'static) -> Runnable {
    SpawnOptions::new().detached(|_| job()).0.take().unwrap()
}

/// An unstarted thread that does nothing. All of these are of one kind.
#[inline(never)]
pub(crate) fn empty_task() -> Runnable {
    task(|| ())
}

/// Has `carrier` time this many threads like [`empty_task`], which seem to run for `cost`.
pub(crate) fn sample(carrier: &Carrier, count: usize, cost: Duration, waits: bool) {
    let (sampler, profiles) = (&carrier.sampler, &carrier.runtime.profiles);
    for _ in 0..count {
        advance(MILLI);
        Moment::refresh();
        sampler.on_start(profiles, &empty_task(), || false);
        if waits {
            sampler.on_suspend(profiles, 0);
            sampler.on_resume(0);
        }
        advance(cost);
        sampler.on_end(profiles);
    }
}

/// Has `carrier` time `task`, which seems to run for 300 µs in turns of this length.
pub(crate) fn sample_turns(carrier: &Carrier, task: &Runnable, turn: Duration) {
    let (sampler, profiles) = (&carrier.sampler, &carrier.runtime.profiles);
    advance(MILLI);
    Moment::refresh();
    sampler.on_start(profiles, task, || false);
    for _ in 0..300 / turn.as_micros() {
        advance(turn);
        sampler.on_suspend(profiles, 0);
        sampler.on_resume(0);
    }
    sampler.on_end(profiles);
}

/// Runs the loop of `carrier` until the virtual thread `main` has ended.
pub(crate) fn run<T: Send + 'static>(
    carrier: &Carrier,
    main: impl FnOnce(&Arc<RuntimeState>) -> T + Send + 'static,
) -> T {
    let (runtime, (report, reports)) = (carrier.runtime.clone(), mpsc::channel());
    carrier.remote.assign(task(move || {
        report.send(main(&runtime)).unwrap();
        runtime.close();
    }));
    run_until_it_leaves(carrier);
    reports.recv().unwrap()
}

pub(crate) fn run_until_it_leaves(carrier: &Carrier) {
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(carrier.registration.id));
    let fibers = Fibers::new(carrier.runtime.config.stack_size).unwrap();
    carrier.install(|| Scheduler::new(carrier, fibers).run());
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(u32::MAX));
}

/// An I/O driver with no events, in which a sleep moves the clock.
#[derive(Default)]
pub(crate) struct PollCounter(pub(crate) Cell<u32>);

impl PollCounter {
    pub(crate) fn install() -> Rc<Self> {
        io_driver::get_or_install(|| Ok(Self::default())).unwrap()
    }
}

impl Driver for PollCounter {
    fn is_watching(&self) -> bool {
        true
    }

    fn poll(&self, timeout: Option<Duration>) {
        advance(timeout.unwrap_or_default());
        self.0.update(|count| count + 1);
    }

    fn interrupter(&self) -> Waker {
        Waker::noop().clone()
    }

    #[cfg(all(unix, feature = "tokio"))]
    fn descriptor(&self) -> std::os::fd::RawFd {
        unreachable!("the runtime has no async tasks")
    }
}
