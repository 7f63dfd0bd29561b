//! Cancelling code that runs on any thread, from any other.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use slab::Slab;

use crate::engine::Moment;
use crate::error::{CancelReason, Cancelled};
use crate::lowlevel::{Region, WaitKind, checkpoint_shielded, park};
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
#[derive(Clone, Debug, Default)]
#[doc(alias = "CancellationToken")]
pub struct CancelToken(Arc<SpinLock<State>>);

#[derive(Debug, Default)]
struct State {
    cancelled: Option<CancelReason>,
    /// The region of each call of `run` that is in progress.
    regions: Slab<Registered>,
}

#[derive(Debug)]
struct Registered(NonNull<Region>);

// SAFETY: it stands for a shared reference, and `Region` is `Sync`.
unsafe impl Send for Registered {}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels all that runs under the token, now and from now on.
    pub fn cancel(&self) {
        self.cancel_for(CancelReason::Requested);
    }

    pub(crate) fn cancel_for(&self, reason: CancelReason) {
        let mut state = self.0.lock();
        let reason = *state.cancelled.get_or_insert(reason);
        for (_, Registered(region)) in &state.regions {
            // SAFETY: `run` takes this lock to remove its region before that is dropped.
            unsafe { region.as_ref() }.cancel(reason);
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.lock().cancelled.is_some()
    }

    /// Runs `f` on this thread, in a region that the token cancels, and returns what it returns.
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Withdraw<'a>(&'a CancelToken, usize);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.0.lock().regions.remove(self.1);
            }
        }
        let registered = |region: &Region| {
            let mut state = self.0.lock();
            if let Some(reason) = state.cancelled {
                region.cancel(reason);
            }
            let _withdraw = Withdraw(self, state.regions.insert(Registered(region.into())));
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
