//! What the carriers of one runtime share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::thread::{JoinHandle, Thread};

use crossbeam_deque::Steal;
use crossbeam_utils::CachePadded;

use crate::engine::carrier::idle_set::IdleSet;
use crate::engine::carrier::quarantine::Quarantine;
use crate::engine::carrier::remote::{Lane, Remote};
use crate::engine::config::Config;
use crate::engine::task::raw::Runnable;
use crate::error::CancelReason;
use crate::shim::{self, Injector, Mutex, MutexGuard};

/// The unstarted threads that belong to no carrier, and the carriers that want some.
#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) injector: Injector<Runnable>,
    pub(crate) idle_set: IdleSet,
}

/// The runtime's OS threads.
#[derive(Default)]
pub(crate) struct OsThreads {
    /// Carriers that may still take work.
    pub(crate) carriers: usize,
    pub(crate) threads: Vec<JoinHandle<()>>,
    /// Woken when the last carrier leaves.
    pub(crate) shutdown_waiters: Vec<Waker>,
}

pub(crate) struct RuntimeState {
    pub(crate) config: Config,
    /// The first `parallelism` are staffed for good; the rest are for spares.
    pub(crate) remotes: boxcar::Vec<Arc<Remote>>,
    queues: [Queue; 2],
    pub(crate) quarantine: Quarantine,
    closing: shim::AtomicBool,
    os_threads: Mutex<OsThreads>,
    pub(crate) watchdog: OnceLock<Thread>,
    pub(crate) watchdog_asleep: CachePadded<AtomicBool>,
    pub(crate) pin_events: AtomicU64,
}

impl RuntimeState {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            config,
            remotes: boxcar::Vec::new(),
            queues: Default::default(),
            quarantine: Quarantine::default(),
            closing: shim::AtomicBool::new(false),
            os_threads: Mutex::default(),
            watchdog: OnceLock::new(),
            watchdog_asleep: CachePadded::default(),
            pin_events: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn queue(&self, lane: Lane) -> &Queue {
        &self.queues[lane as usize]
    }

    pub(crate) fn remotes(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.remotes.iter().map(|(_, remote)| remote)
    }

    pub(crate) fn os_threads(&self) -> MutexGuard<'_, OsThreads> {
        self.os_threads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a thread for any carrier of `lane`.
    pub(crate) fn inject(&self, lane: Lane, task: Runnable) {
        self.queue(lane).injector.push(task);
        self.notify(self.queue(lane).idle_set.call_for_shared());
    }

    #[inline]
    pub(crate) fn notify(&self, remote: Option<usize>) {
        if let Some(index) = remote {
            self.remotes[index].notify();
        }
    }

    /// Takes a thread from the shared queue of any lane.
    pub(crate) fn take_from_any_lane(&self) -> Option<Runnable> {
        self.queues.iter().find_map(|queue| take(&queue.injector))
    }

    /// How many threads have not started.
    pub(crate) fn backlog(&self) -> usize {
        let shared = self.queues.iter().map(|queue| queue.injector.len());
        shared.chain(self.remotes().map(|remote| remote.backlog())).sum()
    }

    /// Called by a carrier that has left its search, after the fence there.
    #[inline]
    pub(crate) fn rouse_watchdog(&self) {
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
        // Under the os_threads's lock, so that no remote is added unseen.
        let os_threads = self.os_threads();
        self.closing.store(true, SeqCst);
        drop(os_threads);
        for remote in self.remotes() {
            remote.region.cancel(CancelReason::Shutdown);
            remote.notify();
        }
    }

    /// Ready once the last carrier has left, with the OS threads for the caller to join.
    pub(crate) fn poll_closed(&self, waker: &Waker) -> Poll<Vec<JoinHandle<()>>> {
        let mut os_threads = self.os_threads();
        if os_threads.carriers == 0 {
            return Poll::Ready(std::mem::take(&mut os_threads.threads));
        }
        if !os_threads.shutdown_waiters.iter().any(|known| known.will_wake(waker)) {
            os_threads.shutdown_waiters.push(waker.clone());
        }
        Poll::Pending
    }
}

/// Takes the oldest thread of a shared queue.
#[inline]
pub(crate) fn take(injector: &Injector<Runnable>) -> Option<Runnable> {
    if injector.is_empty() { None } else { retry(|| injector.steal()) }
}

#[inline(never)]
pub(crate) fn retry(steal: impl FnMut() -> Steal<Runnable>) -> Option<Runnable> {
    std::iter::repeat_with(steal).find(|attempt| !attempt.is_retry())?.success()
}
