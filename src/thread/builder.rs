//! Threads with a name or a stack size, and threads that start later.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::handle::{HELD, Thread};
use super::join::JoinHandle;
use crate::engine::{RuntimeHandle, Site, SpawnOptions, Unstarted, checked_stack_size};
use crate::error::{Error, Rejection};

/// Settings for virtual threads. It can start any number, and clones share one name counter, so it
/// serves as a thread factory.
///
/// ```
/// use loomlet::thread::Builder;
///
/// let workers = Builder::new().name_counted("worker-", 5).stack_size(256 << 10);
/// let (first, second) = (workers.spawn(|| ())?, workers.spawn(|| ())?);
/// assert_eq!(first.thread().name(), Some("worker-5"));
/// assert_eq!(second.thread().name(), Some("worker-6"));
/// # Ok::<(), loomlet::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias("ofVirtual", "ThreadFactory", "factory"))]
pub struct Builder {
    name: Option<Arc<str>>,
    counter: Option<Arc<AtomicU64>>,
    stack_size: Option<usize>,
    skips_inheritance: bool,
}

impl Builder {
    /// Unnamed threads with the runtime's stack size.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each thread this name, for dumps and messages.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into().into()), counter: None, ..self }
    }

    /// Names each thread `prefix` and a number, counting up from `start`.
    pub fn name_counted(self, prefix: impl Into<String>, start: u64) -> Self {
        Self { counter: Some(Arc::new(AtomicU64::new(start))), ..self.name(prefix) }
    }

    /// Reserves at least this many bytes, from 32 KiB to 1 GiB, for each thread's stack. Only the
    /// pages that it touches take memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Whether each thread starts with copies of its maker's inheritable per-thread variables. It
    /// does by default.
    #[doc(alias = "inheritInheritableThreadLocals")]
    pub fn inherit_locals(self, inherit: bool) -> Self {
        Self { skips_inheritance: !inherit, ..self }
    }

    /// Starts `f` on a new virtual thread, as [`spawn`](super::spawn) does.
    ///
    /// # Errors
    ///
    /// If the stack size is out of range, or the runtime is shutting down.
    #[track_caller]
    #[doc(alias("start", "newThread"))]
    pub fn spawn<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>, Error> {
        let plan = self.plan(std::panic::Location::caller())?;
        if RuntimeHandle::is_current_closing() {
            return Err(Error::Rejected(Rejection::ShutDown));
        }
        let (thread, handle) = JoinHandle::prepare(plan, f);
        thread.start();
        Ok(handle)
    }

    /// Makes a thread that runs nothing until it is [started](UnstartedThread::start).
    ///
    /// # Errors
    ///
    /// If the stack size is out of range.
    #[track_caller]
    pub fn unstarted<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Result<UnstartedThread<T>, Error> {
        let (thread, handle) = JoinHandle::prepare(self.plan(std::panic::Location::caller())?, f);
        handle.set_note(HELD);
        Ok(UnstartedThread { thread, handle })
    }

    /// The plan for the next thread.
    pub(crate) fn plan(&self, site: Site) -> Result<SpawnOptions, Error> {
        let stack_size = self.stack_size.map(checked_stack_size).transpose().map_err(Error::new)?;
        let name = match (&self.name, &self.counter) {
            (Some(prefix), Some(counter)) => {
                Some(format!("{prefix}{}", counter.fetch_add(1, Relaxed)).into())
            }
            (name, _) => name.clone(),
        };
        Ok(SpawnOptions {
            name,
            stack_size,
            inherits_locals: !self.skips_inheritance,
            ..SpawnOptions::at(site)
        })
    }
}

/// A thread that has not been started. If it is dropped, its closure never runs.
#[must_use = "the thread runs nothing until it is started"]
pub struct UnstartedThread<T> {
    thread: Unstarted,
    handle: JoinHandle<T>,
}

impl<T> UnstartedThread<T> {
    /// The thread, which already has its id and name, and can be cancelled or unparked.
    pub fn thread(&self) -> Thread {
        self.handle.thread()
    }

    /// Starts it, on the caller's runtime.
    #[track_caller]
    pub fn start(self) -> JoinHandle<T> {
        self.handle.set_note(0);
        self.thread.start();
        self.handle
    }
}

impl<T> fmt::Debug for UnstartedThread<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UnstartedThread").field(&self.thread()).finish()
    }
}
