//! The state of one simulation, which its carrier, its sockets and its caller share. The loop that
//! runs it is in [`scheduler::simulation`](super::scheduler::simulation).
//!
//! Only the carrier's OS thread moves the clock.

mod events;
mod outside;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

pub(crate) use self::events::EventKey;
use self::events::Events;
use self::outside::Outside;
pub(crate) use self::outside::RealWait;
use crate::engine::time::clock::{self, Moment};
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::platform::{ChildThreads, OsMutex};

/// While the clock follows real time, it checks this often whether it still has to.
const REAL_TIME_STEP: Duration = Duration::from_millis(5);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Simulation>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Simulation {
    pub(crate) seed: u64,
    pub(crate) max_switches: u64,
    pub(crate) max_timer_firings: u64,
    /// Packets of the simulated network. These arrive even during a held wait.
    pub(crate) deliveries: Events,
    /// Timers that are not those of a parked thread.
    pub(crate) timers: Events,
    now: AtomicU64,
    /// Changes whenever a thread waits or ends, or the clock follows real time towards a timer.
    progress: AtomicU64,
    /// The real time that it has spent waiting for the outside, in nanoseconds.
    waited: AtomicU64,
    outside: Outside,
    carrier: OnceLock<&'static OsThreadEntry>,
    is_halted: AtomicBool,
    report: OsMutex<Report>,
}

/// Why a simulation cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stuck {
    Deadlock,
    TooManySwitches,
    TooManyTimerFirings,
    /// Nothing has happened for too much real time.
    NoProgress,
}

#[derive(Default)]
struct Report {
    stuck: Option<Stuck>,
    caller: Option<Waker>,
}

impl Simulation {
    pub(crate) fn new(seed: u64, max_switches: u64, max_timer_firings: u64) -> Arc<Self> {
        Arc::new(Self { seed, max_switches, max_timer_firings, ..Self::default() })
    }

    /// The simulation that runs on this OS thread.
    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        #[cold]
        fn get() -> Option<Arc<Simulation>> {
            CURRENT.try_with(|current| current.borrow().clone()).ok()?
        }
        if clock::is_simulated() { get() } else { None }
    }

    /// Makes this OS thread the simulation's carrier, for the rest of its life.
    pub(crate) fn enter(self: &Arc<Self>, carrier: &'static OsThreadEntry) {
        _ = self.carrier.set(carrier);
        *self.outside.os_threads.lock() = ChildThreads::track();
        CURRENT.set(Some(self.clone()));
        self.advance_to(clock::start_virtual());
    }

    /// The virtual time, from any OS thread.
    pub(crate) fn now(&self) -> Moment {
        Moment(self.now.load(SeqCst))
    }

    pub(crate) fn advance_to(&self, moment: Moment) {
        let now = moment.max(self.now());
        self.now.store(now.0, SeqCst);
        clock::set_virtual(now);
    }

    /// Has `sleep` block the carrier for a short time at most, and moves the clock towards `next` by
    /// as much real time as that took.
    pub(crate) fn follow_real_time(&self, next: Moment, sleep: impl FnOnce(Moment)) {
        let began = Instant::now();
        sleep(next.min(self.now() + REAL_TIME_STEP));
        let elapsed = began.elapsed();
        self.waited.fetch_add(elapsed.as_nanos() as u64, SeqCst);
        if next != Moment::NEVER {
            self.advance_to(next.min(self.now() + elapsed));
            self.note_progress();
        }
    }

    pub(crate) fn real_time_waited(&self) -> Duration {
        Duration::from_nanos(self.waited.load(SeqCst))
    }

    pub(crate) fn note_progress(&self) {
        self.progress.fetch_add(1, SeqCst);
    }

    pub(crate) fn progress(&self) -> u64 {
        self.progress.load(SeqCst)
    }

    /// Makes the carrier look at the events again, after another OS thread has added one.
    pub(crate) fn notify(&self) {
        self.carrier.get().into_iter().for_each(|carrier| carrier.remote_queue.notify());
    }

    /// Stops the carrier from running threads, and tells the caller why.
    pub(crate) fn halt(&self, stuck: Stuck) {
        self.is_halted.store(true, SeqCst);
        let mut report = self.report.lock();
        report.stuck.get_or_insert(stuck);
        let caller = report.caller.take();
        drop(report);
        caller.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.is_halted.load(SeqCst)
    }

    /// Lets a halted carrier go on, so that its cancelled threads can end. If it halts again, nobody
    /// resumes it.
    pub(crate) fn resume(&self) {
        self.is_halted.store(false, SeqCst);
        self.notify();
    }

    pub(crate) fn poll_stuck(&self, waker: &Waker) -> Poll<Stuck> {
        let mut report = self.report.lock();
        report.caller = Some(waker.clone());
        report.stuck.map_or(Poll::Pending, Poll::Ready)
    }
}
