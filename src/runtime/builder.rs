//! Setting up a runtime.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::Runtime;
use crate::engine::{
    InvalidSetting, MakeAsyncRuntime, PinEvent, RuntimeHandle, Settings, TracePinned,
};

/// Settings for a [`Runtime`].
#[derive(Clone, Default)]
#[must_use]
pub struct RuntimeBuilder {
    settings: Settings,
    pub(crate) async_runtime: Option<MakeAsyncRuntime>,
}

impl RuntimeBuilder {
    /// How many carriers run threads at once, from 1 to 4096. The default is the number of cores
    /// that the process may use, counting a container's quota.
    pub fn parallelism(mut self, carriers: usize) -> Self {
        self.settings.parallelism = Some(carriers);
        self
    }

    /// The most carriers there may be, counting the spares that replace blocked ones. The default
    /// is 256, or the parallelism if that is higher. Setting it to the parallelism turns spares off.
    ///
    /// A watchdog looks at busy carriers every 2 ms, and starts spares while some are blocked and
    /// threads wait to start. A carrier that has computed for 50 ms gets a spare only if no other can
    /// start a thread. A spare leaves after 30 idle seconds.
    #[doc(alias = "maxPoolSize")]
    pub fn max_pool_size(mut self, carriers: usize) -> Self {
        self.settings.max_pool_size = Some(carriers);
        self
    }

    /// The bytes reserved for each thread's stack, from 32 KiB to 1 GiB. The default is 1 MiB, or
    /// 2 MiB with debug assertions. Only the pages that a thread touches take memory.
    ///
    /// Each carrier gives back the pages that are no longer in use, which is called a *trim*:
    ///
    /// | What | When it goes back |
    /// |---|---|
    /// | An idle stack, beyond 16 of each size | After 1 to 2 s without use |
    /// | The pages of a parked, yielding or idle stack that are more than 2 KiB below its frames | About 1 s after the carrier's stacks may have grown by 128 KiB, plus 1 KiB for each stack |
    /// | Page tables, which take about 2 KiB for each stack | With the idle stacks, except near those that are still in use |
    ///
    /// A carrier trims in steps of 0.4 ms, and runs its threads for at least as long between them.
    /// Once memory has settled, an idle carrier does not wake. Stacks that go deep again pay a page
    /// fault for each page. So after trimming stacks that are in use, a carrier leaves them alone for
    /// 32 times as long as that took, and for at least a second.
    ///
    /// Continuations' stacks follow the same rule. A plain OS thread has no timer, so it trims only
    /// while it runs continuations: at once when many stacks are idle, and otherwise at a check on
    /// every 256th yield or end.
    ///
    /// Threads also use a few hundred bytes of heap each. Whether that goes back to the OS is up to
    /// the allocator.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// How much to report when a thread holds its carrier for long.
    pub fn trace_pinned(mut self, detail: TracePinned) -> Self {
        self.settings.trace_pinned = Some(detail);
        self
    }

    /// How long a thread may hold its carrier, while others wait, before it is reported. The
    /// default is 100 ms.
    pub fn pin_threshold(mut self, threshold: Duration) -> Self {
        self.settings.pin_threshold = Some(threshold);
        self
    }

    /// Sends pinning reports to `hook` rather than to standard error. It runs on an OS thread of its
    /// own, once for each call site and then at most once a minute.
    pub fn on_pinned(mut self, hook: impl Fn(&PinEvent) + Send + Sync + 'static) -> Self {
        self.settings.on_pinned = Some(Arc::new(hook));
        self
    }

    /// Wraps the life of each carrier, to set up and tear down state of its OS thread. `around`
    /// must call its argument, once. Of several hooks, the first is outermost.
    ///
    /// ```
    /// thread_local!(static READY: std::cell::Cell<bool> = false.into());
    ///
    /// let builder = loomlet::Runtime::builder().around_carrier(|run| {
    ///     READY.set(true);
    ///     run();
    /// });
    /// assert!(builder.build()?.run(|| READY.get()));
    /// # Ok::<(), loomlet::BuildError>(())
    /// ```
    pub fn around_carrier(
        mut self,
        around: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.settings.around_carrier = Some(match self.settings.around_carrier.take() {
            Some(outer) => Arc::new(move |run| outer(&mut || around(run))),
            None => Arc::new(around),
        });
        self
    }

    /// Starts the runtime. Of the `LOOMLET_*` variables it reads only those for dumps.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the OS gives no threads or memory.
    pub fn build(self) -> Result<Runtime, BuildError> {
        let launched = RuntimeHandle::launch(self.settings.check()?, self.async_runtime)?;
        Ok(Runtime { handle: super::RuntimeHandle(launched) })
    }

    /// Starts the default runtime with these settings, and the `LOOMLET_*` variables for the rest.
    /// Call it first thing in `main`.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), and if the default runtime has started already.
    pub fn build_default(mut self) -> Result<(), BuildError> {
        if let Some(around) = self.settings.around_carrier.take() {
            self = self.around_carrier(move |run| {
                RuntimeHandle::mark_default_carrier();
                around(run);
            });
        }
        let launch = || {
            Ok::<_, BuildError>(RuntimeHandle::launch(
                self.settings.or_environment()?.check()?,
                self.async_runtime,
            )?)
        };
        if !RuntimeHandle::set_default(launch)? {
            return Err(BuildError::AlreadyStarted);
        }
        #[cfg(feature = "tokio")]
        if !crate::thread::is_virtual()
            && let Some(tokio) = RuntimeHandle::current().0.async_runtime()
        {
            crate::tokio::enter_for_good(tokio);
        }
        Ok(())
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { parallelism, max_pool_size, stack_size, .. } = &self.settings;
        f.debug_struct("RuntimeBuilder")
            .field("parallelism", parallelism)
            .field("max_pool_size", max_pool_size)
            .field("stack_size", stack_size)
            .finish_non_exhaustive()
    }
}

/// Why a runtime could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting is out of range or cannot be read.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// The OS gave no thread, or no memory, for a carrier.
    #[error("a carrier could not start: {0}; lower the parallelism, or raise the process's limits")]
    Carrier(#[from] io::Error),
    /// The default runtime is running already.
    #[error("the default runtime has started already; set it up before the first use of loomlet")]
    AlreadyStarted,
}
