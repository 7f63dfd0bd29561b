//! Starting a runtime's OS threads.

use std::io;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};

use crate::engine::alloc::block_cache;
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::{Lane, Remote};
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::fiber::entry;
use crate::engine::fiber::table::Fibers;
use crate::engine::scheduler::run::Scheduler;
use crate::engine::tls_guard;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::platform::{self, Probe, SignalStack};

/// Starts a carrier, at a vacant remote or a new one, and waits until it can take work.
pub(crate) fn spawn_carrier(
    pool: &Arc<RuntimeState>,
    lane: Lane,
    work: impl FnOnce(&mut Scheduler<'_>) + Send + 'static,
) -> io::Result<Arc<Remote>> {
    let mut os_threads = pool.os_threads();
    if pool.is_closing() {
        return Err(io::Error::other("the runtime is shutting down"));
    }
    os_threads.threads.retain(|thread| !thread.is_finished());
    let vacant = pool.remotes().find(|remote| remote.worker.lock().is_some()).cloned();
    let remote = vacant.unwrap_or_else(|| {
        let index = pool.remotes.push_with(|index| Arc::new(Remote::new(index)));
        pool.remotes[index].clone()
    });

    let (report, outcome) = mpsc::channel();
    let thread = platform::start_thread(format!("loomlet-{}", remote.index), {
        let (pool, remote) = (pool.clone(), remote.clone());
        move || {
            let mut _bar = None;
            let mut job = Some((work, report));
            let mut carry = || {
                if let Some((work, report)) = job.take() {
                    carry(&pool, &remote, lane, work, &report);
                    _bar = tls_guard::is_barred().then(|| tls_guard::Bar);
                }
            };
            match &pool.config.around_carrier {
                Some(around) => around(&mut carry),
                None => carry(),
            }
        }
    })?;
    os_threads.threads.push(thread);
    let skipped = || Err(io::Error::other("the `around_carrier` hook did not call its argument"));
    outcome.recv().unwrap_or_else(|_| skipped())?;
    os_threads.carriers += 1;
    Ok(remote)
}

/// The life of a carrier.
fn carry(
    pool: &Arc<RuntimeState>,
    remote: &Arc<Remote>,
    lane: Lane,
    work: impl FnOnce(&mut Scheduler<'_>),
    report: &mpsc::Sender<io::Result<()>>,
) {
    let equipment = SignalStack::install()
        .and_then(|signals| Ok((signals, Fibers::new(pool.config.stack_size)?)));
    let (_signal_stack, fibers) = match equipment {
        Ok(equipment) => equipment,
        Err(error) => return drop(report.send(Err(error))),
    };
    platform::on_fault(entry::explain_overflow);
    platform::sharpen_timers();

    let deque = remote.worker.lock().take().expect("the remote is vacant");
    let carrier = Carrier::new(pool.clone(), remote.clone(), deque);
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(carrier.registration.id));
    block_cache::reset(true);
    *remote.probe.lock() = Some(Probe::current());
    remote.os_thread.store(carrier.registration.id, Release);
    remote.assign(lane, true);
    _ = report.send(Ok(()));

    carrier.install(|| work(&mut Scheduler::new(&carrier, fibers)));

    remote.progress.stacks.set(0);
    remote.progress.stack_bytes.set(0);
    block_cache::reset(false);
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(u32::MAX));
    *remote.worker.lock() = Some(carrier.deque);
}
