//! Runs each request of an axum or hyper server on a virtual thread of its own.
//!
//! One layer switches a server over, as swapping its executor does in Java. The handlers behind it,
//! `async` or not, may then sleep, fork, lock and use [sockets](crate::net) in plain blocking style.
//!
//! ```
//! use std::time::Duration;
//! use http::{Request, Response};
//! use loomlet::tower::VirtualThreadLayer;
//! use tower_service::Service;
//!
//! // With axum: `router.layer(VirtualThreadLayer::new())`.
//! let mut service = VirtualThreadLayer::new().handler(|request: Request<()>| {
//!     loomlet::sleep(Duration::from_millis(1))?;
//!     Ok::<_, loomlet::Cancelled>(Response::new(format!("this is {}", request.uri())))
//! });
//! let response = loomlet::block_on(service.call(Request::new(())))??;
//! assert_eq!(response.body(), "this is /");
//! # Ok::<(), loomlet::Cancelled>(())
//! ```

use std::fmt;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Response, StatusCode};
use tower_layer::Layer;
use tower_service::Service;

use crate::engine::spans;
use crate::{
    Error, OverloadRejectingExecutor, VCompletableFuture, VirtualThreadPerTaskExecutor, block_on,
};

type Executor = Arc<dyn AsRef<VirtualThreadPerTaskExecutor> + Send + Sync>;

/// Calls a service, and drives its future, on a new virtual thread for each request.
///
/// The thread starts in the request's `tracing` span. If the executor refuses it or is stopped, the
/// answer is an empty 503; if it panics, an empty 500. The response's body is still polled by the
/// server. Handlers that use tokio's timers or clients need `RuntimeBuilder::tokio`.
///
/// # Cancellation
///
/// Dropping a response's future cancels its thread. A server does that when the client goes away,
/// and so does a timeout layer outside this one.
#[derive(Clone)]
#[doc(alias("setExecutor", "VirtualThreadPool"))]
pub struct VirtualThreadLayer(Executor);

impl VirtualThreadLayer {
    /// A layer with an executor of its own, on the caller's runtime, that refuses nothing.
    #[track_caller]
    pub fn new() -> Self {
        Self::with_executor(Arc::new(VirtualThreadPerTaskExecutor::new()))
    }

    /// A layer that submits to `executor`, which may be an [`OverloadRejectingExecutor`].
    pub fn with_executor(
        executor: Arc<impl AsRef<VirtualThreadPerTaskExecutor> + Send + Sync + 'static>,
    ) -> Self {
        Self(executor)
    }

    /// A service that answers each request with a plain function.
    pub fn handler<F>(&self, handler: F) -> VirtualThreadService<Handler<F>> {
        self.layer(Handler(Arc::new(handler)))
    }

    /// Never waits, as the caller is an async task.
    fn submit<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> VCompletableFuture<T> {
        // Dropping an executor waits for its tasks, unless one of them does it. So each holds it.
        let (layer, span) = (self.clone(), spans::current());
        let task = move || {
            let (_layer, _span) = (layer, span.map(spans::Span::entered));
            Ok(task()?)
        };
        if self.executor().has_limit() {
            let layer = self.clone();
            VCompletableFuture::supply_async(move || Ok(layer.executor().submit(task).join()?))
        } else {
            self.executor().submit(task)
        }
    }

    fn executor(&self) -> &VirtualThreadPerTaskExecutor {
        (*self.0).as_ref()
    }
}

impl Default for VirtualThreadLayer {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for VirtualThreadLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("VirtualThreadLayer").field(self.executor()).finish()
    }
}

impl<S> Layer<S> for VirtualThreadLayer {
    type Service = VirtualThreadService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        VirtualThreadService { inner, layer: self.clone() }
    }
}

/// A service behind a [`VirtualThreadLayer`].
#[derive(Clone, Debug)]
pub struct VirtualThreadService<S> {
    inner: S,
    layer: VirtualThreadLayer,
}

impl<S, Request, Body> Service<Request> for VirtualThreadService<S>
where
    S: Service<Request, Response = Response<Body>, Error: Send> + Clone + Send + 'static,
    Request: Send + 'static,
    Body: Default + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // It is this instance that is ready, not its clone.
        let clone = self.inner.clone();
        let mut ready = std::mem::replace(&mut self.inner, clone);
        let outcome =
            self.layer.submit(move || Ok(block_on(ready.call(request))?)).cancel_on_drop();
        Box::pin(async { outcome.await.unwrap_or_else(|error| Ok(excuse(&error))) })
    }
}

fn excuse<Body: Default>(error: &Error) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = match error {
        Error::Rejected(_) | Error::Cancelled(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Panicked(_) | Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    response
}

/// A plain function as a service; see [`VirtualThreadLayer::handler`].
pub struct Handler<F>(Arc<F>);

impl<F: Fn(Request) -> Result<T, E>, Request, T, E> Service<Request> for Handler<F> {
    type Response = T;
    type Error = E;
    type Future = Ready<Result<T, E>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        ready(self.0(request))
    }
}

impl<F> Clone for Handler<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> fmt::Debug for Handler<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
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
