//! The future that users hold: reading, waiting and cancelling.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use futures_core::FusedFuture;

use super::chain::Chain;
use super::chain::stage::typed;
use super::state::FutureState;
use crate::engine::{FailureOrder, HoldCause, hold};
use crate::error::{CancelReason, Cancelled, Error};
use crate::lowlevel::{WaitKind, checkpoint_shielded, wait_for};

/// A value or a failure that is on its way, with stages to run when it comes.
///
/// The work starts at once, whether or not anyone waits. [Join](Self::join) the future from any
/// thread, or `.await` it. Combinators consume it and need no `Clone`; [`shared`](Self::shared)
/// gives one with many consumers. The second type parameter only tells those two kinds apart.
///
/// ```
/// use std::time::Duration;
/// use loomlet::VCompletableFuture;
///
/// let price = VCompletableFuture::supply_async(|| Ok("21".parse::<u32>()?))
///     .then_apply(|price| price * 2)
///     .or_timeout(Duration::from_secs(60))
///     .exceptionally(|_| 0);
/// assert_eq!(price.join()?, 42);
/// # Ok::<(), loomlet::Error>(())
/// ```
///
/// A stage runs on the thread that completes its input, or on the one that attaches it if the input
/// is there already. Either way it sees the scoped values of the place where it was attached, and
/// runs in the future's own region: only cancelling the future, or closing the runtime, cancels it.
/// Its panic fails the future, and nothing else.
///
/// Dropping a future detaches it. If it then fails, the failure goes to the
/// [failure hook](crate::set_failure_hook).
///
/// Three kinds of error are dropped without a report: cancellations, an error that the work returns
/// after its future was cancelled, and the errors that [`first_success`](Self::first_success) passes
/// over.
///
/// # Where stages run
///
/// A chain may be of any length. Put [`on_new_thread`](Self::on_new_thread) or [`on`](Self::on)
/// before a slow stage, above all in async code, where a stage that is attached to a finished future
/// runs on the executor's thread. If a tokio task on a carrier completes a future, the next stage
/// runs on a new virtual thread, so it may block.
///
/// A stage may complete another promise, whose stages then run inside it. Beyond eight such levels,
/// the inner stages are put off until the outer one returns or waits through loomlet. So do not block
/// on a std lock or channel for their result.
#[doc(alias("CompletableFuture", "CompletionStage"))]
pub struct VCompletableFuture<T, H = Sole> {
    pub(super) hold: H,
    is_spent: bool,
    /// Invariant, since the value is found by its exact type.
    _value: PhantomData<fn(T) -> T>,
}

impl FutureState {
    #[inline]
    pub(super) fn of<T>(outcome: &Result<T, impl Borrow<Error>>) -> Self {
        match outcome.as_ref().map_err(Borrow::borrow) {
            Ok(_) => Self::Succeeded,
            Err(error) if error.is_cancelled() => Self::Cancelled,
            Err(_) => Self::Failed,
        }
    }
}

/// How a future holds its work: alone, or [with others](super::SharedFuture). Use it as a bound in
/// code that takes either kind. Only loomlet implements it.
pub trait Hold: Unpin + Sized {
    /// A claim of this future's own.
    #[doc(hidden)]
    fn claim(&self) -> &Sole;

    #[doc(hidden)]
    fn into_claim(self) -> Sole;

    #[doc(hidden)]
    fn state(&self) -> FutureState {
        self.claim().chain().status()
    }
}

/// The only claim to a chain's outcome. Dropping it detaches the chain.
#[expect(unnameable_types, reason = "users write `VCompletableFuture<T>`, and it seals `Hold`")]
pub struct Sole(Option<Chain>);

impl Sole {
    #[inline]
    pub(super) fn new(chain: Chain) -> Self {
        Self(Some(chain))
    }

    #[inline]
    pub(super) fn chain(&self) -> &Chain {
        self.0.as_ref().expect("only consuming the claim takes the chain")
    }

    /// Moves the claim out, and leaves one that may only be dropped.
    pub(super) fn take(&mut self) -> Self {
        Self(self.0.take())
    }

    #[inline]
    fn into_chain(mut self) -> Chain {
        self.0.take().expect("only consuming the claim takes the chain")
    }
}

impl Hold for Sole {
    #[inline]
    fn claim(&self) -> &Sole {
        self
    }

    #[inline]
    fn into_claim(self) -> Sole {
        self
    }
}

impl Drop for Sole {
    #[inline]
    fn drop(&mut self) {
        if let Some(chain) = &self.0 {
            chain.detach();
        }
    }
}

impl<T> VCompletableFuture<T> {
    /// The handle of a chain whose last stage gives a `T`.
    #[inline]
    pub(super) fn of(chain: Chain) -> Self {
        Self::holding(Sole::new(chain))
    }
}

impl<T, H: Hold> VCompletableFuture<T, H> {
    #[inline]
    pub(super) fn holding(hold: H) -> Self {
        Self { hold, is_spent: false, _value: PhantomData }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn into_chain(self) -> Chain {
        self.assert_unspent();
        self.hold.into_claim().into_chain()
    }

    #[inline]
    #[track_caller]
    fn assert_unspent(&self) {
        assert!(!self.is_spent, "this future has already given its result; use `shared` to reread");
    }

    /// How far it has come. This never waits.
    #[doc(alias("isCancelled", "isCompletedExceptionally"))]
    pub fn state(&self) -> FutureState {
        self.hold.state()
    }

    /// Whether it has an outcome, so that joining will not wait.
    #[doc(alias = "isDone")]
    pub fn is_done(&self) -> bool {
        self.state() != FutureState::Pending
    }

    /// Fails the future now with [`Error::Cancelled`], and cancels the work upstream that nobody else
    /// needs. Returns false, and changes nothing, if it was done already.
    ///
    /// Work that has not started is skipped, except for [`when_complete`](Self::when_complete).
    /// Running work is not waited for, and its result is dropped. Stages that are attached afterwards
    /// see the cancellation as a failure of their input.
    ///
    /// ```
    /// use std::time::Duration;
    /// use loomlet::{VCompletableFuture, sleep};
    ///
    /// let endless = VCompletableFuture::supply_async(|| Ok(sleep(Duration::MAX)?));
    /// assert!(endless.cancel());
    /// assert!(endless.join().unwrap_err().is_cancelled());
    /// ```
    pub fn cancel(&self) -> bool {
        self.hold.claim().chain().cancel(CancelReason::Requested)
    }

    /// Waits for the outcome, and keeps the future. Under a [`timeout`](crate::timeout) this is a
    /// timed wait that leaves the work running.
    ///
    /// # Cancellation
    ///
    /// Fails if the caller is cancelled before the future is done, which leaves the future alone.
    #[inline]
    pub fn wait(&mut self) -> Result<(), Cancelled> {
        checkpoint_shielded();
        let chain = self.hold.claim().chain();
        wait_for(WaitKind::Future.wait(), |waker| chain.poll_done(waker))
    }
}

impl<T: 'static, H: Hold> VCompletableFuture<T, H> {
    /// Waits for the outcome.
    ///
    /// # Errors
    ///
    /// The first failure of the work or of a stage, as it was: it is never wrapped again on its way.
    ///
    /// # Cancellation
    ///
    /// If the caller is cancelled first, the future is [cancelled](Self::cancel) for the same reason.
    /// Use [`wait`](Self::wait) to let it run on. A future that is done always gives its outcome.
    #[inline]
    #[track_caller]
    #[doc(alias = "get")]
    pub fn join(mut self) -> Result<T, Error> {
        self.assert_unspent();
        let waited = self.wait();
        let chain = self.into_chain();
        if let Err(cancelled) = waited {
            chain.cancel(cancelled.reason());
        }
        read(&chain)
    }

    /// The outcome if there is one, and otherwise the future back. This never waits.
    ///
    /// ```
    /// let (promise, future) = loomlet::VCompletableFuture::pending();
    /// let future = future.try_join().unwrap_err();
    /// promise.complete(7);
    /// assert!(matches!(future.try_join(), Ok(Ok(7))));
    /// ```
    #[track_caller]
    #[doc(alias("getNow", "resultNow", "exceptionNow"))]
    pub fn try_join(self) -> Result<Result<T, Error>, Self> {
        // A shared future's own claim may lag behind its work, and making it clones the value.
        let claimed = || hold(HoldCause::Callback, || self.hold.claim().state());
        if self.is_done() && claimed() != FutureState::Pending {
            Ok(read(&self.into_chain()).inspect_err(|_| FailureOrder::forget()))
        } else {
            Err(self)
        }
    }
}

#[inline]
fn read<T: 'static>(chain: &Chain) -> Result<T, Error> {
    typed(chain.read().expect("the future is done and unspent"))
}

/// Dropping the future while it is awaited detaches it; see
/// [`cancel_on_drop`](VCompletableFuture::cancel_on_drop).
impl<T: 'static, H: Hold> Future for VCompletableFuture<T, H> {
    type Output = Result<T, Error>;

    #[inline]
    #[track_caller]
    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.assert_unspent();
        let chain = self.hold.claim().chain();
        let outcome = match chain.read() {
            Some(outcome) => typed(outcome),
            None => {
                ready!(chain.poll_done(context.waker()));
                read(chain)
            }
        };
        self.is_spent = true;
        Poll::Ready(outcome)
    }
}

impl<T: 'static, H: Hold> FusedFuture for VCompletableFuture<T, H> {
    fn is_terminated(&self) -> bool {
        self.is_spent
    }
}

impl<T, H: Hold> fmt::Debug for VCompletableFuture<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("VCompletableFuture").field(&self.state()).finish()
    }
}
