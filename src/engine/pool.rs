//! What the carriers of one runtime share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::thread::{JoinHandle, Thread};

use crossbeam_deque::Steal;
use crossbeam_utils::CachePadded;

use super::config::Config;
use super::idlers::Idlers;
use super::quarantine::Quarantine;
use super::station::{Lane, Station};
use super::task::Runnable;
use crate::error::CancelReason;
use crate::shim::{self, Injector, Mutex, MutexGuard};

/// The unstarted threads that belong to no carrier, and the carriers that want some.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) injector: Injector<Runnable>,
    pub(super) idlers: Idlers,
}

/// The runtime's OS threads.
#[derive(Default)]
pub(super) struct Roster {
    /// Carriers that may still take work.
    pub(super) carriers: usize,
    pub(super) threads: Vec<JoinHandle<()>>,
    /// Woken when the last carrier leaves.
    pub(super) mourners: Vec<Waker>,
}

pub(crate) struct Pool {
    pub(crate) config: Config,
    /// The first `parallelism` are staffed for good; the rest are for spares.
    pub(crate) stations: boxcar::Vec<Arc<Station>>,
    queues: [Queue; 2],
    pub(super) quarantine: Quarantine,
    closing: shim::AtomicBool,
    roster: Mutex<Roster>,
    pub(super) watchdog: OnceLock<Thread>,
    pub(super) watchdog_asleep: CachePadded<AtomicBool>,
    pub(crate) pin_events: AtomicU64,
}

impl Pool {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            stations: boxcar::Vec::new(),
            queues: Default::default(),
            quarantine: Quarantine::default(),
            closing: shim::AtomicBool::new(false),
            roster: Mutex::default(),
            watchdog: OnceLock::new(),
            watchdog_asleep: CachePadded::default(),
            pin_events: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn queue(&self, lane: Lane) -> &Queue {
        &self.queues[lane as usize]
    }

    pub(crate) fn stations(&self) -> impl Iterator<Item = &Arc<Station>> {
        self.stations.iter().map(|(_, station)| station)
    }

    pub(super) fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a thread for any carrier of `lane`.
    pub(super) fn inject(&self, lane: Lane, task: Runnable) {
        self.queue(lane).injector.push(task);
        self.ring(self.queue(lane).idlers.call_for_shared());
    }

    #[inline]
    pub(super) fn ring(&self, station: Option<usize>) {
        if let Some(index) = station {
            self.stations[index].ring();
        }
    }

    /// Takes a thread from the shared queue of any lane.
    pub(super) fn take_from_any_lane(&self) -> Option<Runnable> {
        self.queues.iter().find_map(|queue| take(&queue.injector))
    }

    /// How many threads have not started.
    pub(crate) fn backlog(&self) -> usize {
        let shared = self.queues.iter().map(|queue| queue.injector.len());
        shared.chain(self.stations().map(|station| station.backlog())).sum()
    }

    /// Called by a carrier that has left its search, after the fence there.
    #[inline]
    pub(super) fn rouse_watchdog(&self) {
        if self.watchdog_asleep.load(Relaxed)
            && self.watchdog_asleep.swap(false, SeqCst)
            && let Some(watchdog) = self.watchdog.get()
        {
            watchdog.unpark();
        }
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    /// Cancels every thread, and has each carrier leave once its threads have ended.
    pub(crate) fn close(&self) {
        // Under the roster's lock, so that no station is added unseen.
        let roster = self.roster();
        self.closing.store(true, SeqCst);
        drop(roster);
        for station in self.stations() {
            station.region.cancel(CancelReason::Shutdown);
            station.ring();
        }
    }

    /// Ready once the last carrier has left, with the OS threads for the caller to join.
    pub(crate) fn poll_closed(&self, waker: &Waker) -> Poll<Vec<JoinHandle<()>>> {
        let mut roster = self.roster();
        if roster.carriers == 0 {
            return Poll::Ready(std::mem::take(&mut roster.threads));
        }
        if !roster.mourners.iter().any(|known| known.will_wake(waker)) {
            roster.mourners.push(waker.clone());
        }
        Poll::Pending
    }
}

/// Takes the oldest thread of a shared queue.
#[inline]
pub(super) fn take(injector: &Injector<Runnable>) -> Option<Runnable> {
    if injector.is_empty() { None } else { retry(|| injector.steal()) }
}

#[inline(never)]
pub(super) fn retry(steal: impl FnMut() -> Steal<Runnable>) -> Option<Runnable> {
    std::iter::repeat_with(steal).find(|attempt| !attempt.is_retry())?.success()
}
