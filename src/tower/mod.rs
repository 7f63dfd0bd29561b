//! Makes a tower service of a plain function, for hyper, tonic or any other server built on tower.
//!
//! For axum, the `web` feature has more.

pub(crate) mod request_thread;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Response;
use tower_service::Service;

use self::request_thread::{Executor, Origin, error_response};
use crate::VirtualThreadPerTaskExecutor;

/// A service that calls `f` on a new virtual thread for each request, where it may block.
///
/// The thread starts in the request's `tracing` span. It never runs inside a middleware's poll, so it
/// sees no task-locals. If `f` panics, the answer is an empty 500.
///
/// ```
/// use std::convert::Infallible;
/// use std::time::Duration;
/// use http::{Request, Response};
/// use tower_service::Service;
///
/// let mut service = loomlet::tower::service_fn(|request: Request<String>| {
///     _ = loomlet::sleep(Duration::from_millis(1));
///     Ok::<_, Infallible>(Response::new(request.into_body().to_uppercase()))
/// });
/// let response = loomlet::try_block_on(service.call(Request::new("hello".into())))?;
/// assert_eq!(response.body(), "HELLO");
/// # Ok::<(), loomlet::Error>(())
/// ```
///
/// # Cancellation
///
/// Dropping a response's future cancels its thread. A server does that when the client goes away,
/// and so does a timeout layer.
#[track_caller]
pub fn service_fn<F>(f: F) -> ServiceFn<F> {
    ServiceFn { shared: Arc::new((f, Origin::caller())), executor: None }
}

/// The service that [`service_fn`] makes.
pub struct ServiceFn<F> {
    shared: Arc<(F, Origin)>,
    executor: Option<Executor>,
}

impl<F> ServiceFn<F> {
    /// Runs the requests as tasks of `executor`, which may be an
    /// [`OverloadRejectingExecutor`](crate::OverloadRejectingExecutor). While that is overloaded, at
    /// its limit or shut down, the answer is an empty 503.
    #[must_use]
    #[doc(alias = "setExecutor")]
    pub fn executor(
        self,
        executor: Arc<impl AsRef<VirtualThreadPerTaskExecutor> + Send + Sync + 'static>,
    ) -> Self {
        Self { executor: Some(executor), ..self }
    }
}

impl<F, Request, Body, E> Service<Request> for ServiceFn<F>
where
    F: Fn(Request) -> Result<Response<Body>, E> + Send + Sync + 'static,
    Request: Send + 'static,
    Body: Default + Send + 'static,
    E: Send + 'static,
{
    type Response = Response<Body>;
    type Error = E;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { shared, executor } = self.clone();
        let thread = shared.1.for_request().start(executor, None, move || shared.0(request));
        Box::pin(async move { thread.await.unwrap_or_else(|error| Ok(error_response(&error))) })
    }
}

impl<F> Clone for ServiceFn<F> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), executor: self.executor.clone() }
    }
}

impl<F> fmt::Debug for ServiceFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceFn").finish_non_exhaustive()
    }
}
