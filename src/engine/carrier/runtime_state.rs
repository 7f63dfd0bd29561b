//! What the carriers of one runtime share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::thread::{JoinHandle, Thread};

use crossbeam_utils::CachePadded;

use super::async_runtime::AsyncRuntime;
use super::idle_set::IdleSet;
use super::placement::LastCarriers;
use super::profile::Profiles;
use super::remote::{Offer, Remote};
use crate::engine::config::Config;
use crate::engine::task::raw::Runnable;
use crate::error::CancelReason;
use crate::platform::Process;
use crate::shim::{self, Injector, Mutex, MutexGuard};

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
    #[cfg(feature = "metrics")]
    pub(crate) id: u64,
    pub(crate) config: Config,
    /// The first `parallelism` have a carrier for good; the rest are for spares.
    pub(crate) remotes: boxcar::Vec<Arc<Remote>>,
    /// Unstarted threads that were made outside the runtime.
    pub(crate) injected: Injector<Runnable>,
    /// Unstarted threads that go ahead of all others.
    pub(crate) urgent: Injector<Runnable>,
    pub(crate) idle_set: IdleSet,
    pub(crate) profiles: Profiles,
    pub(crate) last_carriers: LastCarriers,
    pub(crate) last_carriers_by_kind: LastCarriers,
    /// The count of cancels when `injected` was last swept for cancelled threads.
    pub(crate) swept_at: AtomicU64,
    /// Set before any carrier starts, if the runtime has one.
    pub(crate) async_runtime: OnceLock<Box<dyn AsyncRuntime>>,
    /// In a child of `fork(2)` the runtime has no carriers, and counts as closed.
    pub(crate) process: Process,
    closing: shim::AtomicBool,
    os_threads: Mutex<OsThreads>,
    pub(crate) watchdog: OnceLock<Thread>,
    pub(crate) watchdog_asleep: CachePadded<AtomicBool>,
    pub(crate) pin_events: AtomicU64,
}

impl RuntimeState {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            id: crate::engine::id::next(),
            config,
            remotes: boxcar::Vec::new(),
            injected: Injector::new(),
            urgent: Injector::new(),
            idle_set: IdleSet::default(),
            profiles: Profiles::new(),
            last_carriers: LastCarriers::new(),
            last_carriers_by_kind: LastCarriers::new(),
            swept_at: AtomicU64::new(0),
            async_runtime: OnceLock::new(),
            process: Process::current(),
            closing: shim::AtomicBool::new(false),
            os_threads: Mutex::default(),
            watchdog: OnceLock::new(),
            watchdog_asleep: CachePadded::default(),
            pin_events: AtomicU64::new(0),
        }
    }

    pub(crate) fn remotes(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.remotes.iter().map(|(_, remote)| remote)
    }

    pub(crate) fn os_threads(&self) -> MutexGuard<'_, OsThreads> {
        self.os_threads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn async_runtime(&self) -> Option<&dyn AsyncRuntime> {
        self.async_runtime.get().map(|it| &**it)
    }

    /// Runs `f` inside the async runtime, if there is one, as a thread on `carrier` would be.
    pub(crate) fn enter_async_runtime<R>(&self, carrier: usize, f: impl FnOnce() -> R) -> R {
        let Some(async_runtime) = self.async_runtime() else { return f() };
        let (mut f, mut result) = (Some(f), None);
        async_runtime.enter(carrier, &mut || result = f.take().map(|f| f()));
        result.expect("`enter` calls its argument once")
    }

    /// Has another OS thread run the async tasks of a carrier that cannot.
    pub(crate) fn stand_in_for(&self, remote: &Remote) {
        self.async_runtime().into_iter().for_each(|it| it.stand_in_for(remote.index));
    }

    /// Wakes a sleeping carrier for work that has just been added, unless one is searching already.
    #[inline]
    pub(crate) fn wake_idle_carrier(&self) {
        if let Some(index) = self.idle_set.choose_sleeper() {
            self.remotes[index].notify();
        }
    }

    /// Who may steal from `remote`. Anyone may once its carrier has left, since a thread may have been
    /// assigned to it just then, and while the runtime closes.
    #[inline]
    pub(crate) fn offer_of(&self, remote: &Remote) -> Offer {
        let has_left = remote.os_thread.load(Relaxed) == 0;
        if remote.is_stuck() || has_left || self.is_closing() {
            Offer::Stuck
        } else {
            remote.offer()
        }
    }

    /// Whether `remote` has threads to steal, under an offer of `least` or stronger.
    #[inline]
    pub(crate) fn offers(&self, remote: &Remote, least: Offer) -> bool {
        match self.offer_of(remote) {
            Offer::Stuck => remote.backlog() > 0,
            offer => (offer >= least && remote.local_len() > 0) || remote.offers_assigned(least),
        }
    }

    /// Whether an idle carrier would find a thread to start.
    pub(crate) fn has_work_for_idle(&self) -> bool {
        !self.injected.is_empty()
            || !self.urgent.is_empty()
            || self.remotes().any(|remote| self.offers(remote, Offer::Surplus))
    }

    /// How many threads have not started.
    pub(crate) fn backlog(&self) -> usize {
        let on_carriers: usize = self.remotes().map(|remote| remote.backlog()).sum();
        on_carriers + self.injected.len() + self.urgent.len()
    }

    /// Has the watchdog look at once, if there is no idle carrier to take a stuck one's work.
    pub(crate) fn hurry_watchdog(&self) {
        if !self.idle_set.is_anyone_idle() {
            self.watchdog.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Called by a carrier that has left its search, after the fence there.
    #[inline]
    pub(crate) fn wake_watchdog(&self) {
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
        if !self.process.is_current() {
            return;
        }
        // Under this lock, so that no carrier is added unseen.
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
        if !self.process.is_current() {
            return Poll::Ready(Vec::new());
        }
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
    let mut attempts = std::iter::repeat_with(|| injector.steal());
    attempts.find(|attempt| !attempt.is_retry())?.success()
}
