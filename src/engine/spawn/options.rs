//! Making threads that borrow nothing.

use std::panic::Location;
use std::sync::Arc;

use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::observe::status::{Names, Site};
use crate::engine::spawn::handle::RuntimeHandle;
use crate::engine::task::context::Context;
use crate::engine::task::raw::{Cancellable, Extras, Origin, RawJoinHandle, Runnable, Start};
use crate::engine::task::spans;
use crate::error::{CancelReason, discard_panic};
use crate::shim::SpinLock;

/// How to make a thread.
#[derive(Clone, Debug)]
pub(crate) struct SpawnOptions {
    pub(crate) site: Site,
    pub(crate) name: Option<Arc<str>>,
    /// Whether dumps and reports treat the threads of this name as a group of their own.
    pub(crate) is_name_a_group: bool,
    /// That of its [executor](crate::engine::ExecutorTag), if it has one.
    pub(crate) sibling_key: Option<u64>,
    /// A size from [`checked_stack_size`](crate::engine::checked_stack_size).
    pub(crate) stack_size: Option<usize>,
    pub(crate) inherits_locals: bool,
    /// Whether it starts in its maker's `tracing` span.
    pub(crate) inherits_span: bool,
}

impl SpawnOptions {
    /// An ordinary thread, made at the caller's line.
    #[inline]
    #[track_caller]
    pub(crate) fn new() -> Self {
        Self::at(Location::caller())
    }

    #[inline]
    pub(crate) fn at(site: Site) -> Self {
        Self {
            site,
            name: None,
            is_name_a_group: false,
            sibling_key: None,
            stack_size: None,
            inherits_locals: true,
            inherits_span: false,
        }
    }

    /// For a server's request, which is named after its route and starts on its connection's carrier.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn for_request(site: Site, route: Option<Arc<str>>) -> Self {
        Self {
            name: route,
            is_name_a_group: true,
            sibling_key: Some(Origin::NO_SIBLINGS),
            inherits_span: true,
            ..Self::at(site).without_locals()
        }
    }

    /// For a thread whose maker is incidental, such as whoever completes a future.
    #[inline]
    pub(crate) fn without_locals(self) -> Self {
        Self { inherits_locals: false, ..self }
    }

    /// Makes a thread whose output can be claimed. The job should catch its own panics.
    #[inline]
    pub(crate) fn joinable<T: Send + 'static>(
        self,
        job: impl FnOnce(Start) -> T + Send + 'static,
    ) -> (Unstarted, RawJoinHandle<T>) {
        let (task, handle) = Runnable::joinable(self.origin(), job);
        (Unstarted(Some(task)), handle)
    }

    /// Makes a thread that nobody can join. The job should catch its own panics.
    #[inline]
    pub(crate) fn detached(self, job: impl FnOnce(Start) + Send + 'static) -> Unstarted {
        self.detached_with((), |(), start| job(start))
    }

    /// Like [`detached`](Self::detached). Once `state` is cancelled, the thread skips the queue.
    #[inline]
    pub(crate) fn detached_with<S: Cancellable + 'static>(
        self,
        state: S,
        job: impl FnOnce(S, Start) + Send + 'static,
    ) -> Unstarted {
        Unstarted(Some(Runnable::detached(self.origin(), state, job)))
    }

    #[inline(always)]
    fn origin(self) -> Origin {
        Context::with(
            #[inline(always)]
            |maker| {
                // The top bit keeps it apart from the ids of scopes and executors.
                let sibling_key = self.sibling_key.unwrap_or(maker.task().id | 1 << 63);
                let is_plain = self.name.is_none()
                    && self.stack_size.is_none()
                    && maker.locals.is_empty()
                    && !(self.inherits_span && spans::in_use());
                let (site, extras) =
                    (Some(self.site), (!is_plain).then(|| self.extras(maker, None)));
                Origin { site, sibling_key, scope: None, extras }
            },
        )
    }

    #[cold]
    pub(crate) fn extras(self, maker: &Context, scope: Option<Arc<str>>) -> Box<Extras> {
        let span = if self.inherits_span { spans::current() } else { None };
        let inherited = if self.inherits_locals { maker.locals.inheritable() } else { Vec::new() };
        let scope = if self.is_name_a_group { self.name.clone() } else { scope };
        let names = Names { thread: self.name, scope };
        Box::new(Extras {
            names,
            stack_size: self.stack_size,
            inheritance: SpinLock::new((span, inherited)),
        })
    }
}

/// A thread that is not queued yet. If it is dropped, its job is told that it may not start.
#[must_use]
pub(crate) struct Unstarted(pub(crate) Option<Runnable>);

impl Unstarted {
    /// Queues it on the caller's runtime.
    #[inline]
    #[track_caller]
    pub(crate) fn start(mut self) {
        let mut stranded = Stranded(self.0.take());
        // This may be a destructor's call, such as a promise's, where a second panic would abort.
        if std::thread::panicking() && !RuntimeHandle::has_current() {
            return;
        }
        RuntimeHandle::with_current(|runtime| Self(stranded.0.take()).submit(runtime));
    }

    #[inline]
    pub(crate) fn start_on(self, handle: &RuntimeHandle) {
        self.submit(&handle.0);
    }

    /// Queues it ahead of all other threads. This is for work that ends other work, such as a timeout.
    pub(crate) fn start_urgently_on(mut self, handle: &RuntimeHandle) {
        if let Some(task) = self.0.take() {
            handle.0.submit_to(&handle.0.urgent, task);
        }
    }

    #[inline]
    pub(crate) fn submit(mut self, runtime: &RuntimeState) {
        if let Some(task) = self.0.take() {
            runtime.submit(task);
        }
    }

    #[cold]
    fn refuse(task: Runnable) {
        task.region.cancel(CancelReason::Shutdown);
        Self(Some(task)).start();
    }
}

impl Drop for Unstarted {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            Self::refuse(task);
        }
    }
}

/// A thread that has no runtime to go to, because that cannot start. Its job tidies up in place.
struct Stranded(Option<Runnable>);

impl Drop for Stranded {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            let start = Err(CancelReason::Shutdown.into());
            task.run(start, |panic| panic.into_iter().for_each(discard_panic));
        }
    }
}
