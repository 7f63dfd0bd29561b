//! Carriers that have no OS threads of their own, and a clock that moves only when a test says so.

use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::config::{Config, Settings, TracePinned};
use crate::engine::spawn::options::SpawnOptions;
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::{self, Moment};

pub(crate) const MICRO: Duration = Duration::from_micros(1);
pub(crate) const MILLI: Duration = Duration::from_millis(1);

/// Runs `f` on a new OS thread with a virtual clock, and fails if it hangs. Carriers beyond the
/// `parallelism` are spares. All are on duty, and no more can be started.
pub(crate) fn with_carriers<const COUNT: usize>(
    parallelism: usize,
    f: impl FnOnce(&[Carrier; COUNT]) + Send + 'static,
) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        clock::set_virtual(Moment(1));
        let runtime = Arc::new(RuntimeState::new(Config {
            parallelism,
            max_pool_size: COUNT,
            trace_pinned: TracePinned::Off,
            ..Settings::default().check().unwrap()
        }));
        f(&std::array::from_fn(|index| add_carrier(&runtime, index)));
    });
    let waited = ended.recv_timeout(Duration::from_secs(60));
    assert_ne!(waited, Err(mpsc::RecvTimeoutError::Timeout), "it hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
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
        sampler.on_start(profiles, empty_task().kind(), || false);
        if waits {
            sampler.on_suspend(profiles, 0);
            sampler.on_resume(0);
        }
        advance(cost);
        sampler.on_end(profiles);
    }
}
