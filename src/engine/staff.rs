//! Starting a runtime's OS threads.

use std::io;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, mpsc};

use super::carrier::Carrier;
use super::fibers::Fibers;
use super::pool::Pool;
use super::run_queue::RunQueue;
use super::scheduler::Scheduler;
use super::station::{Lane, Station};
use super::{fiber, recycler, thread_end};
use crate::platform::{self, Probe, SignalStack};

/// Starts a carrier, at a vacant station or a new one, and waits until it can take work.
pub(super) fn hire(
    pool: &Arc<Pool>,
    lane: Lane,
    work: impl FnOnce(&mut Scheduler<'_>) + Send + 'static,
) -> io::Result<Arc<Station>> {
    let mut roster = pool.roster();
    if pool.is_closing() {
        return Err(io::Error::other("the runtime is shutting down"));
    }
    roster.threads.retain(|thread| !thread.is_finished());
    let vacant = pool.stations().find(|station| station.worker.lock().is_some()).cloned();
    let station = vacant.unwrap_or_else(|| {
        let index = pool.stations.push_with(|index| Arc::new(Station::new(index)));
        pool.stations[index].clone()
    });

    let (report, outcome) = mpsc::channel();
    let thread = platform::start_thread(format!("loomlet-{}", station.index), {
        let (pool, station) = (pool.clone(), station.clone());
        move || {
            let mut _bar = None;
            let mut job = Some((work, report));
            let mut carry = || {
                if let Some((work, report)) = job.take() {
                    carry(&pool, &station, lane, work, &report);
                    _bar = thread_end::is_barred().then(|| thread_end::Bar);
                }
            };
            match &pool.config.around_carrier {
                Some(around) => around(&mut carry),
                None => carry(),
            }
        }
    })?;
    roster.threads.push(thread);
    let skipped = || Err(io::Error::other("the `around_carrier` hook did not call its argument"));
    outcome.recv().unwrap_or_else(|_| skipped())?;
    roster.carriers += 1;
    Ok(station)
}

/// The life of a carrier.
fn carry(
    pool: &Arc<Pool>,
    station: &Arc<Station>,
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
    platform::on_fault(fiber::explain_overflow);
    platform::sharpen_timers();

    let deque = station.worker.lock().take().expect("the station is vacant");
    let carrier = Carrier::new(pool.clone(), station.clone(), deque);
    RunQueue::with(|queue| *queue = RunQueue::new(carrier.lease.id));
    recycler::reset(true);
    *station.probe.lock() = Some(Probe::current());
    station.host.store(carrier.lease.id, Release);
    station.assign(lane, true);
    _ = report.send(Ok(()));

    carrier.install(|| work(&mut Scheduler::new(&carrier, fibers)));

    station.progress.stacks.set(0);
    station.progress.stack_bytes.set(0);
    recycler::reset(false);
    RunQueue::with(|queue| *queue = RunQueue::new(u32::MAX));
    *station.worker.lock() = Some(carrier.deque);
}
