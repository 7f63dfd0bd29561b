//! Scopes whose subtasks' results go to a [`Policy`] rather than to their handles.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::policy::Policy;
use super::subtask::{Subtask, SubtaskState};
use super::supervisor::{self, OnError, Options, RawScope, Supervisor};
use crate::engine::FailureOrder;
use crate::error::{Cancelled, Error};
use crate::shield;
use crate::shim::SpinLock;
use crate::sync::Semaphore;

/// An open scope whose subtasks all return `Result<T, E>` to its policy: the entrants of a race
/// under [`ShutdownOnSuccess`](crate::ShutdownOnSuccess), or the subtasks of a custom [`Policy`].
#[repr(transparent)]
pub struct Race<'scope, 'env: 'scope, T: 'env, E: 'env = Error>(
    RawScope<'scope, 'env, E, RaceState<'env, T, E>>,
);

pub(super) struct RaceState<'env, T, E> {
    policy: Arc<dyn DynPolicy<T, E> + 'env>,
    has_entrants: AtomicBool,
}

/// A policy, with its type erased.
trait DynPolicy<T, E>: Send + Sync {
    /// Gives it a result, and says whether that decided the scope.
    fn on_complete(&self, result: Result<T, E>) -> bool;
}

struct LockedPolicy<P> {
    /// The policy may wait, so its callers take this lock, which parks.
    lock: Semaphore,
    /// The policy, and whether it has decided. It is taken out during a call, and lost if that panics.
    policy: SpinLock<Option<(P, bool)>>,
}

impl<P: Policy> DynPolicy<P::Value, P::Error> for LockedPolicy<P> {
    fn on_complete(&self, result: Result<P::Value, P::Error>) -> bool {
        let _permit = FailureOrder::keep_during(|| shield(|| self.lock.acquire()));
        let Some((mut policy, had_decided)) = self.policy.lock().take() else { return false };
        let has_decided = had_decided || policy.on_complete(result).is_break();
        *self.policy.lock() = Some((policy, has_decided));
        has_decided
    }
}

/// Runs a scope, and gives the policy back unless the scope failed before it had decided.
#[track_caller]
pub(super) fn run<'env, P: Policy + 'env>(
    policy: P,
    options: Options,
    body: impl for<'scope> FnOnce(
        &'scope Race<'scope, 'env, P::Value, P::Error>,
    ) -> Result<(), P::Error>,
) -> Result<P, P::Error> {
    let locked = Arc::new(LockedPolicy {
        lock: Semaphore::new(1),
        policy: SpinLock::new(Some((policy, false))),
    });
    let state = RaceState { policy: locked.clone(), has_entrants: AtomicBool::new(false) };
    let result = Supervisor::new(OnError::FailScope, &options, state)
        .run(options, |scope| body(Race::new(scope)));
    let locked = Arc::into_inner(locked).expect("the supervisor is gone");
    let (policy, has_decided) = locked.policy.into_inner().expect("its panic was resumed");
    if has_decided { Ok(policy) } else { result.map(|()| policy) }
}

impl<'scope, 'env, T, E> Race<'scope, 'env, T, E> {
    #[inline]
    #[expect(unsafe_code)]
    fn new<'a>(raw: &'a RawScope<'scope, 'env, E, RaceState<'env, T, E>>) -> &'a Self {
        // SAFETY: `Race` is a transparent wrapper around exactly this type.
        unsafe { &*std::ptr::from_ref(raw).cast() }
    }

    /// Starts `f` as a subtask, as [`Scope::fork`](crate::Scope::fork) does. Its result goes to the
    /// policy; the handle can cancel it, or wait until that has happened.
    ///
    /// # Cancellation
    ///
    /// As for [`Scope::fork`](crate::Scope::fork).
    #[track_caller]
    pub fn fork(
        &'scope self,
        f: impl FnOnce() -> Result<T, E> + Send + 'scope,
    ) -> Subtask<'scope, (), E>
    where
        E: Send,
    {
        let (scope, state) = (&self.0, &self.0.state.extra);
        state.has_entrants.store(true, Relaxed);
        supervisor::fork(scope, Location::caller(), move || {
            let result = match f() {
                Err(error) if supervisor::cancellation(scope).is_some() => return Err(error),
                result => result.inspect_err(|_| SubtaskState::Failed.record()),
            };
            if state.policy.on_complete(result) {
                supervisor::shutdown(scope);
            }
            Ok(())
        })
    }

    /// Waits until every subtask forked so far has ended.
    ///
    /// # Cancellation
    ///
    /// Fails as soon as the caller is cancelled.
    ///
    /// # Panics
    ///
    /// Unless the body's own thread calls it.
    #[track_caller]
    pub fn join(&self) -> Result<(), Cancelled> {
        supervisor::join(&self.0)
    }

    /// Cancels all subtasks, present and future, but not the body.
    pub fn shutdown(&self) {
        supervisor::shutdown(&self.0);
    }

    /// Whether the subtasks have been cancelled: the policy has decided, or for any other reason.
    pub fn is_cancelled(&self) -> bool {
        self.0.members_region().check().is_err()
    }

    pub(super) fn has_entrants(&self) -> bool {
        self.0.state.extra.has_entrants.load(Relaxed)
    }
}

impl<T, E> fmt::Debug for Race<'_, '_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Race").field("is_cancelled", &self.is_cancelled()).finish_non_exhaustive()
    }
}
