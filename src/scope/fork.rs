//! What a scope's body forks on.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::subtask::Subtask;
use super::supervisor::{self, RawScope};
use crate::engine::ScopedJoinHandle;
use crate::error::{Cancelled, Error};

/// An open scope, whose subtasks fail with `E`. Its body and its subtasks may both fork on it.
///
/// `'scope` is the life of the scope, and `'env` that of all it may borrow, as in
/// [`std::thread::Scope`].
#[repr(transparent)]
pub struct Scope<'scope, 'env: 'scope, E: 'env = Error>(RawScope<'scope, 'env, E>);

impl<'scope, 'env, E> Scope<'scope, 'env, E> {
    #[inline]
    #[expect(unsafe_code)]
    pub(super) fn new<'a>(raw: &'a RawScope<'scope, 'env, E>) -> &'a Self {
        // SAFETY: `Scope` is a transparent wrapper around exactly this type.
        unsafe { &*std::ptr::from_ref(raw).cast() }
    }

    /// Starts `f` on a new virtual thread, as a subtask.
    ///
    /// It sees the scoped values of this call, and runs in the scope's region: a `timeout` or
    /// `shield` around `fork` does not cover it. The handle may be dropped; the scope still waits.
    ///
    /// # Cancellation
    ///
    /// A subtask that has not started when the scope is cancelled never runs. At the scope's
    /// [limit](crate::StructuredTaskScope::max_concurrency) the body's call waits; if that wait is
    /// cancelled, the subtask is skipped in the same way.
    #[inline]
    #[track_caller]
    pub fn fork<T: Send + 'scope>(
        &'scope self,
        f: impl FnOnce() -> Result<T, E> + Send + 'scope,
    ) -> Subtask<'scope, T, E>
    where
        E: Send,
    {
        self.fork_at(Location::caller(), f)
    }

    /// Like [`fork`](Self::fork), but reports and dumps give `site` as the line that forked.
    #[inline]
    pub(crate) fn fork_at<T: Send + 'scope>(
        &'scope self,
        site: &'static Location<'static>,
        f: impl FnOnce() -> Result<T, E> + Send + 'scope,
    ) -> Subtask<'scope, T, E>
    where
        E: Send,
    {
        supervisor::fork(&self.0, site, f)
    }

    /// Forks `f` outside the scope's limit.
    ///
    /// However the subtask ends, even if it is skipped or panics, `then` gets what joining it would
    /// give. By then the scope has recorded its error. Both closures get `shared`.
    #[inline]
    pub(crate) fn fork_then<S: Send + 'scope, T>(
        &'scope self,
        site: &'static Location<'static>,
        shared: S,
        f: impl FnOnce(&S) -> Result<T, E> + Send + 'scope,
        then: impl FnOnce(&S, Result<T, Cancelled>) + Send + 'scope,
    ) -> ScopedJoinHandle<'scope, ()>
    where
        E: Send,
    {
        supervisor::fork_then(&self.0, site, shared, f, then)
    }

    /// Notes that work was left undone. If a deadline or an outer cancel has reached the scope, it
    /// then fails as it does for a skipped subtask.
    pub(crate) fn note_unfinished_work(&self) {
        supervisor::note_if_cancelled(&self.0);
    }

    /// Waits until every subtask forked so far has ended. The body may fork again afterwards.
    ///
    /// # Cancellation
    ///
    /// Fails as soon as the caller is cancelled, which a subtask's failure does; leaving the scope
    /// then waits for the rest.
    ///
    /// # Panics
    ///
    /// Unless the body's own thread calls it.
    #[track_caller]
    pub fn join(&self) -> Result<(), Cancelled> {
        supervisor::join(&self.0)
    }

    /// Cancels all subtasks, present and future, but not the body. Their errors from now on fail
    /// nothing, with the same exception as for [`Subtask::cancel`].
    pub fn shutdown(&self) {
        supervisor::shutdown(&self.0);
    }

    /// Gives the subtasks `grace` to end by themselves, then [shuts down](Self::shutdown). Returns
    /// whether they all ended in time.
    ///
    /// # Cancellation
    ///
    /// Ends the grace period early.
    ///
    /// # Panics
    ///
    /// Unless the body's own thread calls it.
    #[track_caller]
    pub fn shutdown_gracefully(&self, grace: Duration) -> bool {
        supervisor::shutdown_gracefully(&self.0, grace)
    }

    /// Whether the subtasks have been cancelled, for any reason.
    #[doc(alias("isCancelled", "isShutdown"))]
    pub fn is_cancelled(&self) -> bool {
        self.0.members_region().check().is_err()
    }
}

impl<E> fmt::Debug for Scope<'_, '_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("is_cancelled", &self.is_cancelled()).finish_non_exhaustive()
    }
}
