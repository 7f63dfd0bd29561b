//! The side of a carrier that other OS threads see. It outlives the carrier, and a later spare may
//! take it over.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use crossbeam_deque::{Stealer, Worker};
use crossbeam_utils::CachePadded;

use crate::engine::observe::status::Site;
use crate::engine::task::raw::Runnable;
use crate::engine::task::region::Region;
use crate::engine::time::clock::Moment;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::platform::Probe;
use crate::shim::{self, Injector, SpinLock, fence};

/// Which threads a carrier starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Lane {
    General,
    /// Threads from call sites that keep blocking their carriers.
    Isolation,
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

/// What a carrier writes as it works. Others read it rarely.
#[derive(Default)]
pub(crate) struct Progress {
    /// See [`Activity`].
    activity: AtomicU64,
    /// Set by the watchdog: do the chores after this thread, however few have run.
    pub(crate) poked: AtomicBool,
    pub(crate) queued: Counter,
    pub(crate) started: Counter,
    pub(crate) finished: Counter,
    pub(crate) stolen: Counter,
    pub(crate) busy_nanos: Counter,
    pub(crate) ready: Counter,
    pub(crate) stacks: Counter,
    pub(crate) stack_bytes: Counter,
    /// The virtual clock's reading in a simulation, and otherwise zero.
    pub(crate) virtual_now: Counter,
}

/// What a carrier writes only as it runs out of work or finds some. Dealers read it often.
#[derive(Default)]
pub(crate) struct Load {
    /// False while it is out of work. It fences after each change, before it blocks or runs a thread.
    pub(crate) is_busy: shim::AtomicBool,
    /// Whether it has lately had time to spare.
    pub(crate) lately_idle: AtomicBool,
}

/// A carrier's count of turns, and the slot of the thread that it runs, if any.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub(crate) turn: u32,
    pub(crate) running: Option<u32>,
}

impl Progress {
    #[inline]
    pub(crate) fn publish(&self, activity: Activity) {
        let running = activity.running.map_or(0, |slot| slot + 1);
        self.activity.store(u64::from(activity.turn) << 32 | u64::from(running), Relaxed);
    }

    pub(crate) fn activity(&self) -> Activity {
        let word = self.activity.load(Relaxed);
        Activity { turn: (word >> 32) as u32, running: (word as u32).checked_sub(1) }
    }
}

pub(crate) struct Remote {
    pub(crate) index: usize,
    /// The carrier's host, or zero while there is no carrier.
    pub(crate) os_thread: AtomicU32,
    /// The carrier's OS thread.
    pub(crate) probe: SpinLock<Option<Probe>>,
    /// The [`Lane`], and [`Self::OFF_DUTY`].
    duty: AtomicU8,
    /// The owning end of `stealer`, while there is no carrier.
    pub(crate) worker: SpinLock<Option<Worker<Runnable>>>,
    pub(crate) stealer: Stealer<Runnable>,
    /// Unstarted threads that were placed here on purpose. Others take them only if they linger.
    pub(crate) dealt: Injector<Runnable>,
    /// The region around every thread that starts here outside a scope.
    pub(crate) region: CachePadded<Region>,
    pub(crate) load: CachePadded<Load>,
    pub(crate) progress: CachePadded<Progress>,
}

impl Remote {
    const OFF_DUTY: u8 = 2;

    pub(crate) fn new(index: usize) -> Self {
        let worker = Worker::new_lifo();
        Self {
            index,
            os_thread: AtomicU32::new(0),
            probe: SpinLock::new(None),
            duty: AtomicU8::new(Self::OFF_DUTY),
            stealer: worker.stealer(),
            worker: SpinLock::new(Some(worker)),
            dealt: Injector::new(),
            region: CachePadded::default(),
            load: CachePadded::default(),
            progress: CachePadded::default(),
        }
    }

    #[inline]
    pub(crate) fn lane(&self) -> Lane {
        if self.duty.load(Relaxed) & 1 == 0 { Lane::General } else { Lane::Isolation }
    }

    /// Off duty, a spare only serves the threads that it has, and leaves once they are gone.
    #[inline]
    pub(crate) fn is_on_duty(&self) -> bool {
        self.duty.load(Relaxed) & Self::OFF_DUTY == 0
    }

    #[inline]
    pub(crate) fn serves(&self, lane: Lane) -> bool {
        self.duty.load(Relaxed) == lane as u8
    }

    pub(crate) fn assign(&self, lane: Lane, on_duty: bool) {
        self.duty.store(lane as u8 | if on_duty { 0 } else { Self::OFF_DUTY }, Relaxed);
        self.notify();
    }

    pub(crate) fn os_thread(&self) -> Option<&'static OsThreadEntry> {
        OsThreadEntry::get(self.os_thread.load(Acquire))
    }

    /// Makes the carrier look around, if it sleeps or is about to.
    pub(crate) fn notify(&self) {
        if let Some(os_thread) = self.os_thread() {
            os_thread.remote_queue.notify();
        }
    }

    /// Gives the carrier a thread to start, from another OS thread.
    #[inline]
    pub(crate) fn deal(&self, task: Runnable) {
        self.dealt.push(task);
        fence(SeqCst);
        if !self.load.is_busy.load(Relaxed) {
            self.notify();
        }
    }

    pub(crate) fn virtual_now(&self) -> Option<Moment> {
        Some(self.progress.virtual_now.get()).filter(|&nanos| nanos != 0).map(Moment)
    }

    /// Whether the carrier sleeps in the kernel.
    pub(crate) fn is_blocked(&self) -> bool {
        let probe = *self.probe.lock();
        probe.is_some_and(Probe::is_blocked)
    }

    /// The return addresses of the thread in `slot`, if it holds the carrier throughout.
    pub(crate) fn backtrace_of(&self, slot: u32) -> Option<Vec<usize>> {
        let (activity, probe) = (self.progress.activity(), *self.probe.lock());
        let trace = probe.filter(|_| activity.running == Some(slot))?.backtrace();
        (self.progress.activity() == activity).then_some(trace)
    }

    pub(crate) fn site_of(&self, slot: u32) -> Option<Site> {
        self.os_thread()?.statuses.lock().get(slot)?.identity()?.site
    }

    /// How many threads have started here and not ended.
    pub(crate) fn live(&self) -> u64 {
        self.progress.started.get().saturating_sub(self.progress.finished.get())
    }

    /// How many unstarted threads wait here.
    pub(crate) fn backlog(&self) -> usize {
        self.stealer.len() + self.dealt.len()
    }
}
