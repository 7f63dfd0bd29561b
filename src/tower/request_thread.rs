//! Running one request on a virtual thread, for async code to await.

use std::sync::Arc;

use http::{Response, StatusCode};

use crate::engine::{RuntimeHandle, Site, SpawnOptions};
use crate::{
    Error, JoinHandle, OverloadRejectingExecutor, VirtualThreadPerTaskExecutor, check_cancelled,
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

    /// Runs `f` on a new thread, in the caller's `tracing` span. Dropping the future cancels the
    /// thread, and `f` does not run if that comes first.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        executor: Option<&Executor>,
        route: Option<Arc<str>>,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if let Some(executor) = executor {
            // Dropping an executor waits for its tasks, unless one of them does it. So each holds it.
            let held = executor.clone();
            let task = move || {
                let _held = held;
                Ok(f())
            };
            return (**executor)
                .as_ref()
                .submit_request(self.site, route, task)?
                .cancel_on_drop()
                .await;
        }
        let options = SpawnOptions::for_request(self.site, route);
        let (thread, handle) = JoinHandle::prepare(options, || check_cancelled().map(|()| f()));
        match &self.runtime {
            Some(runtime) if !RuntimeHandle::has_own() => thread.start_on(runtime),
            _ => thread.start(),
        }
        Ok(handle.cancel_on_drop().await??)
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
