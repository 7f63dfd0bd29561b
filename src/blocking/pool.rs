//! An elastic pool of OS threads.
//!
//! Jobs may wait for each other, so each must get a thread promptly, yet a burst of short ones
//! should need only a few. So while jobs are queued and there is room, one worker is always on its
//! way to the queue. If that *searching* worker leaves jobs behind, it wakes the next worker before
//! it runs its own job.
//!
//! A job that waits through loomlet does not count against the limit meanwhile, because it may be
//! waiting for a job that is queued.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use slab::Slab;

use crate::engine::{
    BlockingMetrics, Moment, RuntimeHandle, Site, WaitListener, listen_to_waits, tls_guard,
};
use crate::error::{catch, discard_panic};
use crate::lowlevel::{Ticket, WaitKind, WaitQueue, park_shielded, waker};
use crate::platform::OsMutex;
use crate::shim::AtomicBool;
use crate::shim::Ordering::{Acquire, Release};

/// How long a worker stays without a job.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    pub(super) name: &'static str,
    /// The most jobs that run at once, apart from those that wait through loomlet.
    pub(super) max_active: usize,
    pub(super) max_threads: usize,
    state: OsMutex<State>,
}

struct State {
    queue: WaitQueue<Job>,
    running: Slab<Origin>,
    /// How many of the running jobs wait through loomlet.
    waiting: usize,
    /// The most recently busy is last and is woken first, so that the others can time out.
    idle: VecDeque<Arc<Flag>>,
    threads: usize,
    is_searching: bool,
}

struct Job {
    work: Box<dyn FnOnce() + Send>,
    origin: Origin,
    /// Set once `work` has returned, or was dropped for lack of any worker.
    done: Arc<Flag>,
}

/// Where a job came from.
pub(super) struct Origin {
    pub(super) site: Site,
    pub(super) runtime: Option<RuntimeHandle>,
}

/// Which limit keeps queued jobs from starting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Active,
    Threads,
}

/// A flag that the thread which made it waits for.
struct Flag {
    is_set: AtomicBool,
    owner: Waker,
}

impl Flag {
    fn new() -> Arc<Self> {
        Arc::new(Self { is_set: AtomicBool::new(false), owner: waker() })
    }

    fn set(&self) {
        self.is_set.store(true, Release);
        self.owner.wake_by_ref();
    }
}

/// The submitter's side of a job. Its thread is woken when the job is done.
pub(super) struct JobHandle {
    pub(super) pool: &'static Pool,
    /// Whether so many jobs were ahead of it that the pool may fill up before it starts.
    pub(super) may_queue: bool,
    ticket: Ticket,
    done: Arc<Flag>,
}

impl JobHandle {
    /// Whether the pool has finished with the job's closure, and all that it holds.
    pub(super) fn is_done(&self) -> bool {
        self.done.is_set.load(Acquire)
    }

    pub(super) fn is_queued(&self) -> bool {
        self.pool.state.lock().queue.get_mut(self.ticket).is_some()
    }

    /// Takes the job back and drops it, unless it has started.
    pub(super) fn withdraw(&self) -> bool {
        let job = self.pool.state.lock().queue.remove(self.ticket);
        job.inspect(|job| job.done.is_set.store(true, Release)).is_some()
    }
}

impl Pool {
    pub(super) const fn new(name: &'static str, max_active: usize, max_threads: usize) -> Self {
        let state = State {
            queue: WaitQueue::new(),
            running: Slab::new(),
            waiting: 0,
            idle: VecDeque::new(),
            threads: 0,
            is_searching: false,
        };
        Self { name, max_active, max_threads, state: OsMutex::new(state) }
    }

    pub(super) fn submit(
        &'static self,
        origin: Origin,
        work: Box<dyn FnOnce() + Send>,
    ) -> JobHandle {
        let done = Flag::new();
        let job = Job { work, origin, done: done.clone() };
        let mut state = self.state.lock();
        let ticket = state.queue.push(job);
        let may_queue = state.running.len() + state.queue.len() > self.max_active;
        self.wake_worker(state);
        JobHandle { pool: self, may_queue, ticket, done }
    }

    /// Where the jobs that are running for `runtime` came from.
    pub(super) fn running_for(&self, runtime: &RuntimeHandle) -> Vec<Site> {
        let is_its = |origin: &&Origin| {
            origin.runtime.as_ref().is_some_and(|own| Arc::ptr_eq(&own.0, &runtime.0))
        };
        let state = self.state.lock();
        let origins = state.running.iter().map(|(_, origin)| origin);
        origins.filter(is_its).map(|origin| origin.site).collect()
    }

    pub(super) fn metrics(&self) -> BlockingMetrics {
        let State { threads, running, queue, .. } = &*self.state.lock();
        BlockingMetrics { threads: *threads, running: running.len(), queued: queue.len() }
    }

    /// The limit that the pool is at, if any.
    pub(super) fn limit_reached(&self) -> Option<Limit> {
        let state = self.state.lock();
        if state.running.len() >= self.max_threads {
            return Some(Limit::Threads);
        }
        (!self.has_room(&state)).then_some(Limit::Active)
    }

    fn has_room(&self, state: &State) -> bool {
        state.running.len() - state.waiting < self.max_active
    }

    /// Makes sure that a worker is searching, if a queued job could start.
    fn wake_worker(&'static self, mut state: MutexGuard<'_, State>) {
        if state.is_searching || state.queue.is_empty() || !self.has_room(&state) {
            return;
        }
        if let Some(worker) = state.idle.pop_back() {
            state.is_searching = true;
            // Under the lock, so that a worker which times out knows whether it is still listed.
            worker.is_set.store(true, Release);
            drop(state);
            worker.owner.wake_by_ref();
        } else if state.threads < self.max_threads {
            state.is_searching = true;
            state.threads += 1;
            drop(state);
            if crate::platform::start_thread(self.name, || self.run_worker()).is_err() {
                self.spawn_failed();
            }
        }
    }

    /// Leaves the queue to the workers that there are, or drops its jobs if there are none.
    #[cold]
    fn spawn_failed(&'static self) {
        let mut state = self.state.lock();
        state.is_searching = false;
        state.threads -= 1;
        if !state.idle.is_empty() {
            return self.wake_worker(state);
        }
        let mut refused = Vec::new();
        while state.threads == 0
            && let Some((_, job)) = state.queue.pop()
        {
            refused.push(job);
        }
        drop(state);
        for Job { work, done, .. } in refused {
            catch(|| drop(work)).unwrap_or_else(discard_panic);
            done.set();
        }
    }

    fn run_worker(&'static self) {
        let woken = Flag::new();
        let mut state = self.state.lock();
        state.is_searching = false;
        loop {
            let next = if self.has_room(&state) { state.queue.pop() } else { None };
            let Some((_, Job { work, origin, done })) = next else {
                match self.idle(state, &woken) {
                    Some(again) => state = again,
                    None => return,
                }
                continue;
            };
            let key = state.running.insert(origin);
            self.wake_worker(state);
            listen_to_waits(self, || catch(work).unwrap_or_else(discard_panic));
            state = self.state.lock();
            let origin = state.running.remove(key);
            // Searching already stops the submitter's next job from waking a second worker.
            let is_searcher = !std::mem::replace(&mut state.is_searching, true);
            drop(state);
            done.set();
            // Not under the lock: the last reference to a runtime owns its user's hooks.
            catch(|| drop(origin)).unwrap_or_else(discard_panic);
            state = self.state.lock();
            state.is_searching &= !is_searcher;
        }
    }

    /// Waits to be woken for a job. `None` means that this worker has left the pool.
    fn idle<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        woken: &Arc<Flag>,
    ) -> Option<MutexGuard<'a, State>> {
        woken.is_set.store(false, Release);
        state.idle.push_back(woken.clone());
        drop(state);
        let leave_at =
            if tls_guard::must_stay_alive() { Moment::NEVER } else { Moment::after(KEEP_ALIVE) };
        while !woken.is_set.load(Acquire) && !leave_at.has_passed() {
            park_shielded(WaitKind::Park.wait().until(leave_at));
        }
        let mut state = self.state.lock();
        if woken.is_set.load(Acquire) {
            state.is_searching = false;
            return Some(state);
        }
        state.idle.retain(|other| !Arc::ptr_eq(other, woken));
        state.threads -= 1;
        None
    }
}

impl WaitListener for Pool {
    fn wait_begins(&'static self) {
        let mut state = self.state.lock();
        state.waiting += 1;
        self.wake_worker(state);
    }

    /// The job goes on at once, even if that puts the pool over its limit for a while.
    fn wait_ends(&'static self) {
        self.state.lock().waiting -= 1;
    }
}
