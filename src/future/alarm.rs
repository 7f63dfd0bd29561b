//! The timers of timeouts: one OS thread, started on first use, that sleeps until the next is due.
//!
//! A virtual thread would do, but it needs a stack for as long as it waits, and it may share its
//! carrier with the very work that it has to stop. An alarm only starts a thread when it rings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Thread};

use crossbeam_utils::CachePadded;
use once_cell::sync::OnceCell;

use super::trampoline::contain;
use crate::engine::{self, Handle, Moment, Plan, Site, Spawner, Start};
use crate::error::Cancelled;
use crate::shim::Lock;
use crate::time::sleep_until;

/// Each OS thread sets its alarms on one of this many dials, so that few share a lock.
const DIAL_COUNT: usize = 16;

static DIALS: [CachePadded<Lock<Dial>>; DIAL_COUNT] =
    [const { CachePadded::new(Lock::new(Dial::new())) }; DIAL_COUNT];

thread_local! {
    static OWN_DIAL: &'static Lock<Dial> = {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        &DIALS[TAKEN.fetch_add(1, Relaxed) % DIAL_COUNT]
    };
}

/// What an alarm sets off.
pub(super) trait Bell: Send + Sync {
    /// Called on a new thread: when the time is up, or with the reason why it cannot be awaited.
    fn ring(&self, outcome: Result<(), Cancelled>);
}

/// A bell that will ring, unless this is dropped first.
pub(super) struct Alarm(Keeper);

enum Keeper {
    Dial(&'static Lock<Dial>, Key),
    /// On a virtual clock, or if the OS gives no thread.
    Thread(Handle<()>),
}

type Key = (Moment, u64);

struct Dial {
    set: BTreeMap<Key, (Arc<dyn Bell>, Site, Spawner)>,
    issued: u64,
    /// The clock thread looks at this dial again by then.
    next_look: Moment,
}

impl Alarm {
    /// Rings `bell` at `due`, on the caller's runtime.
    #[track_caller]
    pub(super) fn set(due: Moment, site: Site, bell: Arc<dyn Bell>) -> Self {
        let Some(clock) = clock() else {
            let wait = move |start: Start| bell.ring(start.and_then(|()| sleep_until(due)));
            let (thread, handle) = Plan::at(site).without_locals().joinable(wait);
            thread.start();
            return Self(Keeper::Thread(handle));
        };
        let (own, runtime) = (OWN_DIAL.with(|own| *own), Spawner::current());
        let mut dial = own.lock();
        dial.issued += 1;
        let (key, is_sooner) = ((due, dial.issued), due < dial.next_look);
        dial.set.insert(key, (bell, site, runtime));
        dial.next_look = dial.next_look.min(due);
        drop(dial);
        if is_sooner {
            clock.unpark();
        }
        Self(Keeper::Dial(own, key))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        match &self.0 {
            Keeper::Dial(dial, key) => {
                let removed = dial.lock().set.remove(key);
                // As in `look_at`, this may be the last reference to its runtime.
                contain(|| drop(removed));
            }
            Keeper::Thread(handle) => handle.task().cancel(),
        }
    }
}

impl Dial {
    const fn new() -> Self {
        Self { set: BTreeMap::new(), issued: 0, next_look: Moment::NEVER }
    }

    fn first_due(&self) -> Moment {
        self.set.first_key_value().map_or(Moment::NEVER, |((due, _), _)| *due)
    }
}

fn clock() -> Option<&'static Thread> {
    static CLOCK: OnceCell<Thread> = OnceCell::new();
    let start = || crate::platform::start_thread("loomlet-alarms", keep_time);
    let running = || CLOCK.get_or_try_init(|| start().map(|clock| clock.thread().clone())).ok();
    (!engine::is_simulated()).then(running)?
}

fn keep_time() {
    loop {
        let next_look = DIALS.iter().map(|dial| look_at(dial)).fold(Moment::NEVER, Moment::min);
        next_look.remaining().map_or_else(thread::park, thread::park_timeout);
    }
}

/// Rings what is due, and says when to look again. A look stays planned even if its alarm is gone:
/// otherwise every timeout of a program that has one at a time would wake the clock thread.
///
/// After a ring that is at once. Ringing can park this thread, such as to start the default runtime,
/// and so use up the wake-up from a dial that has had its look.
fn look_at(dial: &Lock<Dial>) -> Moment {
    let (now, mut has_rung) = (Moment::now(), false);
    loop {
        let mut dial = dial.lock();
        let due = dial.first_due();
        let Some((_, (bell, site, runtime))) = (due <= now).then(|| dial.set.pop_first()).flatten()
        else {
            if dial.next_look <= now {
                dial.next_look = due;
            }
            return if has_rung { now } else { dial.next_look };
        };
        drop(dial);
        Plan::at(site).without_locals().detached(move |_| bell.ring(Ok(()))).start_on(&runtime);
        // The last reference to a runtime drops its user's hooks.
        contain(|| drop(runtime));
        has_rung = true;
    }
}
