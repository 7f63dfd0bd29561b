//! The part of a carrier that only its own OS thread uses: queueing a new thread, and choosing the
//! next one to run. Both the scheduler's loop and the carrier's threads call it.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::backlog::Backlog;
use super::fiber_cache::FiberCache;
use super::profile::Sampler;
use super::remote::{Activity, Offer, Remote};
use super::runtime_state::{RuntimeState, take};
use super::time_share::{Source, Sources, TimeShares};
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::observe::status::StatusTable;
use crate::engine::task::raw::Runnable;
use crate::engine::task::scope_data::PendingExits;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::WORTH_A_WAKE_UP;
use crate::engine::wake::os_threads::Registration;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::shim::thread_local;

thread_local! {
    static CARRIER: Cell<*const Carrier> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Carrier {
    /// Counts the times that it has chosen a thread.
    pub(crate) tick: Cell<u32>,
    /// The tick at which the next maintenance is due.
    pub(crate) maintenance_tick: Cell<u32>,
    /// Where the running thread came from.
    pub(crate) source: Cell<Source>,
    /// Which of the queues that other OS threads fill had threads when it last looked.
    shared_sources: Cell<Sources>,
    pub(crate) shares: TimeShares,
    pub(crate) sampler: Sampler,
    pub(crate) pending_exits: PendingExits,
    pub(crate) fiber_cache: FiberCache,
    pub(crate) remote: Arc<Remote>,
    pub(crate) runtime: Arc<RuntimeState>,
    pub(crate) statuses: RefCell<StatusTable>,
    pub(crate) registration: Registration,
    /// The carrier whose count of threads placement last compared with this one's.
    pub(super) last_compared: Cell<usize>,
    /// For a carrier with async tasks: whether its last sleep was ended for unstarted work, and how
    /// long it has slept since its busy time was last counted.
    pub(crate) was_chosen: Cell<bool>,
    pub(crate) slept: Cell<Duration>,
}

impl Carrier {
    pub(crate) fn new(runtime: Arc<RuntimeState>, remote: Arc<Remote>) -> Self {
        Self {
            tick: Cell::new(0),
            maintenance_tick: Cell::new(0),
            source: Cell::new(Source::Woken),
            shared_sources: Cell::new(0),
            shares: TimeShares::new(),
            sampler: Sampler::default(),
            pending_exits: PendingExits::default(),
            fiber_cache: FiberCache::default(),
            remote,
            runtime,
            statuses: RefCell::default(),
            registration: Registration::new(),
            last_compared: Cell::new(0),
            was_chosen: Cell::new(false),
            slept: Cell::default(),
        }
    }

    /// Makes this the OS thread's carrier while `f` runs. A panic would strand threads, so it aborts.
    pub(crate) fn install(&self, f: impl FnOnce()) {
        CARRIER.set(self);
        crate::error::never_unwinding(f);
        CARRIER.set(ptr::null());
    }

    /// Calls `f` with this OS thread's carrier, if it is one.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Self>) -> R) -> R {
        // SAFETY: `install` encloses this call: it returns only once all its threads have ended.
        f(unsafe { CARRIER.get().as_ref() })
    }

    /// Queues a thread that was made on this carrier.
    #[inline]
    pub(crate) fn push(&self, task: Runnable) {
        let is_first_run = self.source.get() == Source::Local;
        let gain = self.gain_of_moving(&task);
        if !gain.is_zero() && self.remote.local_len() == 0 {
            self.reserve_if_turns_are_short(&task);
        }
        self.add_local(gain, |threads| match is_first_run {
            true => threads.push_child(task),
            false => threads.push_back(task),
        });
        ReadyQueue::with(ReadyQueue::note_work);
    }

    /// Queues a thread that must start on this carrier, from its own OS thread.
    pub(crate) fn push_assigned(&self, task: Runnable) {
        self.remote.assigned.push(task);
        self.look_at_shared_queues();
    }

    #[inline(always)]
    pub(super) fn gain_of_moving(&self, task: &Runnable) -> Duration {
        self.runtime.profiles.of(task.kind()).gain_of_moving()
    }

    /// A thread with short turns probably talks to one that is here. When one is first in the
    /// local queue, the whole queue is kept from thieves for a moment, so that this carrier can start it.
    /// An idle carrier stays awake meanwhile.
    #[inline(never)]
    fn reserve_if_turns_are_short(&self, task: &Runnable) {
        if self.runtime.profiles.of(task.kind()).has_short_turns(task.ordinal) {
            self.remote.load.reserved_until.set(Moment::after(WORTH_A_WAKE_UP).0);
        }
    }

    /// Adds to the local queue, and offers it to idle carriers once that is worth waking one.
    #[inline(always)]
    pub(super) fn add_local(&self, gain: Duration, add: impl FnOnce(&mut Backlog<Runnable>)) {
        let is_newly_offered = self.remote.with_local(|local| {
            add(&mut local.threads);
            !gain.is_zero() && {
                local.surplus = local.surplus.saturating_add(gain);
                local.surplus >= WORTH_A_WAKE_UP && self.remote.raise_offer(Offer::Surplus)
            }
        });
        if is_newly_offered {
            self.runtime.wake_idle_carrier();
        }
    }

    /// Counts a tick, unless the maintenance must be done first.
    #[inline(always)]
    pub(crate) fn begin_tick(&self) -> bool {
        let tick = self.tick.get();
        if tick == self.maintenance_tick.get()
            || self.remote.progress.is_maintenance_due.load(Relaxed)
        {
            return false;
        }
        self.tick.set(tick.wrapping_add(1));
        true
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn publish(&self, running: Option<u32>) {
        self.remote.progress.publish(Activity { tick: self.tick.get(), running });
    }

    /// The sources that have a thread, as far as can be told without reading other carriers' memory.
    #[inline(always)]
    pub(crate) fn waiting_sources(&self, started: &ReadyQueue) -> Sources {
        self.shared_sources.get()
            | Source::Woken.when(!started.woken.is_empty())
            | Source::Local.when(self.remote.local_len() > 0)
            | Source::Yielded.when(!started.yielded.is_empty())
    }

    /// Notes which of the queues that other OS threads fill have a thread for this carrier, and says
    /// whether any has.
    #[inline]
    pub(crate) fn look_at_shared_queues(&self) -> bool {
        let (runtime, takes_any) = (&self.runtime, self.takes_shared_work());
        let has_remote =
            !self.remote.assigned.is_empty() || (takes_any && !runtime.injected.is_empty());
        let has_urgent = takes_any && !runtime.urgent.is_empty();
        self.shared_sources.set(Source::Remote.when(has_remote) | Source::Urgent.when(has_urgent));
        has_remote || has_urgent
    }

    /// Whether any queue has a thread for this carrier.
    pub(crate) fn has_work(&self) -> bool {
        self.look_at_shared_queues();
        ReadyQueue::with(|started| self.waiting_sources(started)) != 0
    }

    #[inline]
    pub(crate) fn takes_shared_work(&self) -> bool {
        self.remote.is_on_duty() || self.runtime.is_closing()
    }

    /// The thread for a stack that has just come free to run, if it is an unstarted one's turn.
    ///
    /// Until the next maintenance, siblings that never waited follow each other out of turn. An owner
    /// that joins them in order would otherwise be resumed after each.
    #[inline]
    pub(crate) fn successor(&self, ended_sibling_key: u64) -> Option<Runnable> {
        let waiting = ReadyQueue::with(|started| self.waiting_sources(started));
        let task = match self.shares.choose(waiting)? {
            Source::Woken | Source::Yielded => {
                let may_follow = self.source.get() == Source::Local && self.remote.local_len() > 0;
                if !may_follow || !self.begin_tick() {
                    return None;
                }
                self.place(self.remote.with_local(|it| it.threads.pop_sibling(ended_sibling_key))?)?
            }
            source if self.begin_tick() => self.take_unstarted(source)?,
            _ => return None,
        };
        if task.stack_size().is_some() {
            self.push_assigned(task);
            return None;
        }
        Some(task)
    }

    /// The next thread of `source`, unless there is none or it has been sent to another carrier.
    #[inline(always)]
    pub(crate) fn take_unstarted(&self, source: Source) -> Option<Runnable> {
        self.source.set(source);
        match source {
            Source::Local => self.place(self.remote.with_local(|local| local.threads.pop())?),
            _ => self.take_shared(source),
        }
    }

    #[inline(never)]
    fn take_shared(&self, source: Source) -> Option<Runnable> {
        let (runtime, assigned) = (&self.runtime, &self.remote.assigned);
        let task = if source == Source::Urgent {
            take(&runtime.urgent)
        } else if !self.takes_shared_work() {
            take(assigned)
        } else {
            // Neither queue may starve the other, and ticks could alternate in step with them.
            let is_assigned_first =
                !assigned.is_empty() && (runtime.injected.is_empty() || fastrand::bool());
            if is_assigned_first {
                take(assigned)
            } else {
                take(&runtime.injected).and_then(|task| self.place(task))
            }
        };
        self.look_at_shared_queues();
        task
    }

    /// Called as the running thread begins a held wait, with its cause, and again as that ends.
    pub(crate) fn on_held_wait(cause: Option<HoldCause>) {
        Self::with(|carrier| {
            let Some(Self { remote, runtime, .. }) = carrier else { return };
            remote.held.store(cause);
            remote.load.is_stuck.store(cause.is_some(), Relaxed);
            if cause.is_some() {
                runtime.stand_in_for(remote);
            }
            if cause.is_some() && runtime.backlog() > 0 {
                runtime.wake_idle_carrier();
                runtime.hurry_watchdog();
            }
        });
    }
}

/// The index of the carrier that the caller runs on, if any.
#[inline]
pub(crate) fn carrier_index() -> Option<usize> {
    Carrier::with(|carrier| Some(carrier?.remote.index))
}

/// A number for the carrier that the caller runs on. No other that is running has it, in any runtime.
pub(crate) fn carrier_id() -> Option<u32> {
    Carrier::with(|carrier| Some(carrier?.registration.id))
}
