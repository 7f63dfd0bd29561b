//! The part of a carrier that its threads use too: queueing unstarted threads, and choosing one.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_deque::Worker;

use crate::engine::carrier::fiber_cache::FiberCache;
use crate::engine::carrier::placement::{Families, Turn};
use crate::engine::carrier::remote::{Activity, Lane, Remote};
use crate::engine::carrier::runtime_state::{self, RuntimeState};
use crate::engine::observe::status::StatusTable;
use crate::engine::task::raw::Runnable;
use crate::engine::task::scope_data::PendingExits;
use crate::engine::wake::os_threads::Registration;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::shim::thread_local;

/// Started threads go first, which keeps few stacks in use, except on one turn in this many.
const UNSTARTED_EVERY: u32 = 16;
/// The shared queue goes before the carrier's own on one turn in this many.
const SHARED_EVERY: u32 = 32;

thread_local! {
    static CARRIER: Cell<*const Carrier> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Carrier {
    pub(crate) turn: Cell<u32>,
    /// The turn on which timers, mail and sockets are next looked at.
    pub(crate) chores_turn: Cell<u32>,
    /// The sibling_key of the running thread, until it first waits.
    pub(crate) newcomer: Cell<Option<u64>>,
    /// Whether the queues that other OS threads fill held anything at the last chores.
    pub(crate) was_sent_work: Cell<bool>,
    pub(crate) pending_exits: PendingExits,
    pub(crate) fiber_cache: FiberCache,
    pub(crate) remote: Arc<Remote>,
    pub(crate) pool: Arc<RuntimeState>,
    /// Newest first, so that a tree of forks is walked depth first.
    pub(crate) deque: Worker<Runnable>,
    pub(crate) statuses: RefCell<StatusTable>,
    pub(crate) registration: Registration,
    pub(crate) families: Families,
}

impl Carrier {
    pub(crate) fn new(
        pool: Arc<RuntimeState>,
        remote: Arc<Remote>,
        deque: Worker<Runnable>,
    ) -> Self {
        Self {
            turn: Cell::new(0),
            chores_turn: Cell::new(0),
            newcomer: Cell::new(None),
            was_sent_work: Cell::new(false),
            pending_exits: PendingExits::default(),
            fiber_cache: FiberCache::default(),
            remote,
            pool,
            deque,
            statuses: RefCell::default(),
            registration: Registration::new(),
            families: Families::new(),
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
        if !self.remote.is_on_duty() {
            return self.pool.inject(Lane::General, task);
        }
        self.deque.push(task);
        self.remote.progress.queued.add(1);
        self.pool.notify(self.pool.queue(self.remote.lane()).idle_set.call_for_local());
    }

    /// Counts a turn, unless the chores must be done first.
    #[inline(always)]
    pub(crate) fn begin_turn(&self) -> bool {
        let turn = self.turn.get();
        if turn == self.chores_turn.get() || self.remote.progress.poked.load(Relaxed) {
            return false;
        }
        self.turn.set(turn.wrapping_add(1));
        true
    }

    #[inline(always)]
    pub(crate) fn is_unstarted_turn(&self) -> bool {
        (self.was_sent_work.get() || !self.deque.is_empty())
            && self.turn.get().is_multiple_of(UNSTARTED_EVERY)
    }

    #[inline(always)]
    pub(crate) fn publish(&self, running: Option<u32>) {
        self.remote.progress.publish(Activity { turn: self.turn.get(), running });
    }

    /// The thread for a stack that has just come free to run, if it is an unstarted one's turn.
    #[inline]
    pub(crate) fn successor(&self) -> Option<Runnable> {
        if !self.begin_turn()
            || !(self.is_unstarted_turn() || ReadyQueue::with(|queue| queue.ready.is_empty()))
        {
            return None;
        }
        let task = self.next_unstarted()?;
        if task.stack_size().is_some() {
            self.remote.dealt.push(task);
            return None;
        }
        Some(task)
    }

    /// The next thread to start here. Those that belong elsewhere are sent on.
    #[inline]
    pub(crate) fn next_unstarted(&self) -> Option<Runnable> {
        loop {
            if self.turn.get().is_multiple_of(SHARED_EVERY)
                && let Some(task) = self.take_shared().and_then(|task| self.place(task))
            {
                return Some(task);
            }
            let task = match runtime_state::take(&self.remote.dealt) {
                Some(dealt) => self.keep_in_lane(dealt),
                None => self.place(self.deque.pop().or_else(|| self.take_shared())?),
            };
            if task.is_some() {
                return task;
            }
        }
    }

    #[inline]
    fn take_shared(&self) -> Option<Runnable> {
        if self.pool.is_closing() {
            self.pool.take_from_any_lane()
        } else if self.remote.is_on_duty() {
            runtime_state::take(&self.pool.queue(self.remote.lane()).injector)
        } else {
            None
        }
    }

    /// Gives the thread back if it should start here.
    #[inline]
    pub(crate) fn place(&self, task: Runnable) -> Option<Runnable> {
        let task = self.keep_in_lane(task)?;
        match self
            .families
            .next_turn(task.origin.sibling_key, self.pool.config.parallelism, || self.deque.len())
        {
            None | Some(Turn { offset: 0, .. }) => Some(task),
            Some(turn) => self.deal(task, turn),
        }
    }

    #[inline(never)]
    fn deal(&self, task: Runnable, Turn { offset, is_firm }: Turn) -> Option<Runnable> {
        let index = (self.remote.index + offset) % self.pool.config.parallelism;
        let target = self.pool.remotes.get(index).filter(|target| {
            index != self.remote.index
                && (is_firm || target.load.lately_idle.load(Relaxed))
                && self.remote.serves(Lane::General)
        });
        let Some(target) = target else { return Some(task) };
        target.deal(task);
        None
    }

    #[inline]
    fn keep_in_lane(&self, task: Runnable) -> Option<Runnable> {
        if self.pool.quarantine.is_in_force() { self.sort_by_lane(task) } else { Some(task) }
    }

    #[cold]
    fn sort_by_lane(&self, task: Runnable) -> Option<Runnable> {
        let lane = self.pool.quarantine.lane_of(task.origin.site, self.remote.lane());
        if lane == self.remote.lane() || self.pool.is_closing() {
            return Some(task);
        }
        self.pool.inject(lane, task);
        None
    }
}
