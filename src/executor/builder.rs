//! An executor's settings.

use std::panic::Location;
use std::sync::Arc;

use super::shared::Shared;
use crate::engine::{self, ExecutorTag, RuntimeHandle};
use crate::error::is_unwinding;
use crate::sync::Semaphore;
use crate::{Runtime, thread};

/// Settings for a [`VirtualThreadPerTaskExecutor`](super::VirtualThreadPerTaskExecutor).
///
/// ```
/// use loomlet::{VirtualThreadPerTaskExecutor, thread};
///
/// let executor = VirtualThreadPerTaskExecutor::builder()
///     .name("uploads")
///     .threads(thread::Builder::new().name_counted("upload-", 0))
///     .max_concurrency(64)
///     .build();
/// let thread = executor.submit(|| Ok(thread::current())).join()?;
/// assert_eq!(thread.name(), Some("upload-0"));
/// # Ok::<(), loomlet::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExecutorBuilder {
    name: Option<Arc<str>>,
    threads: thread::Builder,
    limit: Option<usize>,
    runtime: Option<RuntimeHandle>,
}

impl ExecutorBuilder {
    /// The name that thread dumps show its threads under.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into().into()), ..self }
    }

    /// How to make each task's thread.
    #[doc(alias = "newThreadPerTaskExecutor")]
    pub fn threads(self, factory: thread::Builder) -> Self {
        Self { threads: factory, ..self }
    }

    /// Runs at most `limit` tasks at once: submitting another waits until one ends, except that
    /// [`try_submit_now`](super::VirtualThreadPerTaskExecutor::try_submit_now) refuses it.
    ///
    /// A task's own submissions queue instead of waiting. A task that joins another still counts, so
    /// tasks that join each other need a limit with room for both.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn max_concurrency(self, limit: usize) -> Self {
        assert!(limit > 0, "with `max_concurrency(0)` no task could ever run; allow at least 1");
        Self { limit: Some(limit.min(Semaphore::MAX_PERMITS)), ..self }
    }

    /// Runs the tasks on this runtime. The default is that of the thread which builds the executor.
    ///
    /// An executor that a [simulation](crate::testing::simulate) builds, as it may for a `static`,
    /// runs the tasks of each other simulation in that one. It also works after its own has ended.
    pub fn runtime(self, runtime: &Runtime) -> Self {
        Self { runtime: Some(runtime.handle().0.clone()), ..self }
    }

    #[track_caller]
    pub(super) fn shared(self, cap: usize) -> Arc<Shared> {
        Arc::new(Shared {
            follows_caller: self.runtime.is_none() && engine::is_simulated(),
            runtime: match self.runtime {
                Some(runtime) => runtime,
                None => RuntimeHandle::current(),
            },
            site: Location::caller(),
            is_for_clean_up: is_unwinding(),
            tag: ExecutorTag::new(self.name.unwrap_or_else(|| "executor".into())),
            threads: self.threads,
            limit: self.limit.map(|limit| Arc::new(Semaphore::new(limit))),
            cap,
            in_flight: Default::default(),
            token: Default::default(),
            is_stopped: Default::default(),
            is_overloaded: Default::default(),
            shed: Default::default(),
        })
    }
}
