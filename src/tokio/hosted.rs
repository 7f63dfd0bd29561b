//! A current-thread tokio runtime for each carrier.
//!
//! Spare carriers have none of their own, and share those of the others. So a spare owns no socket
//! or task when it leaves, and hundreds of spares take no descriptors.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use super::driver::Driver;
use crate::engine::tuning::SPARE_KEEP_ALIVE;
use crate::engine::{
    self, AsyncRuntime, HoldCause, Moment, RuntimeHandle, RuntimeState, Site, TaskDriver,
    async_tasks,
};
use crate::error::{catch, discard_panic};

/// How long shutting down waits for the stand-ins, which takes no time unless a task blocks one.
const STAND_IN_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Hosted {
    shards: Box<[Arc<Shard>]>,
    site: Site,
}

/// One carrier's tokio runtime.
pub(super) struct Shard {
    handle: Handle,
    owner: Weak<RuntimeState>,
    /// Whether the stand-in should run the tasks. It is written under the lock.
    is_lent: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Taken at shutdown, as its tasks may hold references to this.
    runtime: Option<Arc<Owned>>,
    has_stand_in: bool,
    /// Whether the stand-in is running the tasks now.
    is_standing_in: bool,
    /// Makes the stand-in look at `is_lent`.
    stand_in: Option<Waker>,
}

impl Hosted {
    pub(super) fn new(owner: &RuntimeHandle, site: Site) -> io::Result<Self> {
        let shard = |_| {
            let mut builder = Builder::new_current_thread();
            // Tasks that threads wake go to the global queue. By default it gets one turn in 31, so
            // finished responses would wait behind new requests.
            builder
                .global_queue_interval(2)
                .on_thread_park(async_tasks::before_sleep)
                .on_thread_unpark(async_tasks::after_sleep);
            let runtime = builder.enable_all().build()?;
            Ok(Arc::new(Shard {
                handle: runtime.handle().clone(),
                owner: Arc::downgrade(&owner.0),
                is_lent: AtomicBool::new(false),
                state: Mutex::new(State {
                    runtime: Some(Arc::new(Owned::new(runtime))),
                    ..State::default()
                }),
                changed: Condvar::new(),
            }))
        };
        Ok(Self {
            shards: (0..owner.0.config.parallelism).map(shard).collect::<io::Result<_>>()?,
            site,
        })
    }

    /// One handle for each carrier that is no spare, in the order of their indices.
    #[cfg(feature = "web")]
    pub(crate) fn handles(&self) -> impl Iterator<Item = &Handle> {
        self.shards.iter().map(|shard| &shard.handle)
    }
}

impl AsyncRuntime for Hosted {
    fn enter(&self, carrier: usize, f: &mut dyn FnMut()) {
        let _entered = self.shards[carrier % self.shards.len()].handle.enter();
        f();
    }

    fn driver(&self, carrier: usize) -> Option<Box<dyn TaskDriver>> {
        let shard = self.shards.get(carrier)?;
        let runtime = shard.state().runtime.clone()?;
        Some(Box::new(Driver::new(shard.clone(), runtime)))
    }

    fn stand_in_for(&self, carrier: usize) {
        if let Some(shard) = self.shards.get(carrier).filter(|shard| !shard.is_lent.load(Relaxed)) {
            shard.lend();
        }
    }

    fn shut_down(&self) {
        for shard in &self.shards {
            let runtime = shard.state().runtime.take();
            shard.stop_stand_in();
            shard.changed.notify_all();
            drop(runtime);
        }
        // Whoever lets go of a tokio runtime last drops its tasks, and that may be a stand-in.
        let until = Moment::after(STAND_IN_GRACE);
        for shard in &self.shards {
            let left = until.since(Moment::now());
            drop(shard.changed.wait_timeout_while(shard.state(), left, |it| it.has_stand_in));
        }
    }

    fn site(&self) -> Site {
        self.site
    }
}

impl Shard {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If no OS thread can be started, the watchdog's next look tries again.
    fn lend(self: &Arc<Self>) {
        let (mut state, shard) = (self.state(), self.clone());
        if state.runtime.is_none() {
            return;
        }
        let start =
            || crate::platform::start_thread("loomlet-tokio", move || shard.stand_in()).is_ok();
        state.has_stand_in = state.has_stand_in || start();
        self.is_lent.store(state.has_stand_in, Relaxed);
        self.changed.notify_all();
    }

    /// Takes the tasks back from the stand-in, if it has them. A task that blocks the stand-in thus
    /// stalls the carrier too, which is what gets it reported.
    #[inline]
    pub(super) fn take_back(&self) {
        if self.is_lent.load(Relaxed) {
            self.stop_stand_in();
            // The watchdog may lend them once more, for a stall that has just ended.
            let is_stopping = |it: &mut State| it.is_standing_in && !self.is_lent.load(Relaxed);
            drop(self.changed.wait_while(self.state(), is_stopping));
        }
    }

    #[cold]
    fn stop_stand_in(&self) {
        let mut state = self.state();
        self.is_lent.store(false, Relaxed);
        let stand_in = state.stand_in.take();
        drop(state);
        stand_in.into_iter().for_each(Waker::wake);
    }

    /// The life of the OS thread that runs the tasks while their carrier cannot.
    fn stand_in(&self) {
        while let Some((runtime, owner)) = self.wait_until_lent() {
            let is_taken_back = poll_fn(|context| {
                let mut state = self.state();
                state.stand_in = Some(context.waker().clone());
                if self.is_lent.load(Relaxed) { Poll::Pending } else { Poll::Ready(()) }
            });
            // tokio catches its tasks' panics, but not those of the wakers that it calls.
            let run = || catch(|| runtime.get().block_on(is_taken_back));
            owner.enter(|| engine::hold(HoldCause::AsyncTask, run)).unwrap_or_else(discard_panic);
            self.state().is_standing_in = false;
            self.changed.notify_all();
        }
    }

    fn wait_until_lent(&self) -> Option<(Arc<Owned>, RuntimeHandle)> {
        let is_unneeded =
            |state: &mut State| state.runtime.is_some() && !self.is_lent.load(Relaxed);
        let waited = self.changed.wait_timeout_while(self.state(), SPARE_KEEP_ALIVE, is_unneeded);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let runtime = state.runtime.clone().filter(|_| self.is_lent.load(Relaxed));
        let work =
            runtime.and_then(|runtime| Some((runtime, RuntimeHandle(self.owner.upgrade()?))));
        state.is_standing_in = work.is_some();
        if work.is_none() {
            state.has_stand_in = false;
            self.changed.notify_all();
        }
        work
    }
}

/// A tokio runtime that may be dropped anywhere. A plain one blocks, and panics in async code.
pub(crate) struct Owned(Option<Runtime>);

impl Owned {
    pub(crate) fn new(runtime: Runtime) -> Self {
        Self(Some(runtime))
    }

    pub(crate) fn get(&self) -> &Runtime {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
