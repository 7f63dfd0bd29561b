//! What an executor shares with its threads: admitting a task, starting it, and counting its end.

use std::borrow::Cow;
use std::sync::Arc;

use super::in_flight::InFlight;
use crate::cancel::CancelToken;
use crate::engine::{self, Cancellable, ExecutorTag, RuntimeHandle, Site, SpawnOptions, Start};
use crate::error::{BoxError, Cancelled, Error, Rejection};
use crate::future::{Job, StageExecutor, VCompletableFuture};
use crate::shim::Ordering::Relaxed;
use crate::shim::{AtomicBool, AtomicU64};
use crate::sync::{OwnedPermit, Semaphore};
use crate::thread;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) runtime: RuntimeHandle,
    /// Whether `runtime` is only the simulation that happened to build it, which it may outlive.
    pub(super) follows_caller: bool,
    /// Where it was built.
    pub(super) site: Site,
    /// Whether a destructor built it during a panic, which then must not cancel its tasks.
    pub(super) is_for_clean_up: bool,
    pub(super) tag: ExecutorTag,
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

/// What submitting does while as many tasks run as the limit allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AtLimit {
    Wait,
    Refuse,
}

/// Counts a task as in flight until this is dropped.
struct Admission(Arc<Shared>);

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        self.0.in_flight.leave();
    }
}

impl Cancellable for Admission {
    fn is_cancelled(&self) -> bool {
        self.0.is_stopped.load(Relaxed)
    }
}

impl Shared {
    /// The runtime for the caller's tasks.
    #[inline]
    fn runtime(&self) -> Cow<'_, RuntimeHandle> {
        if self.follows_caller && (engine::is_simulated() || self.runtime.0.is_closing()) {
            Cow::Owned(RuntimeHandle::current())
        } else {
            Cow::Borrowed(&self.runtime)
        }
    }

    #[inline]
    fn admit(self: &Arc<Self>, site: Site) -> Result<(Admission, SpawnOptions), Error> {
        let is_stopped = self.is_stopped.load(Relaxed) || self.runtime().0.is_closing();
        let is_own = self.tag.holds_current();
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
            SpawnOptions { sibling_key: Some(self.tag.sibling_key()), ..self.threads.plan(site)? },
        ))
    }

    #[inline]
    pub(super) fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        site: Site,
        at_limit: AtLimit,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<VCompletableFuture<T>, Error> {
        self.submit_named(site, None, at_limit, task)
    }

    /// Like `submit`, and names the thread after a route, in place of the executor's settings.
    #[inline]
    pub(super) fn submit_named<T: Send + 'static>(
        self: &Arc<Self>,
        site: Site,
        name: Option<Arc<str>>,
        at_limit: AtLimit,
        task: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<VCompletableFuture<T>, Error> {
        let (admission, mut options) = self.admit(site)?;
        options.is_name_a_group = name.is_some();
        options.name = name.or(options.name);
        let (permit, limit) = match &self.limit {
            None => (None, None),
            Some(limit) if at_limit == AtLimit::Refuse => {
                (Some(limit.clone().try_acquire_owned().ok_or_else(|| self.refuse())?), None)
            }
            // A task holds a permit already, so the ones that it submits wait on their own threads.
            Some(limit) if self.tag.holds_current() => (None, Some(limit.clone())),
            limit => (acquire(limit.as_ref())?, None),
        };
        // A clone of the token would have the submitter write to one more cache line that carriers use.
        let shared = self.clone();
        let (thread, future) = VCompletableFuture::prepare(options, admission, move || {
            shared.token.run(|| {
                let _permits = (permit, acquire(limit.as_ref())?);
                engine::check()?;
                task().map_err(Error::new)
            })
        });
        thread.start_on(&self.runtime());
        Ok(future)
    }

    #[cold]
    fn refuse(&self) -> Error {
        self.shed.fetch_add(1, Relaxed);
        Error::Rejected(Rejection::AtCapacity)
    }

    /// Names the executor and its running tasks, for the report of a drop that waits long.
    pub(super) fn describe_tasks(&self) -> String {
        let id = self.tag.sibling_key();
        let mut dump = engine::dump_one(&self.runtime().0);
        dump.threads.retain(|thread| thread.scope == Some(id));
        format!(
            "the executor {:?}, which was built at {}; tasks that have not ended: {}. Call \
             `shutdown_now` first to cancel them, or `close` to wait without this report.\n{dump}",
            ExecutorTag::name_of(id).unwrap_or_default(),
            self.site,
            self.in_flight.count().in_flight,
        )
    }
}

#[inline]
fn acquire(limit: Option<&Arc<Semaphore>>) -> Result<Option<OwnedPermit>, Cancelled> {
    limit.map(|limit| limit.clone().acquire_owned()).transpose()
}

impl StageExecutor for Shared {
    fn launch(self: Arc<Self>, site: Site, job: Job) {
        let (admission, options) = match self.admit(site) {
            Ok(admitted) => admitted,
            Err(refusal) => return job(Err(refusal)),
        };
        let thread = options.without_locals().detached(move |start: Start| {
            let Shared { token, limit, .. } = &*admission.0;
            let queue = || engine::check().and_then(|()| acquire(limit.as_ref()));
            match start.and_then(|()| token.run(queue)) {
                Ok(_permit) => job(Ok(())),
                Err(cancelled) => job(Err(cancelled.into())),
            }
            drop(admission);
        });
        thread.start_on(&self.runtime());
    }

    fn token(&self) -> Option<CancelToken> {
        Some(self.token.clone())
    }
}
