//! Waiting for a thread's result.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use futures_core::FusedFuture;

use super::handle::{HELD, Thread};
use crate::engine::{Context, RawJoinHandle, SpawnOptions, Start, Unstarted};
use crate::error::{CancelReason, Cancelled, Error, Rejection, catch};
use crate::unhandled::Unread;

/// The claim to a thread's result. Join it from any thread, or `.await` it.
///
/// Dropping it detaches the thread; if that then panics, the panic goes to the
/// [failure hook](crate::set_failure_hook).
pub struct JoinHandle<T> {
    handle: RawJoinHandle<Result<T, Box<Unread<Error>>>>,
    is_spent: bool,
}

impl<T: Send + 'static> JoinHandle<T> {
    /// Makes a thread that runs `f`, even if it is cancelled before it starts.
    #[inline]
    pub(crate) fn prepare(
        plan: SpawnOptions,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> (Unstarted, Self) {
        let site = plan.site;
        let (thread, handle) = plan.joinable(move |start: Start| {
            // A thread that was held back and then dropped is no failure.
            let is_wanted = || Context::with(|context| context.task().note() != HELD);
            let error = match start.map_err(|cancelled| cancelled.reason()) {
                Err(CancelReason::NoStack) => Error::Cancelled(CancelReason::NoStack.into()),
                Err(_) if !is_wanted() => Error::Cancelled(CancelReason::Shutdown.into()),
                Err(CancelReason::Shutdown) => Error::Rejected(Rejection::ShutDown),
                _ => match catch(f) {
                    Ok(value) => return Ok(value),
                    Err(panic) => Error::from_panic(panic),
                },
            };
            // Nor is one that its runtime's shutdown overtook.
            let is_failure = !matches!(error, Error::Rejected(_));
            Err(Unread::new(error, site, is_failure.then_some(|error| error)))
        });
        (thread, Self { handle, is_spent: false })
    }
}

impl<T> JoinHandle<T> {
    /// Waits for the thread to end, and gives what it returned.
    ///
    /// # Errors
    ///
    /// [`Error::Panicked`], with the [payload](crate::Panic::into_payload), if it panicked;
    /// [`Error::Rejected`] if its runtime had shut down, and [`Error::Cancelled`] if it got no stack.
    ///
    /// # Cancellation
    ///
    /// If the caller is cancelled first, this fails and the thread runs on, detached. Use
    /// [`wait`](Self::wait) to keep the handle. Joining a thread that has ended always succeeds.
    #[inline]
    pub fn join(mut self) -> Result<T, Error> {
        self.wait()?;
        self.take()
    }

    /// Waits for the thread to end, and keeps the handle. Under a [`timeout`](crate::timeout) this
    /// is a timed join.
    ///
    /// # Cancellation
    ///
    /// Fails if the caller is cancelled before the thread has ended, which leaves the thread alone.
    #[inline]
    pub fn wait(&mut self) -> Result<(), Cancelled> {
        self.handle.wait()
    }

    /// Whether the thread has ended, so that joining will not wait.
    pub fn is_finished(&self) -> bool {
        self.handle.task().is_done()
    }

    /// Cancels the thread; see [`Thread::cancel`]. It can still be joined, and gives what it returns.
    #[doc(alias = "interrupt")]
    pub fn cancel(&self) {
        self.handle.task().cancel();
    }

    /// The thread.
    pub fn thread(&self) -> Thread {
        Thread::new(self.handle.task().clone())
    }

    pub(super) fn set_note(&self, note: u8) {
        self.handle.task().set_note(note);
    }

    #[inline]
    #[track_caller]
    fn take(&mut self) -> Result<T, Error> {
        assert!(!self.is_spent, "this JoinHandle has already given its result; await it only once");
        self.is_spent = true;
        match self.handle.take() {
            Some(result) => result.map_err(Unread::read),
            None => Err(Error::from_panic(Box::new("dropping the thread's closure panicked"))),
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        ready!(self.handle.poll_done(context.waker()));
        Poll::Ready(self.take())
    }
}

impl<T> FusedFuture for JoinHandle<T> {
    fn is_terminated(&self) -> bool {
        self.is_spent
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.thread()).finish()
    }
}
