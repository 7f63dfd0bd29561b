//! The handle to one subtask.

use std::fmt;

use crate::engine::{Context, ScopedJoinHandle};
use crate::error::{CancelReason, Cancelled, Error};
use crate::lowlevel::checkpoint_shielded;
use crate::unhandled::Unread;

pub(super) type Outcome<T, E> = Result<T, Failure<E>>;

/// Why a subtask gave no value.
pub(super) struct Failure<E> {
    pub(super) cancelled: Cancelled,
    /// Its own error, if the scope has left that with it.
    pub(super) error: Option<Box<Unread<E>>>,
}

/// A scope in which subtasks queue for a place.
pub(super) trait Queue: Sync {
    /// Starts the subtask with this thread id now, if it is still queued.
    fn expedite(&self, id: u64);
}

/// The handle to a forked subtask. It cannot leave its scope, and dropping it changes nothing.
pub struct Subtask<'scope, T, E = Error> {
    /// An error if the wait for a place was cancelled, so that no thread was made.
    member: Result<ScopedJoinHandle<'scope, Outcome<T, E>>, Cancelled>,
    queue: Option<&'scope dyn Queue>,
}

/// How far a [`Subtask`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SubtaskState {
    /// It returned a value.
    #[doc(alias = "SUCCESS")]
    Succeeded,
    /// It has not ended; it may not have started either.
    Running,
    /// It returned an error of its own, or panicked.
    Failed,
    /// It returned an error after it was cancelled.
    Cancelled,
    /// It was cancelled before it started, and never ran.
    Skipped,
}

impl SubtaskState {
    /// Notes this as the calling subtask's end. With no note, it has succeeded.
    pub(super) fn record(self) {
        Context::with(|context| context.task().set_note(self as u8));
    }
}

impl<'scope, T, E> Subtask<'scope, T, E> {
    #[inline]
    pub(super) fn forked(
        member: ScopedJoinHandle<'scope, Outcome<T, E>>,
        queue: Option<&'scope dyn Queue>,
    ) -> Self {
        Self { member: Ok(member), queue }
    }

    pub(super) fn refused(cancelled: Cancelled) -> Self {
        Self { member: Err(cancelled), queue: None }
    }

    /// Waits for the subtask's value, from any thread.
    ///
    /// # Errors
    ///
    /// If it failed, panicked or was skipped. Pass the error on with `?`: the scope then returns
    /// the real cause in its place. Under [`AwaitAll`](crate::AwaitAll) use
    /// [`outcome`](Self::outcome), as this leaves the cause unread.
    ///
    /// # Cancellation
    ///
    /// Fails if the caller is cancelled first, and leaves the subtask to its scope. Joining one that
    /// has succeeded always succeeds.
    #[inline]
    #[doc(alias = "get")]
    pub fn join(self) -> Result<T, Cancelled> {
        self.finish().map_err(|failure| failure.cancelled)
    }

    /// Like [`join`](Self::join), but under [`AwaitAll`](crate::AwaitAll) it gives the subtask's own
    /// error. Under other policies that error belongs to the scope, and this gives `Cancelled`.
    ///
    /// # Cancellation
    ///
    /// As for [`join`](Self::join).
    #[doc(alias = "exception")]
    pub fn outcome(self) -> Result<T, E>
    where
        E: From<Cancelled>,
    {
        self.finish()
            .map_err(|failure| failure.error.map_or_else(|| failure.cancelled.into(), Unread::read))
    }

    /// Cancels this subtask alone. An error that it returns from now on fails nothing.
    pub fn cancel(&self) {
        if let Ok(member) = &self.member {
            member.handle.task().cancel();
        }
    }

    /// How far it has come.
    pub fn state(&self) -> SubtaskState {
        use SubtaskState::{Cancelled, Failed, Running, Skipped, Succeeded};
        let Ok(member) = &self.member else { return Skipped };
        let task = member.handle.task();
        match task.is_done() {
            false => Running,
            true if task.has_panicked() => Failed,
            true => [Succeeded, Running, Failed, Cancelled, Skipped][usize::from(task.note())],
        }
    }

    #[inline]
    fn finish(self) -> Outcome<T, E> {
        let bare = |cancelled| Failure { cancelled, error: None };
        let mut member = self.member.inspect_err(|_| checkpoint_shielded()).map_err(bare)?;
        if let Some(queue) = self.queue {
            queue.expedite(member.handle.task().id);
        }
        member.handle.wait().map_err(bare)?;
        member.handle.take().unwrap_or_else(|| Err(bare(CancelReason::SiblingFailed.into())))
    }
}

impl<T, E> fmt::Debug for Subtask<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subtask").field(&self.state()).finish()
    }
}
