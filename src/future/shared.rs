//! Futures with many consumers.
//!
//! A hub takes the outcome. Each consumer that attaches a stage, waits or cancels gets a chain of its
//! own, which the hub feeds with a clone.

use std::mem::take;
use std::sync::{Arc, OnceLock};

use super::chain::Chain;
use super::chain::endpoints::{Consumer, Sink, Upstream};
use super::chain::stage::{Outcome, erased, typed};
use super::handle::{Hold, Sole, VCompletableFuture};
use super::state::FutureState;
use super::trampoline;
use crate::engine::Site;
use crate::error::{CancelReason, Error, catch};
use crate::lowlevel::{Ticket, WaitQueue};
use crate::shim::{SpinLock, SpinLockGuard};
use crate::unhandled::report;

/// A [`VCompletableFuture`] that is `Clone`, from [`shared`](VCompletableFuture::shared). It has the
/// same methods, and `into()` makes an ordinary one of it.
pub type SharedFuture<T> = VCompletableFuture<T, Share<T>>;

/// One consumer's hold on a hub.
#[expect(unnameable_types, reason = "users write `SharedFuture<T>`")]
pub struct Share<T> {
    hub: Arc<Hub<T>>,
    claim: OnceLock<Sole>,
}

struct Hub<T> {
    outcome: OnceLock<Result<T, Error>>,
    state: SpinLock<State>,
    site: Site,
}

#[derive(Default)]
struct State {
    work: Option<Chain>,
    /// Consumers that have no chain yet.
    idle: usize,
    line: WaitQueue<Chain>,
    /// Set once a consumer has left by a cancel.
    cancelled: Option<CancelReason>,
    was_read: bool,
}

impl<T: Clone + Send + Sync + 'static> VCompletableFuture<T> {
    /// A future that can be cloned. Each clone is one consumer, and gets a clone of the outcome.
    /// Their stages start in the order in which they were attached.
    ///
    /// Cancelling or timing out a consumer ends only that one. The work is cancelled when no consumer
    /// is left, unless all were merely dropped, which detaches it.
    ///
    /// ```
    /// let config = loomlet::VCompletableFuture::supply_async(|| Ok(20)).shared();
    /// let (more, double) = (config.clone().then_apply(|n| n + 1), config.then_apply(|n| n * 2));
    /// assert_eq!((more.join()?, double.join()?), (21, 40));
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[track_caller]
    pub fn shared(self) -> SharedFuture<T> {
        let (executor, work) = (self.take_executor(), self.into_chain());
        let state = SpinLock::new(State { work: Some(work.clone()), idle: 1, ..State::default() });
        let hub = Arc::new(Hub { outcome: OnceLock::new(), state, site: work.site() });
        work.deliver_to(Consumer::Sink(hub.clone(), 0));
        SharedFuture::holding(Share { hub, claim: OnceLock::new() }).at(executor)
    }
}

impl<T: Clone + Send + Sync + 'static> Clone for SharedFuture<T> {
    fn clone(&self) -> Self {
        let hub = self.hold.hub.clone();
        hub.state.lock().idle += 1;
        Self::holding(Share { hub, claim: OnceLock::new() })
    }
}

impl<T: Clone + Send + Sync + 'static> From<SharedFuture<T>> for VCompletableFuture<T> {
    #[track_caller]
    fn from(shared: SharedFuture<T>) -> Self {
        Self::of(shared.into_chain())
    }
}

impl<T: Clone + Send + Sync + 'static> Hold for Share<T> {
    fn claim(&self) -> &Sole {
        let mut new = None;
        let claim = self.claim.get_or_init(|| {
            let [chain, claim] = Chain::new(self.hub.site);
            new = Some(chain);
            Sole::new(claim)
        });
        if let Some(chain) = new {
            self.hub.clone().enlist(chain);
        }
        claim
    }

    fn into_claim(mut self) -> Sole {
        self.claim();
        self.claim.get_mut().expect("it was just made").take()
    }

    fn state(&self) -> FutureState {
        match self.claim.get() {
            Some(claim) => claim.state(),
            None => self.hub.outcome.get().map_or(FutureState::Pending, FutureState::of),
        }
    }
}

impl<T> Drop for Share<T> {
    fn drop(&mut self) {
        if self.claim.get().is_none() {
            let mut state = self.hub.state.lock();
            state.idle -= 1;
            review(state);
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Hub<T> {
    /// Turns an idle consumer into one that waits on `chain`.
    fn enlist(self: Arc<Self>, chain: Chain) {
        let mut state = self.state.lock();
        state.idle -= 1;
        if self.outcome.get().is_some() {
            state.was_read = true;
            drop(state);
            return chain.resume(self.copy());
        }
        let ticket = state.line.push(chain.clone());
        drop(state);
        chain.set_upstream(Arc::new(Subscription { hub: self, ticket }));
    }

    fn copy(&self) -> Outcome {
        let outcome = self.outcome.get().expect("the work is done");
        erased(catch(|| outcome.clone()).map_err(Error::from_panic).flatten())
    }
}

impl<T: Clone + Send + Sync + 'static> Sink for Hub<T> {
    fn accept(self: Arc<Self>, _: usize, outcome: Outcome, _: Site) {
        self.outcome.get_or_init(|| typed(outcome));
        let mut state = self.state.lock();
        let (_work, mut line) = (state.work.take(), take(&mut state.line));
        state.was_read |= !line.is_empty();
        drop(state);
        // Queued, so that a stage which waits does not hold back the consumers behind it.
        trampoline::run(move || {
            while let Some((_, chain)) = line.pop() {
                let hub = self.clone();
                trampoline::defer(Box::new(move || chain.resume(hub.copy())));
            }
        });
    }
}

impl<T> Drop for Hub<T> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.outcome.get()
            && !self.state.get_mut().was_read
        {
            report(error, self.site);
        }
    }
}

/// Lets the work go if no consumer is left.
fn review(mut state: SpinLockGuard<'_, State>) {
    let is_needed = state.idle > 0 || !state.line.is_empty();
    let (work, cancelled) = (state.work.take_if(|_| !is_needed), state.cancelled);
    drop(state);
    match (work, cancelled) {
        (Some(work), Some(reason)) => _ = work.cancel(reason),
        (Some(work), None) => work.detach(),
        (None, _) => {}
    }
}

/// A consumer's entry in a hub's queue.
struct Subscription<T> {
    hub: Arc<Hub<T>>,
    ticket: Ticket,
}

impl<T> Subscription<T> {
    fn leave(&self, cancelled: Option<CancelReason>) {
        let mut state = self.hub.state.lock();
        let _chain = state.line.remove(self.ticket);
        state.cancelled = cancelled.or(state.cancelled);
        review(state);
    }
}

impl<T: Send + Sync> Upstream for Subscription<T> {
    fn cancel(&self, reason: CancelReason) {
        self.leave(Some(reason));
    }

    fn abandon(&self) {
        self.leave(None);
    }
}
