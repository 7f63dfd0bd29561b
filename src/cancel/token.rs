//! Cancelling code that runs on any thread, from any other.
#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::engine::{Canceller, FailureOrder, Moment, Pinned};
use crate::error::{CancelReason, Cancelled};
use crate::lowlevel::{Region, Ticket, WaitKind, WaitQueue, checkpoint_shielded, park};
use crate::shim::SpinLock;

/// Cancels all the code that runs under it, on any thread. Clones share one state.
///
/// Code under a token is still within reach of the scopes and deadlines around it.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{CancelToken, sleep, spawn};
///
/// let stop = CancelToken::new();
/// let worker = spawn({
///     let stop = stop.clone();
///     move || stop.run(|| sleep(Duration::MAX))
/// });
/// stop.cancel();
/// assert!(worker.join().unwrap().is_err());
/// ```
#[derive(Clone, Default)]
#[doc(alias = "CancellationToken")]
pub struct CancelToken(Arc<SpinLock<State>>);

#[derive(Default)]
struct State {
    cancelled: Option<CancelReason>,
    /// The region of each call of `run` that is in progress, and has yet to be cancelled.
    regions: WaitQueue<Registered>,
}

struct Registered(NonNull<Region>);

// SAFETY: it stands for a shared reference, and `Region` is `Sync`.
unsafe impl Send for Registered {}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels all that runs under the token, now and from now on. It never waits or switches
    /// threads, and calling it again costs next to nothing.
    pub fn cancel(&self) {
        self.cancel_for(CancelReason::Requested);
    }

    pub(crate) fn cancel_for(&self, reason: CancelReason) {
        self.0.lock().cancelled.get_or_insert(reason);
        self.finish_cancelling();
    }

    /// Says whether the token is cancelled, and if so cancels the regions that are still registered.
    ///
    /// Everyone who finds it cancelled helps, so none returns while its own region is still live.
    /// The lock is taken once for each region.
    fn finish_cancelling(&self) -> bool {
        let Some(reason) = self.0.lock().cancelled else { return false };
        let mut canceller = Canceller::new(reason);
        loop {
            let mut state = self.0.lock();
            let Some((_, Registered(region))) = state.regions.pop() else { return true };
            // SAFETY: `run` takes this lock, and then unlinks its region, before that is dropped.
            let pinned = unsafe { Pinned::mark(region, reason) };
            drop(state);
            pinned.into_iter().for_each(|region| canceller.cancel(region));
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        let is_cancelled = self.finish_cancelling();
        if is_cancelled {
            FailureOrder::forget();
        }
        is_cancelled
    }

    /// Runs `f` on this thread, in a region that the token cancels, and returns what it returns.
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Withdraw<'a>(&'a CancelToken, Ticket);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.0.lock().regions.remove(self.1);
            }
        }
        let registered = |region: &Region| {
            let mut state = self.0.lock();
            if let Some(reason) = state.cancelled {
                drop(state);
                region.cancel(reason);
                return f();
            }
            let _withdraw = Withdraw(self, state.regions.push(Registered(region.into())));
            drop(state);
            f()
        };
        Region::nested(Moment::NEVER, || Region::with_current(registered))
    }

    /// Waits until the token is cancelled.
    ///
    /// # Cancellation
    ///
    /// Fails if the caller's own region is cancelled first.
    pub fn wait(&self) -> Result<(), Cancelled> {
        checkpoint_shielded();
        let cancelled = self.run(|| {
            loop {
                if let Err(cancelled) = park(WaitKind::Condition.wait()) {
                    break cancelled;
                }
            }
        });
        if self.is_cancelled() { Ok(()) } else { Err(cancelled) }
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cancelled = self.0.lock().cancelled;
        f.debug_struct("CancelToken").field("cancelled", &cancelled).finish()
    }
}
