//! The part of a carrier that other OS threads see. It outlives the carrier, and a later spare may
//! take it over.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

use super::backlog::{Backlog, Sibling};
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::observe::wait_times::WaitCounts;
use crate::engine::task::raw::Runnable;
use crate::engine::task::region::Region;
use crate::engine::time::clock::Moment;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::platform::Probe;
use crate::shim::{self, Injector, SpinLock, fence};

/// Which other carriers may steal a carrier's unstarted threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Offer {
    /// None may: they are few or tiny, and it will soon start them itself.
    None,
    /// Idle ones may: there is enough work to be worth a wake-up.
    Surplus,
    /// So may busy ones with no unstarted threads of their own: it has not kept up for a time slice.
    Behind,
    /// Any may, and they take the threads that were assigned to it too.
    Stuck,
}

/// A count with one writer.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// What a carrier writes all the time. Others read it rarely.
#[derive(Default)]
pub(crate) struct Progress {
    /// See [`Activity`].
    activity: AtomicU64,
    /// Set by the watchdog: do the maintenance after this thread, however few have run.
    pub(crate) is_maintenance_due: AtomicBool,
    /// The length of the local backlog. It is written under that one's lock.
    local_len: AtomicUsize,
    pub(crate) started: Counter,
    pub(crate) finished: Counter,
    pub(crate) stolen: Counter,
    pub(crate) busy_nanos: Counter,
    pub(crate) ready: Counter,
    /// The count of cancels up to which its unstarted threads have been swept.
    pub(crate) swept_at: Counter,
    pub(crate) stacks: Counter,
    pub(crate) stack_bytes: Counter,
    /// The virtual clock's reading in a simulation, and otherwise zero.
    pub(crate) virtual_now: Counter,
}

/// What a carrier writes rarely. Others read it often.
#[derive(Default)]
pub(crate) struct Load {
    /// False while it is out of work. It fences after each change, before it blocks or runs a thread.
    pub(crate) is_busy: shim::AtomicBool,
    /// Whether it starts threads that were not made on it. A spare that is not needed is off duty.
    is_on_duty: AtomicBool,
    /// Set by the watchdog or by a held wait, and cleared when the carrier moves on.
    pub(crate) is_stuck: shim::AtomicBool,
    /// Whether threads that were assigned to it have kept waiting for longer than a burst explains.
    is_overloaded: AtomicBool,
    /// An [`Offer`] below `Stuck`.
    offer: shim::AtomicU8,
    /// [`Remote::live`] as of the last maintenance.
    pub(crate) live: Counter,
    /// The [`Moment`] until which its local threads are left to it, unless it is stuck.
    pub(crate) reserved_until: Counter,
}

/// How many threads a carrier has run, and the slot of the one that it runs now, if any.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub(crate) tick: u32,
    pub(crate) running: Option<u32>,
}

impl Activity {
    /// Stands for the slot while the carrier runs async tasks.
    pub(crate) const ASYNC_TASKS: u32 = u32::MAX - 1;
}

impl Progress {
    #[inline]
    pub(crate) fn publish(&self, activity: Activity) {
        let running = activity.running.map_or(0, |slot| slot + 1);
        self.activity.store(u64::from(activity.tick) << 32 | u64::from(running), Relaxed);
    }

    pub(crate) fn activity(&self) -> Activity {
        let word = self.activity.load(Relaxed);
        Activity { tick: (word >> 32) as u32, running: (word as u32).checked_sub(1) }
    }
}

/// The unstarted threads that were made on a carrier. Only that carrier adds to them.
#[derive(Default)]
pub(crate) struct LocalQueue {
    pub(crate) threads: Backlog<Runnable>,
    /// The time that other carriers could save this one, summed since the queue was last empty.
    pub(crate) surplus: Duration,
    /// Whether it has had threads ever since the last time slice ended.
    pub(crate) has_lasted: bool,
}

impl Sibling for Runnable {
    #[inline]
    fn sibling_key(&self) -> u64 {
        self.origin.sibling_key
    }
}

#[derive(Default)]
pub(crate) struct Remote {
    pub(crate) index: usize,
    /// Whether a carrier has it, or is starting up to have it.
    pub(crate) is_taken: AtomicBool,
    /// The id of the carrier's [`OsThreadEntry`], or zero while there is no carrier.
    pub(crate) os_thread: AtomicU32,
    pub(crate) probe: SpinLock<Option<Probe>>,
    /// Why its running thread is in a held wait, if it is.
    pub(crate) held: AtomicCell<Option<HoldCause>>,
    local: CachePadded<SpinLock<LocalQueue>>,
    /// Unstarted threads that were placed here on purpose.
    pub(crate) assigned: Injector<Runnable>,
    /// The region around every thread that starts here outside a scope.
    pub(crate) region: CachePadded<Region>,
    pub(crate) load: CachePadded<Load>,
    pub(crate) progress: CachePadded<Progress>,
    pub(crate) waits: CachePadded<WaitCounts>,
}

impl Remote {
    /// Uses the local queue under its lock. Emptying it withdraws the offer.
    #[inline(always)]
    pub(crate) fn with_local<R>(&self, f: impl FnOnce(&mut LocalQueue) -> R) -> R {
        let mut local = self.local.lock();
        let result = f(&mut local);
        self.progress.local_len.store(local.threads.len(), Relaxed);
        if local.threads.len() == 0 {
            (local.surplus, local.has_lasted) = (Duration::ZERO, false);
            if self.offer() != Offer::None {
                self.load.offer.store(Offer::None as u8, Relaxed);
            }
        }
        result
    }

    #[inline(always)]
    pub(crate) fn local_len(&self) -> usize {
        self.progress.local_len.load(Relaxed)
    }

    /// How many unstarted threads wait here.
    pub(crate) fn backlog(&self) -> usize {
        self.local_len() + self.assigned.len()
    }

    #[inline]
    pub(crate) fn offer(&self) -> Offer {
        [Offer::None, Offer::Surplus, Offer::Behind][usize::from(self.load.offer.load(Relaxed))]
    }

    /// Strengthens the offer, and says whether that changed it. The caller then wakes an idle carrier.
    #[inline]
    pub(crate) fn raise_offer(&self, offer: Offer) -> bool {
        self.offer() < offer && self.load.offer.fetch_max(offer as u8, Relaxed) < offer as u8
    }

    #[inline]
    pub(crate) fn is_on_duty(&self) -> bool {
        self.load.is_on_duty.load(Relaxed)
    }

    pub(crate) fn set_on_duty(&self, is_on_duty: bool) {
        self.load.is_on_duty.store(is_on_duty, Relaxed);
        self.notify();
    }

    #[inline]
    pub(crate) fn is_stuck(&self) -> bool {
        self.load.is_stuck.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_overloaded(&self) -> bool {
        self.load.is_overloaded.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_overloaded(&self, is_overloaded: bool) {
        if self.is_overloaded() != is_overloaded {
            self.load.is_overloaded.store(is_overloaded, Relaxed);
        }
    }

    /// Whether a thief that takes offers of `least` may have some of its assigned threads, although
    /// it is not stuck. Only an idle one may, since they were placed here to even out the carriers.
    #[inline]
    pub(crate) fn offers_assigned(&self, least: Offer) -> bool {
        least == Offer::Surplus && self.is_overloaded() && !self.assigned.is_empty()
    }

    /// Whether it can start a thread that is assigned to it.
    #[inline]
    pub(crate) fn is_available(&self) -> bool {
        self.is_on_duty() && !self.is_stuck() && self.os_thread.load(Relaxed) != 0
    }

    pub(crate) fn os_thread(&self) -> Option<&'static OsThreadEntry> {
        OsThreadEntry::get(self.os_thread.load(Acquire))
    }

    /// Ends the carrier's current or next sleep.
    pub(crate) fn notify(&self) {
        if let Some(os_thread) = self.os_thread() {
            os_thread.remote_queue.notify();
        }
    }

    /// Gives the carrier a thread to start, from another OS thread.
    #[inline]
    pub(crate) fn assign(&self, task: Runnable) {
        self.assigned.push(task);
        fence(SeqCst);
        if !self.load.is_busy.load(Relaxed) {
            self.notify();
        }
    }

    pub(crate) fn virtual_now(&self) -> Option<Moment> {
        Some(self.progress.virtual_now.get()).filter(|&nanos| nanos != 0).map(Moment)
    }

    /// The return addresses of the thread in `slot`, if it holds the carrier throughout.
    pub(crate) fn backtrace_of(&self, slot: u32) -> Option<Vec<usize>> {
        let (activity, probe) = (self.progress.activity(), *self.probe.lock());
        let trace = probe.filter(|_| activity.running == Some(slot))?.backtrace();
        (self.progress.activity() == activity).then_some(trace)
    }

    /// How many threads have started here and not ended.
    #[inline]
    pub(crate) fn live(&self) -> u64 {
        self.progress.started.get().saturating_sub(self.progress.finished.get())
    }
}

impl Remote {
    pub(crate) fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }
}
