//! Running one request on a virtual thread, for async code to await.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Response, StatusCode};

use crate::engine::{RuntimeHandle, Site, SpawnOptions};
use crate::future::CancelOnDrop;
use crate::{
    Cancelled, Error, JoinHandle, OverloadRejectingExecutor, VCompletableFuture,
    VirtualThreadPerTaskExecutor, check_cancelled,
};

pub(crate) type Executor = Arc<dyn AsRef<VirtualThreadPerTaskExecutor> + Send + Sync>;

/// Where a handler was made, which is what reports name, and on which runtime.
#[derive(Debug)]
pub(crate) struct Origin {
    site: Site,
    runtime: Option<RuntimeHandle>,
}

impl Origin {
    #[track_caller]
    pub(crate) fn caller() -> Self {
        Self { site: std::panic::Location::caller(), runtime: RuntimeHandle::own() }
    }

    /// A copy for one request. A server that runs on carriers keeps its requests on their runtime.
    #[inline]
    pub(crate) fn for_request(&self) -> Self {
        let runtime = self.runtime.as_ref().filter(|_| !RuntimeHandle::has_own());
        Self { site: self.site, runtime: runtime.cloned() }
    }

    /// Starts `f` on a new thread, in the caller's `tracing` span. It does not run if the thread is
    /// cancelled first.
    #[inline]
    pub(crate) fn start<T: Send + 'static>(
        self,
        executor: Option<Executor>,
        route: Option<Arc<str>>,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> RequestThread<T> {
        if let Some(executor) = executor {
            // Dropping an executor waits for its tasks, unless one of them does it. So each holds it.
            let held = executor.clone();
            let task = move || {
                let _held = held;
                Ok(f())
            };
            let submitted = (*executor).as_ref().submit_request(self.site, route, task);
            return RequestThread::Task(
                submitted.unwrap_or_else(VCompletableFuture::failed).cancel_on_drop(),
            );
        }
        let options = SpawnOptions::for_request(self.site, route);
        let (thread, handle) = JoinHandle::prepare(options, || check_cancelled().map(|()| f()));
        match &self.runtime {
            Some(runtime) => thread.start_on(runtime),
            None => thread.start(),
        }
        RequestThread::Plain(handle.cancel_on_drop())
    }
}

/// A future for a request's result. Dropping it cancels the thread.
pub(crate) enum RequestThread<T> {
    Plain(CancelOnDrop<JoinHandle<Result<T, Cancelled>>>),
    Task(CancelOnDrop<VCompletableFuture<T>>),
}

impl<T: 'static> Future for RequestThread<T> {
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Self::Plain(thread) => Pin::new(thread).poll(context).map(|ended| Ok(ended??)),
            Self::Task(task) => Pin::new(task).poll(context),
        }
    }
}

/// The empty response for a request whose thread gave none.
pub(crate) fn error_response<Body: Default>(error: &Error) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = match error {
        _ if error.is_timeout() => StatusCode::GATEWAY_TIMEOUT,
        Error::Rejected(_) | Error::Cancelled(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Panicked(_) | Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    response
}

impl AsRef<Self> for VirtualThreadPerTaskExecutor {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsRef<VirtualThreadPerTaskExecutor> for OverloadRejectingExecutor {
    fn as_ref(&self) -> &VirtualThreadPerTaskExecutor {
        self
    }
}
