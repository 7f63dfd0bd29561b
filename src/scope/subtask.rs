//! The handle to one subtask.

use std::fmt;

use crate::engine::{CachedBox, Context, FailureOrder, ScopedJoinHandle};
use crate::error::{CancelReason, Cancelled, Error};
use crate::lowlevel::checkpoint_shielded;
use crate::unhandled::Unread;

/// The failure is boxed, so that a small outcome passes in registers.
pub(super) type Outcome<T, E> = Result<T, CachedBox<Failure<E>>>;

/// Why a subtask gave no value.
pub(super) struct Failure<E> {
    pub(super) cancelled: Cancelled,
    pub(super) error: OwnError<E>,
}

impl<E> Failure<E> {
    #[cold]
    pub(super) fn without_error(cancelled: Cancelled) -> CachedBox<Self> {
        CachedBox::new(Self { cancelled, error: OwnError::None })
    }
}

/// What is left of the error that a subtask returned.
pub(super) enum OwnError<E> {
    /// It returned none, or its error became the scope's result.
    None,
    /// It came after a cancel or another error, so nobody has to read it.
    Later(E),
    /// It is reported unless somebody reads it.
    Kept(Box<Unread<E>>),
}

/// A scope in which subtasks queue at the limit.
pub(super) trait Queue: Sync {
    /// Starts the subtask with this thread id now, if it is still queued.
    fn start_now(&self, id: u64);
}

/// The handle to a forked subtask. It cannot leave its scope, and dropping it changes nothing.
pub struct Subtask<'scope, T, E = Error> {
    /// An error if the wait at the limit was cancelled, so that no thread was made.
    thread: Result<ScopedJoinHandle<'scope, Outcome<T, E>>, Cancelled>,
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
    /// Records that the calling subtask ends in this state. One that records nothing has succeeded.
    pub(super) fn record(self) {
        Context::with(|context| context.task().set_note(self as u8));
    }
}

impl<'scope, T, E> Subtask<'scope, T, E> {
    #[inline]
    pub(super) fn forked(
        thread: ScopedJoinHandle<'scope, Outcome<T, E>>,
        queue: Option<&'scope dyn Queue>,
    ) -> Self {
        Self { thread: Ok(thread), queue }
    }

    pub(super) fn skipped(cancelled: Cancelled) -> Self {
        Self { thread: Err(cancelled), queue: None }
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
        self.finish().map_err(|failure| failure.into_inner().cancelled)
    }

    /// Like [`join`](Self::join), but it gives the subtask's own error, also one that came after a
    /// cancel. The exception is the error that fails the scope: that is the scope's result, and this
    /// gives `Cancelled` for it.
    ///
    /// # Cancellation
    ///
    /// As for [`join`](Self::join). To wait for an outcome in a scope that has failed, put the call
    /// in a [`shield`](crate::shield).
    #[doc(alias = "exception")]
    pub fn outcome(self) -> Result<T, E>
    where
        E: From<Cancelled>,
    {
        self.finish().map_err(CachedBox::into_inner).map_err(|failure| match failure.error {
            OwnError::None => failure.cancelled.into(),
            OwnError::Later(error) => error,
            OwnError::Kept(error) => error.read(),
        })
    }

    /// Cancels this subtask alone. An error that it returns from now on fails nothing, unless it had
    /// already dropped a channel end or a promise on its way out.
    pub fn cancel(&self) {
        if let Ok(thread) = &self.thread {
            thread.handle.task().cancel();
        }
    }

    /// How far it has come.
    pub fn state(&self) -> SubtaskState {
        use SubtaskState::{Cancelled, Failed, Running, Skipped, Succeeded};
        let Ok(thread) = &self.thread else { return Skipped };
        let task = thread.handle.task();
        let state = match task.is_done() {
            false => Running,
            true if task.has_panicked() => Failed,
            true => [Succeeded, Running, Failed, Cancelled, Skipped][usize::from(task.note())],
        };
        if !matches!(state, Succeeded | Running) {
            FailureOrder::forget();
        }
        state
    }

    #[inline]
    fn finish(self) -> Outcome<T, E> {
        let without_error = Failure::without_error;
        let mut thread =
            self.thread.inspect_err(|_| checkpoint_shielded()).map_err(without_error)?;
        if let Some(queue) = self.queue {
            queue.start_now(thread.handle.task().id);
        }
        thread.handle.wait().map_err(without_error)?;
        thread
            .handle
            .take()
            .unwrap_or_else(|| Err(without_error(CancelReason::SiblingFailed.into())))
    }
}

impl<T, E> fmt::Debug for Subtask<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subtask").field(&self.state()).finish()
    }
}
