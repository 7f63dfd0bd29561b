//! A reference to a runtime, and which runtime new threads go to.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::{fmt, io};

use once_cell::sync::OnceCell;

use crate::engine::carrier::async_runtime::AsyncRuntime;
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::carrier::runtime_state::take;
use crate::engine::config::{Config, Settings};
use crate::engine::diagnostics;
use crate::engine::monitor::watchdog;
use crate::engine::scheduler::launch;
use crate::engine::simulation::Simulation;
use crate::engine::task::raw::Runnable;
use crate::error::CancelReason;
use crate::platform::PerProcess;
use crate::shim::Injector;

static DEFAULT: PerProcess<OnceCell<RuntimeHandle>> = PerProcess::new(OnceCell::new);

thread_local! {
    /// The runtime that an OS thread works for, if not the default one.
    static ENTERED: RefCell<Option<RuntimeHandle>> = const { RefCell::new(None) };
    /// Whether the default runtime cannot finish starting until this OS thread runs as its carrier.
    static DELAYS_DEFAULT: Cell<bool> = const { Cell::new(false) };
}

pub(crate) type MakeAsyncRuntime =
    Arc<dyn Fn(&RuntimeHandle) -> io::Result<Box<dyn AsyncRuntime>> + Send + Sync>;

/// Starts threads on one runtime. It does not keep that runtime from shutting down.
#[derive(Clone)]
pub(crate) struct RuntimeHandle(pub(crate) Arc<RuntimeState>);

impl RuntimeHandle {
    /// Starts a runtime.
    pub(crate) fn launch(
        config: Config,
        async_runtime: Option<MakeAsyncRuntime>,
    ) -> io::Result<Self> {
        let runtime = Arc::new(RuntimeState::new(config));
        if let Some(make) = async_runtime {
            _ = runtime.async_runtime.set(make(&Self(runtime.clone()))?);
        }
        let started = (0..runtime.config.parallelism)
            .try_for_each(|_| launch::spawn_carrier(&runtime, |scheduler| scheduler.run())?.wait());
        let listen =
            || runtime.config.dump_signal.clone().map_or(Ok(()), diagnostics::dump_on_signal);
        started
            .and_then(|()| watchdog::start(&runtime))
            .and_then(|()| listen())
            .inspect_err(|_| runtime.close())?;
        diagnostics::register(&runtime);
        Ok(Self(runtime))
    }

    /// Starts a runtime whose one carrier runs `simulation`.
    pub(crate) fn simulate(config: Config, simulation: Arc<Simulation>) -> io::Result<Self> {
        let runtime = Arc::new(RuntimeState::new(config));
        launch::spawn_carrier(&runtime, move |scheduler| scheduler.simulate(&simulation))?
            .wait()?;
        Ok(Self(runtime))
    }

    /// Starts the default runtime with `launch`, and returns false if it had started already.
    pub(crate) fn set_default<E>(launch: impl FnOnce() -> Result<Self, E>) -> Result<bool, E> {
        let mut is_new = false;
        DEFAULT.get_or_try_init(|| launch().inspect(|_| is_new = true))?;
        Ok(is_new)
    }

    /// Marks the caller as a carrier of the default runtime, which would wait for itself if it used
    /// that runtime while it is starting.
    pub(crate) fn mark_default_carrier() {
        DELAYS_DEFAULT.set(true);
    }

    /// The default runtime, started from the environment's settings on first use.
    fn try_default() -> Result<&'static Self, crate::BoxError> {
        if DEFAULT.get().is_none() && DELAYS_DEFAULT.get() {
            let message = "its `around_carrier` hook uses it before it has started; start threads \
                           after `build_default` has returned";
            return Err(message.into());
        }
        let launch = || Ok(Self::launch(Settings::default().or_environment()?.check()?, None)?);
        DEFAULT.get_or_try_init(|| crate::platform::with_process_cpus(launch))
    }

    #[track_caller]
    fn default() -> &'static Self {
        match Self::try_default() {
            Ok(handle) => handle,
            Err(error) => panic!("loomlet cannot start its default runtime: {error}"),
        }
    }

    /// Whether the caller's threads have a runtime to go to, once the default one has been tried.
    #[cold]
    pub(crate) fn has_current() -> bool {
        Self::own().is_some() || Self::try_default().is_ok()
    }

    /// The runtime that the caller's threads go to, if it has started.
    pub(crate) fn try_current() -> Option<Self> {
        Self::own().or_else(|| DEFAULT.get().cloned())
    }

    /// The runtime that the caller's threads go to.
    #[track_caller]
    pub(crate) fn current() -> Self {
        match Self::own() {
            Some(handle) => handle,
            None => Self::default().clone(),
        }
    }

    /// Whether the caller is on a carrier, or has entered a runtime.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn has_own() -> bool {
        Carrier::with(|carrier| carrier.is_some()) || Self::own().is_some()
    }

    /// The runtime that the caller runs on, or has entered.
    pub(crate) fn own() -> Option<Self> {
        let carried = Carrier::with(|carrier| Some(Self(carrier?.runtime.clone())));
        carried.or_else(|| ENTERED.try_with(|entered| entered.borrow().clone()).ok()?)
    }

    /// Lends `f` the caller's runtime. Unless that was entered, this touches no shared count.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn with_current<R>(f: impl FnOnce(&RuntimeState) -> R) -> R {
        let is_carrier = Carrier::with(|carrier| carrier.is_some());
        let entered = if is_carrier { None } else { Self::own() };
        let outside = match &entered {
            None if !is_carrier => Some(Self::default()),
            entered => entered.as_ref(),
        };
        Carrier::with(
            #[inline(always)]
            |carrier| {
                let runtime =
                    outside.map(|outside| &outside.0).or(carrier.map(|carrier| &carrier.runtime));
                f(runtime.expect("one is present"))
            },
        )
    }

    /// Whether the caller's runtime refuses new threads.
    #[track_caller]
    pub(crate) fn is_current_closing() -> bool {
        Self::with_current(RuntimeState::is_closing)
    }

    /// Has the threads that this OS thread starts inside `f` go to this runtime.
    pub(crate) fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(Option<RuntimeHandle>);
        impl Drop for Restore {
            fn drop(&mut self) {
                ENTERED.set(self.0.take());
            }
        }
        let _restore = Restore(ENTERED.replace(Some(self.clone())));
        f()
    }

    /// Whether the caller is one of this runtime's own virtual threads, or a blocking call of one.
    pub(crate) fn is_own_thread(&self) -> bool {
        Self::own().is_some_and(|own| Arc::ptr_eq(&own.0, &self.0))
    }
}

impl fmt::Debug for RuntimeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeHandle")
            .field("parallelism", &self.0.config.parallelism)
            .finish_non_exhaustive()
    }
}

impl RuntimeState {
    /// Queues a thread, from anywhere.
    #[inline]
    pub(crate) fn submit(&self, task: Runnable) {
        Carrier::with(|carrier| match carrier {
            Some(carrier) if std::ptr::eq(&*carrier.runtime, self) => carrier.push(task),
            _ => self.submit_to(&self.injected, task),
        });
    }

    /// Adds a thread to one of the shared queues. If the last carrier has left, the default runtime
    /// tells the thread that it may not start.
    #[inline(never)]
    pub(super) fn submit_to(&self, queue: &Injector<Runnable>, task: Runnable) {
        if !self.process.is_current() {
            return refuse(task);
        }
        queue.push(task);
        self.wake_idle_carrier();
        if !self.is_closing() {
            return;
        }
        self.remotes().for_each(|remote| remote.notify());
        while self.os_threads().carriers == 0
            && let Some(stranded) = take(queue)
        {
            refuse(stranded);
        }
    }
}

#[cold]
fn refuse(task: Runnable) {
    task.region.cancel(CancelReason::Shutdown);
    RuntimeHandle::default().0.submit(task);
}
