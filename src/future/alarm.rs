//! The timers of timeouts: one OS thread, started on first use, that sleeps until the next is due.
//!
//! A virtual thread would do, but it needs a stack for as long as it waits, and it may share its
//! carrier with the very work that it has to stop. An alarm only starts a thread when it rings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, Thread};

use once_cell::sync::OnceCell;

use super::chain::Chain;
use super::ends::Upstream;
use super::stage::Outcome;
use crate::engine::{self, Moment, Plan, Spawner};
use crate::error::CancelReason;
use crate::shim::Lock;

static CLOCK: OnceCell<Thread> = OnceCell::new();
static ALARMS: Lock<Alarms> =
    Lock::new(Alarms { set: BTreeMap::new(), issued: 0, next_look: Moment::NEVER });

struct Alarms {
    set: BTreeMap<Key, Alarm>,
    issued: u64,
    /// The clock thread looks at the alarms again by then.
    next_look: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key(Moment, u64);

struct Alarm {
    chain: Chain,
    outcome: Outcome,
    runtime: Spawner,
}

/// The thread that keeps alarms.
#[derive(Clone, Copy)]
pub(super) struct Clock(&'static Thread);

impl Clock {
    /// There is none on a virtual clock, or if the OS gives no thread.
    pub(super) fn get() -> Option<Self> {
        if engine::is_simulated() {
            return None;
        }
        let start = || crate::platform::start_thread("loomlet-alarms", keep_time);
        CLOCK.get_or_try_init(|| start().map(|clock| clock.thread().clone())).ok().map(Self)
    }

    /// Gives `chain` its outcome at `due`, on a new thread of the caller's runtime. Cancelling the
    /// chain removes the alarm.
    #[track_caller]
    pub(super) fn set(self, due: Moment, chain: Chain, outcome: Outcome) {
        let alarm = Alarm { chain: chain.clone(), outcome, runtime: Spawner::current() };
        let mut alarms = ALARMS.lock();
        alarms.issued += 1;
        let (key, is_sooner) = (Key(due, alarms.issued), due < alarms.next_look);
        alarms.set.insert(key, alarm);
        alarms.next_look = alarms.next_look.min(due);
        drop(alarms);
        if is_sooner {
            self.0.unpark();
        }
        chain.set_upstream(Arc::new(key));
    }
}

impl Upstream for Key {
    fn cancel(&self, _: CancelReason) {
        let alarm = ALARMS.lock().set.remove(self);
        drop(alarm);
    }
}

fn keep_time() {
    loop {
        let mut alarms = ALARMS.lock();
        let due = alarms.set.first_key_value().map_or(Moment::NEVER, |(key, _)| key.0);
        alarms.next_look = due;
        let ringing = if due.has_passed() { alarms.set.pop_first() } else { None };
        drop(alarms);
        match ringing {
            Some((_, Alarm { chain, outcome, runtime })) => {
                Plan::at(chain.site()).detached(|_| chain.resume(outcome)).start_on(&runtime);
            }
            None => due.remaining().map_or_else(thread::park, thread::park_timeout),
        }
    }
}
