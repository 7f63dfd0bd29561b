//! The side of a carrier that other OS threads see. It outlives the carrier, and a later spare may
//! take it over.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use crossbeam_deque::{Stealer, Worker};
use crossbeam_utils::CachePadded;

use super::clock::Moment;
use super::host::Host;
use super::record::Site;
use super::region::Region;
use super::task::Runnable;
use crate::platform::Probe;
use crate::shim::{self, Injector, Lock, fence};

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
    pub(super) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub(super) fn set(&self, value: u64) {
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
    pub(super) poked: AtomicBool,
    pub(crate) queued: Counter,
    pub(crate) started: Counter,
    pub(crate) finished: Counter,
    pub(crate) stolen: Counter,
    pub(crate) busy_nanos: Counter,
    pub(crate) ready: Counter,
    pub(crate) stacks: Counter,
    pub(crate) stack_bytes: Counter,
    /// The virtual clock's reading in a simulation, and otherwise zero.
    pub(super) virtual_now: Counter,
}

/// What a carrier writes only as it runs out of work or finds some. Dealers read it often.
#[derive(Default)]
pub(super) struct Load {
    /// False while it is out of work. It fences after each change, before it blocks or runs a thread.
    pub(super) is_busy: shim::AtomicBool,
    /// Whether it has lately had time to spare.
    pub(super) lately_idle: AtomicBool,
}

/// A carrier's count of turns, and the slot of the thread that it runs, if any.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub(super) turn: u32,
    pub(crate) running: Option<u32>,
}

impl Progress {
    #[inline]
    pub(super) fn publish(&self, activity: Activity) {
        let running = activity.running.map_or(0, |slot| slot + 1);
        self.activity.store(u64::from(activity.turn) << 32 | u64::from(running), Relaxed);
    }

    pub(crate) fn activity(&self) -> Activity {
        let word = self.activity.load(Relaxed);
        Activity { turn: (word >> 32) as u32, running: (word as u32).checked_sub(1) }
    }
}

pub(crate) struct Station {
    pub(crate) index: usize,
    /// The carrier's host, or zero while there is no carrier.
    pub(super) host: AtomicU32,
    /// The carrier's OS thread.
    pub(super) probe: Lock<Option<Probe>>,
    /// The [`Lane`], and [`Self::OFF_DUTY`].
    duty: AtomicU8,
    /// The owning end of `stealer`, while there is no carrier.
    pub(super) worker: Lock<Option<Worker<Runnable>>>,
    pub(super) stealer: Stealer<Runnable>,
    /// Unstarted threads that were placed here on purpose. Others take them only if they linger.
    pub(super) dealt: Injector<Runnable>,
    /// The region around every thread that starts here outside a scope.
    pub(super) region: CachePadded<Region>,
    pub(super) load: CachePadded<Load>,
    pub(crate) progress: CachePadded<Progress>,
}

impl Station {
    const OFF_DUTY: u8 = 2;

    pub(super) fn new(index: usize) -> Self {
        let worker = Worker::new_lifo();
        Self {
            index,
            host: AtomicU32::new(0),
            probe: Lock::new(None),
            duty: AtomicU8::new(Self::OFF_DUTY),
            stealer: worker.stealer(),
            worker: Lock::new(Some(worker)),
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
    pub(super) fn serves(&self, lane: Lane) -> bool {
        self.duty.load(Relaxed) == lane as u8
    }

    pub(super) fn assign(&self, lane: Lane, on_duty: bool) {
        self.duty.store(lane as u8 | if on_duty { 0 } else { Self::OFF_DUTY }, Relaxed);
        self.ring();
    }

    pub(crate) fn host(&self) -> Option<&'static Host> {
        Host::get(self.host.load(Acquire))
    }

    /// Makes the carrier look around, if it sleeps or is about to.
    pub(super) fn ring(&self) {
        if let Some(host) = self.host() {
            host.mailbox.ring();
        }
    }

    /// Gives the carrier a thread to start, from another OS thread.
    #[inline]
    pub(super) fn deal(&self, task: Runnable) {
        self.dealt.push(task);
        fence(SeqCst);
        if !self.load.is_busy.load(Relaxed) {
            self.ring();
        }
    }

    pub(super) fn virtual_now(&self) -> Option<Moment> {
        Some(self.progress.virtual_now.get()).filter(|&nanos| nanos != 0).map(Moment)
    }

    /// Whether the carrier sleeps in the kernel.
    pub(super) fn is_blocked(&self) -> bool {
        let probe = *self.probe.lock();
        probe.is_some_and(Probe::is_blocked)
    }

    /// The return addresses of the thread in `slot`, if it holds the carrier throughout.
    pub(super) fn backtrace_of(&self, slot: u32) -> Option<Vec<usize>> {
        let (activity, probe) = (self.progress.activity(), *self.probe.lock());
        let trace = probe.filter(|_| activity.running == Some(slot))?.backtrace();
        (self.progress.activity() == activity).then_some(trace)
    }

    pub(super) fn site_of(&self, slot: u32) -> Option<Site> {
        self.host()?.records.lock().get(slot)?.identity()?.site
    }

    /// How many threads have started here and not ended.
    pub(super) fn live(&self) -> u64 {
        self.progress.started.get().saturating_sub(self.progress.finished.get())
    }

    /// How many unstarted threads wait here.
    pub(crate) fn backlog(&self) -> usize {
        self.stealer.len() + self.dealt.len()
    }
}
