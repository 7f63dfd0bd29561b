//! An elastic pool of OS threads.
//!
//! Jobs may wait for each other, so each must get a thread promptly, yet a burst of short ones
//! should need only a few. So while jobs are queued one worker is always on its way to the queue,
//! the *scout*, and if it leaves jobs behind it calls the next before it runs its own.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;

use crate::engine::{Moment, RuntimeHandle, Site, tls_guard};
use crate::error::{catch, discard_panic};
use crate::lowlevel::{Ticket, WaitKind, WaitQueue, park_shielded, waker};
use crate::shim::Ordering::{Acquire, Release};
use crate::shim::{AtomicBool, SpinLock, SpinLockGuard};

/// How long a worker stays without a job.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    name: &'static str,
    max_workers: usize,
    state: SpinLock<State>,
}

struct State {
    queue: WaitQueue<Job>,
    running: Slab<Origin>,
    /// The most recently busy is last and is called first, so that the others can time out.
    idle: VecDeque<Arc<Signal>>,
    workers: usize,
    has_scout: bool,
}

struct Job {
    work: Box<dyn FnOnce() + Send>,
    origin: Origin,
    /// Raised once `work` is gone: it has returned, or was dropped for want of any worker.
    gone: Arc<Signal>,
}

/// Where a job came from.
pub(super) struct Origin {
    pub(super) site: Site,
    pub(super) runtime: Option<RuntimeHandle>,
}

/// A flag that the thread which made it waits for.
struct Signal {
    is_raised: AtomicBool,
    owner: Waker,
}

impl Signal {
    fn new() -> Arc<Self> {
        Arc::new(Self { is_raised: AtomicBool::new(false), owner: waker() })
    }

    fn raise(&self) {
        self.is_raised.store(true, Release);
        self.owner.wake_by_ref();
    }
}

/// The submitter's side of a job. Its thread is woken when the job is gone.
pub(super) struct Receipt {
    pool: &'static Pool,
    ticket: Ticket,
    gone: Arc<Signal>,
}

impl Receipt {
    /// Whether the pool has finished with the job's closure, and all that it holds.
    pub(super) fn is_gone(&self) -> bool {
        self.gone.is_raised.load(Acquire)
    }

    /// Takes the job back and drops it, unless it has started.
    pub(super) fn withdraw(&self) -> bool {
        let job = self.pool.state.lock().queue.remove(self.ticket);
        job.inspect(|job| job.gone.is_raised.store(true, Release)).is_some()
    }
}

impl Pool {
    pub(super) const fn new(name: &'static str, max_workers: usize) -> Self {
        let state = State {
            queue: WaitQueue::new(),
            running: Slab::new(),
            idle: VecDeque::new(),
            workers: 0,
            has_scout: false,
        };
        Self { name, max_workers, state: SpinLock::new(state) }
    }

    pub(super) fn submit(&'static self, origin: Origin, work: Box<dyn FnOnce() + Send>) -> Receipt {
        let gone = Signal::new();
        let job = Job { work, origin, gone: gone.clone() };
        let mut state = self.state.lock();
        let ticket = state.queue.push(job);
        self.call_scout(state);
        Receipt { pool: self, ticket, gone }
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

    fn call_scout(&'static self, mut state: SpinLockGuard<'_, State>) {
        if state.has_scout || state.queue.is_empty() {
            return;
        }
        if let Some(worker) = state.idle.pop_back() {
            state.has_scout = true;
            // Under the lock, so that a worker which times out knows whether it is still in line.
            worker.is_raised.store(true, Release);
            drop(state);
            worker.owner.wake_by_ref();
        } else if state.workers < self.max_workers {
            state.has_scout = true;
            state.workers += 1;
            drop(state);
            if self.hire().is_err() {
                self.do_without();
            }
        }
    }

    fn hire(&'static self) -> io::Result<()> {
        crate::platform::start_thread(self.name, || self.work()).map(drop)
    }

    /// Leaves the queue to the workers that there are, or turns it away if there are none.
    #[cold]
    fn do_without(&'static self) {
        let mut state = self.state.lock();
        state.has_scout = false;
        state.workers -= 1;
        if !state.idle.is_empty() {
            return self.call_scout(state);
        }
        let mut refused = Vec::new();
        while state.workers == 0
            && let Some((_, job)) = state.queue.pop()
        {
            refused.push(job);
        }
        drop(state);
        for Job { work, gone, .. } in refused {
            catch(|| drop(work)).unwrap_or_else(discard_panic);
            gone.raise();
        }
    }

    fn work(&'static self) {
        let called = Signal::new();
        let mut state = self.state.lock();
        state.has_scout = false;
        loop {
            let Some((_, Job { work, origin, gone })) = state.queue.pop() else {
                match self.rest(state, &called) {
                    Some(again) => state = again,
                    None => return,
                }
                continue;
            };
            let key = state.running.insert(origin);
            self.call_scout(state);
            catch(work).unwrap_or_else(discard_panic);
            state = self.state.lock();
            let origin = state.running.remove(key);
            // Being the scout stops the submitter's next job from calling a second worker.
            let is_scout = !std::mem::replace(&mut state.has_scout, true);
            drop(state);
            gone.raise();
            // Not under the lock: the last reference to a runtime owns its user's hooks.
            catch(|| drop(origin)).unwrap_or_else(discard_panic);
            state = self.state.lock();
            state.has_scout &= !is_scout;
        }
    }

    /// Waits to be called as the scout. `None` means that this worker has left the pool.
    fn rest<'a>(
        &'a self,
        mut state: SpinLockGuard<'a, State>,
        called: &Arc<Signal>,
    ) -> Option<SpinLockGuard<'a, State>> {
        called.is_raised.store(false, Release);
        state.idle.push_back(called.clone());
        drop(state);
        let leave_at =
            if tls_guard::is_barred() { Moment::NEVER } else { Moment::after(KEEP_ALIVE) };
        while !called.is_raised.load(Acquire) && !leave_at.has_passed() {
            park_shielded(WaitKind::Park.wait().until(leave_at));
        }
        let mut state = self.state.lock();
        if called.is_raised.load(Acquire) {
            state.has_scout = false;
            return Some(state);
        }
        state.idle.retain(|other| !Arc::ptr_eq(other, called));
        state.workers -= 1;
        None
    }
}
