//! Work that stops when the async task that awaits it does.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll};

use futures_core::FusedFuture;

use super::handle::{Hold, VCompletableFuture};
use crate::thread::JoinHandle;

/// A future or a thread's handle that cancels its work when it is dropped, as async code expects of
/// the losing branch of a `select!` or a timeout. Dropping it does not wait for the work to stop.
///
/// ```
/// use std::time::Duration;
///
/// let (report, reports) = std::sync::mpsc::channel();
/// let thread = loomlet::spawn(move || report.send(loomlet::sleep(Duration::MAX)));
/// drop(thread.cancel_on_drop());
/// assert!(reports.recv().unwrap().is_err());
/// ```
#[must_use = "dropping it cancels the work"]
pub struct CancelOnDrop<F> {
    work: F,
    cancel: fn(&F),
}

impl<T> JoinHandle<T> {
    /// A future for the thread's result that [cancels](Self::cancel) the thread if it is dropped.
    #[doc(alias = "AbortOnDropHandle")]
    pub fn cancel_on_drop(self) -> CancelOnDrop<Self> {
        let cancel = |thread: &Self| {
            if !thread.is_finished() {
                thread.cancel();
            }
        };
        CancelOnDrop { work: self, cancel }
    }
}

impl<T, H: Hold> VCompletableFuture<T, H> {
    /// A future for the same outcome that [cancels](Self::cancel) this one if it is dropped.
    pub fn cancel_on_drop(self) -> CancelOnDrop<Self> {
        CancelOnDrop { work: self, cancel: |future| _ = !future.is_done() && future.cancel() }
    }
}

impl<F: Future + Unpin> Future for CancelOnDrop<F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<F::Output> {
        Pin::new(&mut self.work).poll(context)
    }
}

impl<F: FusedFuture + Unpin> FusedFuture for CancelOnDrop<F> {
    fn is_terminated(&self) -> bool {
        self.work.is_terminated()
    }
}

impl<F> Drop for CancelOnDrop<F> {
    fn drop(&mut self) {
        (self.cancel)(&self.work);
    }
}

impl<F: fmt::Debug> fmt::Debug for CancelOnDrop<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelOnDrop").field(&self.work).finish()
    }
}
