//! Starting a carrier's OS thread.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, mpsc};

use super::run::Scheduler;
use crate::engine::alloc::block_cache;
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::fiber::crash;
use crate::engine::fiber::table::Fibers;
use crate::engine::task::hold::ON_HELD_WAIT;
use crate::engine::task::thread_locals;
use crate::engine::tls_guard;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::error::CancelReason;
use crate::platform::{self, Probe, SignalStack};

/// A carrier that is starting up. Dropping this does not stop it.
pub(crate) struct Starting(mpsc::Receiver<io::Result<()>>);

impl Starting {
    /// Waits until the carrier can take work.
    pub(crate) fn wait(self) -> io::Result<()> {
        let message = "the `around_carrier` hook panicked, or did not call its argument";
        self.0.recv().unwrap_or_else(|_| Err(io::Error::other(message)))
    }
}

/// A carrier's use of a [`Remote`], which is free for the next one when this is dropped.
struct Occupancy(Arc<Remote>);

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.0.set_on_duty(false);
        self.0.is_taken.store(false, Release);
    }
}

/// Starts a carrier that is on duty, and that does `work`.
pub(crate) fn spawn_carrier(
    runtime: &Arc<RuntimeState>,
    work: impl FnOnce(&mut Scheduler<'_>) + Send + 'static,
) -> io::Result<Starting> {
    let mut os_threads = runtime.os_threads();
    if runtime.is_closing() && os_threads.carriers == 0 {
        return Err(shutting_down());
    }
    os_threads.threads.retain(|thread| !thread.is_finished());
    let vacant = runtime.remotes().find(|remote| !remote.is_taken.load(Acquire));
    let remote = vacant.unwrap_or_else(|| {
        &runtime.remotes[runtime.remotes.push_with(|index| Arc::new(Remote::new(index)))]
    });
    if runtime.is_closing() {
        // `close` may not have seen this one.
        remote.region.cancel(CancelReason::Shutdown);
    }
    remote.is_taken.store(true, Release);
    remote.set_on_duty(true);

    let ((report, outcome), index) = (mpsc::channel(), remote.index);
    let (runtime, occupancy) = (runtime.clone(), Occupancy(remote.clone()));
    let thread = platform::start_runtime_thread(format!("loomlet-{index}"), move || {
        let mut _stay_alive = None;
        let mut job = Some((work, report, occupancy));
        let mut run = || {
            if let Some((work, report, occupancy)) = job.take() {
                let is_ready = || _ = report.send(Ok(()));
                if let Err(error) = run_carrier(&runtime, &occupancy.0, is_ready, work) {
                    _ = report.send(Err(error));
                }
                _stay_alive = tls_guard::must_stay_alive().then(|| tls_guard::StayAlive);
            }
        };
        runtime.enter_async_runtime(index, || match &runtime.config.around_carrier {
            Some(around) => around(&mut run),
            None => run(),
        });
    })?;
    os_threads.threads.push(thread);
    Ok(Starting(outcome))
}

fn shutting_down() -> io::Error {
    io::Error::other("the runtime is shutting down")
}

/// The life of a carrier.
fn run_carrier(
    runtime: &Arc<RuntimeState>,
    remote: &Arc<Remote>,
    is_ready: impl FnOnce(),
    work: impl FnOnce(&mut Scheduler<'_>),
) -> io::Result<()> {
    let _signal_stack = SignalStack::install()?;
    let fibers = Fibers::new(runtime.config.stack_size)?;
    let _registered = crash::register(remote);
    thread_locals::prepare();

    let carrier = Carrier::new(runtime.clone(), remote.clone());
    let mut os_threads = runtime.os_threads();
    if runtime.is_closing() && os_threads.carriers == 0 {
        return Err(shutting_down());
    }
    os_threads.carriers += 1;
    *remote.probe.lock() = Some(Probe::current());
    remote.os_thread.store(carrier.registration.id, Release);
    drop(os_threads);

    ReadyQueue::with(|queue| *queue = ReadyQueue::new(carrier.registration.id));
    ON_HELD_WAIT.set(Carrier::on_held_wait);
    block_cache::reset(true);
    is_ready();

    carrier.install(|| work(&mut Scheduler::new(&carrier, fibers)));

    if let Some(async_runtime) = runtime.async_runtime() {
        // Threads on other carriers may still need this one's tasks.
        let is_last = runtime.os_threads().carriers == 0;
        if is_last { async_runtime.shut_down() } else { async_runtime.stand_in_for(remote.index) }
    }
    remote.progress.stacks.set(0);
    remote.progress.stack_bytes.set(0);
    block_cache::reset(false);
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(u32::MAX));
    Ok(())
}
