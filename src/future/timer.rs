//! The timers of timeouts: one OS thread, started on first use, that sleeps until the next is due.
//!
//! A virtual thread would do, but it needs a stack for as long as it waits, and it may share its
//! carrier with the very work that it has to stop. A timer only starts a thread when it fires.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Thread};

use crossbeam_utils::CachePadded;
use once_cell::sync::OnceCell;

use super::trampoline::contain;
use crate::engine::{
    EventKey, Moment, RawJoinHandle, RuntimeHandle, Simulation, Site, SpawnOptions, Start,
};
use crate::error::Cancelled;
use crate::platform::PerProcess;
use crate::shim::SpinLock;
use crate::time::wait_until;

/// Each OS thread sets its timers on one of this many shards, so that few share a lock.
const SHARD_COUNT: usize = 16;

/// A forked child must not fire its parent's timers, whose callbacks borrow from threads that it lacks.
static SHARDS: PerProcess<[CachePadded<SpinLock<TimerShard>>; SHARD_COUNT]> =
    PerProcess::new(|| [const { CachePadded::new(SpinLock::new(TimerShard::new())) }; _]);

thread_local! {
    static OWN_SHARD: usize = {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        TAKEN.fetch_add(1, Relaxed) % SHARD_COUNT
    };
}

/// What a timer sets off.
pub(crate) trait TimerCallback: Send + Sync {
    /// Called on a new thread: when the time is up, or with the reason why it cannot be awaited.
    fn fire(&self, outcome: Result<(), Cancelled>);
}

/// A callback that will fire, unless this is dropped first.
pub(crate) struct Timer(Registration);

enum Registration {
    Shard(&'static SpinLock<TimerShard>, Key),
    Simulation(Arc<Simulation>, EventKey),
    /// If the OS gives no thread.
    Thread(RawJoinHandle<()>),
}

type Key = (Moment, u64);

struct TimerShard {
    set: BTreeMap<Key, (Arc<dyn TimerCallback>, Site, RuntimeHandle)>,
    issued: u64,
    /// The timer thread checks this shard again by then.
    next_check: Moment,
}

impl Timer {
    /// Fires `callback` at `due`, on the caller's runtime.
    #[track_caller]
    pub(crate) fn set(due: Moment, site: Site, callback: Arc<dyn TimerCallback>) -> Self {
        if let Some(simulation) = Simulation::current() {
            let runtime = RuntimeHandle::current();
            let key =
                simulation.timers.add(due, move |outcome| fire(callback, outcome, site, runtime));
            return Self(Registration::Simulation(simulation, key));
        }
        let Some(timer_thread) = timer_thread() else {
            let wait = move |start: Start| callback.fire(start.and_then(|()| wait_until(due)));
            let (thread, handle) = SpawnOptions::at(site).without_locals().joinable(wait);
            thread.start();
            return Self(Registration::Thread(handle));
        };
        let (own, runtime) = (&*SHARDS[OWN_SHARD.with(|own| *own)], RuntimeHandle::current());
        let mut shard = own.lock();
        shard.issued += 1;
        let (key, is_sooner) = ((due, shard.issued), due < shard.next_check);
        shard.set.insert(key, (callback, site, runtime));
        shard.next_check = shard.next_check.min(due);
        drop(shard);
        if is_sooner {
            timer_thread.unpark();
        }
        Self(Registration::Shard(own, key))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        match &self.0 {
            Registration::Shard(shard, key) => {
                let removed = shard.lock().set.remove(key);
                // As in `fire_due`, this may be the last reference to its runtime.
                contain(|| drop(removed));
            }
            Registration::Simulation(simulation, key) => simulation.timers.remove(*key),
            Registration::Thread(handle) => handle.task().cancel(),
        }
    }
}

impl TimerShard {
    const fn new() -> Self {
        Self { set: BTreeMap::new(), issued: 0, next_check: Moment::NEVER }
    }

    fn first_due(&self) -> Moment {
        self.set.first_key_value().map_or(Moment::NEVER, |((due, _), _)| *due)
    }
}

fn timer_thread() -> Option<&'static Thread> {
    static THREAD: PerProcess<OnceCell<Thread>> = PerProcess::new(OnceCell::new);
    let start = || crate::platform::start_thread("loomlet-timers", run_timers);
    THREAD.get_or_try_init(|| start().map(|it| it.thread().clone())).ok()
}

fn run_timers() {
    loop {
        let next_check =
            SHARDS.iter().map(|shard| fire_due(shard)).fold(Moment::NEVER, Moment::min);
        next_check.sleep_until(|time| time.map_or_else(thread::park, thread::park_timeout));
    }
}

/// Fires what is due, and says when to check again. A check stays planned even if its timer is gone:
/// otherwise every timeout of a program that has one at a time would wake the timer thread.
///
/// After any timer has fired, it checks again at once. Firing can park this thread, such as to start the default runtime,
/// and so use up the wake-up from a shard that has been checked.
fn fire_due(shard: &SpinLock<TimerShard>) -> Moment {
    let (now, mut has_fired) = (Moment::now(), false);
    loop {
        let mut shard = shard.lock();
        let due = shard.first_due();
        let Some((_, (callback, site, runtime))) =
            (due <= now).then(|| shard.set.pop_first()).flatten()
        else {
            if shard.next_check <= now {
                shard.next_check = due;
            }
            return if has_fired { now } else { shard.next_check };
        };
        drop(shard);
        fire(callback, Ok(()), site, runtime);
        has_fired = true;
    }
}

/// Runs `callback` on a new thread, ahead of the runtime's backlog.
fn fire(
    callback: Arc<dyn TimerCallback>,
    outcome: Result<(), Cancelled>,
    site: Site,
    runtime: RuntimeHandle,
) {
    SpawnOptions::at(site)
        .without_locals()
        .detached(move |_| callback.fire(outcome))
        .start_urgently_on(&runtime);
    // The last reference to a runtime drops its user's hooks.
    contain(|| drop(runtime));
}
