//! The completing half of a future.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::task::{self, Poll, Waker};

use super::chain::Chain;
use super::chain::stage::{Outcome, erased};
use super::handle::VCompletableFuture;
use crate::engine::{FailureOrder, SpawnOptions};
use crate::error::{BoxError, Cancelled, Error, is_unwinding};
use crate::lowlevel::{WaitKind, checkpoint, wait_for};

/// The right to complete a future, once, from any thread. Dropping it fails the future with
/// [`BrokenPromise`], so a future never stays pending by accident.
///
/// ```
/// use loomlet::VCompletableFuture;
///
/// let (promise, future) = VCompletableFuture::pending();
/// std::thread::spawn(move || promise.complete("done"));
/// assert_eq!(future.join()?, "done");
/// # Ok::<(), loomlet::Error>(())
/// ```
pub struct Promise<T> {
    chain: Option<Chain>,
    _value: PhantomData<fn(T) -> T>,
}

/// The failure of a future whose [`Promise`] was dropped. It comes inside [`Error::Failed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the promise was dropped before it was kept; call `complete` or `fail` on every path")]
#[non_exhaustive]
pub struct BrokenPromise;

impl<T: Send + 'static> VCompletableFuture<T> {
    /// A future with no work of its own, and the [`Promise`] that completes it.
    #[inline]
    #[track_caller]
    #[doc(alias("new", "newIncompleteFuture"))]
    pub fn pending() -> (Promise<T>, Self) {
        let [chain, claim] = Chain::new(Location::caller());
        (Promise { chain: Some(chain), _value: PhantomData }, Self::of(claim))
    }
}

impl<T: Send + 'static> Promise<T> {
    /// Gives the future its value, and runs the stages that wait for it on this thread. If the future
    /// has been cancelled, the value is dropped.
    #[inline]
    pub fn complete(self, value: T) {
        self.settle(Ok(value));
    }

    /// Fails the future with an error or a message.
    #[doc(alias = "completeExceptionally")]
    pub fn fail(self, error: impl Into<BoxError>) {
        self.settle(Err(Error::new(error)));
    }

    /// [Completes](Self::complete) or [fails](Self::fail) the future.
    #[inline]
    pub fn settle(mut self, outcome: Result<T, Error>) {
        if let Some(chain) = self.chain.take() {
            deliver(chain, erased(outcome));
        }
    }
}

impl<T> Promise<T> {
    /// Whether nobody waits any more: the future was cancelled, or dropped with no stage attached.
    pub fn is_abandoned(&self) -> bool {
        self.poll(None).is_ready()
    }

    /// Waits until the promise [is abandoned](Self::is_abandoned).
    ///
    /// # Cancellation
    ///
    /// Fails if the caller is cancelled first, which leaves the promise as it was.
    pub fn wait_abandoned(&mut self) -> Result<(), Cancelled> {
        checkpoint()?;
        wait_for(WaitKind::Future.wait(), |waker| self.poll(Some(waker)))
    }

    /// The form of [`wait_abandoned`](Self::wait_abandoned) for async code.
    pub fn poll_abandoned(&mut self, context: &mut task::Context<'_>) -> Poll<()> {
        self.poll(Some(context.waker()))
    }

    fn poll(&self, waker: Option<&Waker>) -> Poll<()> {
        let chain = self.chain.as_ref().expect("only consuming the promise takes the chain");
        chain.poll_abandoned(waker).map(|()| FailureOrder::saw_close())
    }
}

/// Stages do not run during unwinding, where they would poison every std lock that they touch.
#[inline]
fn deliver(chain: Chain, outcome: Outcome) {
    if is_unwinding() {
        let options = SpawnOptions::at(chain.site()).without_locals();
        options.detached(|_| chain.resume(outcome)).start();
    } else {
        chain.resume(outcome);
    }
}

#[cold]
fn break_promise(chain: Chain) {
    FailureOrder::note_close();
    // This ticks the clock on behalf of whoever reads the error.
    FailureOrder::next();
    FailureOrder::keep_during(|| deliver(chain, Err(Box::new(Error::new(BrokenPromise)))));
}

impl<T> Drop for Promise<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(chain) = self.chain.take()
            && chain.poll_abandoned(None).is_pending()
        {
            break_promise(chain);
        }
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("is_abandoned", &self.is_abandoned()).finish()
    }
}
