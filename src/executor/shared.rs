//! What an executor shares with its threads: admitting a task, starting it, and counting it out.

use std::sync::Arc;

use super::in_flight::InFlight;
use crate::cancel::CancelToken;
use crate::engine::{self, ExecutorTag, RuntimeHandle, Site, SpawnOptions, Start};
use crate::error::{BoxError, Cancelled, Error, Rejection};
use crate::future::{Job, StageExecutor, VCompletableFuture};
use crate::shim::Ordering::Relaxed;
use crate::shim::{AtomicBool, AtomicU64};
use crate::sync::{OwnedPermit, Semaphore};
use crate::thread;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) runtime: RuntimeHandle,
    pub(super) container: ExecutorTag,
    pub(super) threads: thread::Builder,
    /// Tasks beyond this limit wait.
    pub(super) limit: Option<Arc<Semaphore>>,
    /// Tasks beyond this cap are refused.
    pub(super) cap: usize,
    pub(super) in_flight: InFlight,
    /// Every task runs under it.
    pub(super) token: CancelToken,
    pub(super) is_stopped: AtomicBool,
    pub(super) is_overloaded: AtomicBool,
    /// How many tasks were refused for overload or at the cap.
    pub(super) shed: AtomicU64,
}

/// A task that has been counted in, until this is dropped.
struct Admission(Arc<Shared>);

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        self.0.in_flight.leave();
    }
}

impl Shared {
    #[inline]
    fn admit(self: &Arc<Self>, site: Site) -> Result<(Admission, SpawnOptions), Error> {
        let is_stopped = self.is_stopped.load(Relaxed) || self.runtime.0.is_closing();
        let is_own = self.container.holds_current();
        let admitted = self.in_flight.enter(|count| {
            if is_stopped || count.is_drained() || (count.is_closed && !is_own) {
                Err(Rejection::ShutDown)
            } else if self.is_overloaded.load(Relaxed) {
                Err(Rejection::Overloaded)
            } else if count.in_flight >= self.cap {
                Err(Rejection::AtCapacity)
            } else {
                Ok(())
            }
        });
        if let Err(rejection) = admitted {
            self.shed.fetch_add(u64::from(rejection != Rejection::ShutDown), Relaxed);
            return Err(Error::Rejected(rejection));
        }
        let admission = Admission(self.clone());
        Ok((
            admission,
            SpawnOptions {
                sibling_key: Some(self.container.sibling_key()),
                ..self.threads.plan(site)?
            },
        ))
    }

    #[inline]
    pub(super) fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        site: Site,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<VCompletableFuture<T>, Error> {
        let (admission, plan) = self.admit(site)?;
        // A task holds a permit already, so the ones that it submits wait on their own threads.
        let (permit, limit) = if self.limit.is_some() && self.container.holds_current() {
            (None, self.limit.clone())
        } else {
            (acquire(self.limit.as_ref())?, None)
        };
        // A clone of the token would have the submitter write to one more line that carriers use.
        let shared = self.clone();
        let (thread, future) = VCompletableFuture::prepare(plan, admission, move || {
            shared.token.run(|| {
                let _permits = (permit, acquire(limit.as_ref())?);
                engine::check()?;
                task().map_err(Error::new)
            })
        });
        thread.start_on(&self.runtime);
        Ok(future)
    }
}

#[inline]
fn acquire(limit: Option<&Arc<Semaphore>>) -> Result<Option<OwnedPermit>, Cancelled> {
    limit.map(|limit| limit.clone().acquire_owned()).transpose()
}

impl StageExecutor for Shared {
    fn launch(self: Arc<Self>, site: Site, job: Job) {
        let (admission, plan) = match self.admit(site) {
            Ok(admitted) => admitted,
            Err(refusal) => return job(Err(refusal)),
        };
        let thread = plan.without_locals().detached(move |start: Start| {
            let Shared { token, limit, .. } = &*admission.0;
            let queue = || engine::check().and_then(|()| acquire(limit.as_ref()));
            match start.and_then(|()| token.run(queue)) {
                Ok(_permit) => job(Ok(())),
                Err(cancelled) => job(Err(cancelled.into())),
            }
            drop(admission);
        });
        thread.start_on(&self.runtime);
    }

    fn token(&self) -> Option<CancelToken> {
        Some(self.token.clone())
    }
}
