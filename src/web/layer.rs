//! What every request of a router gets: a deadline, a limit, and a function around its handler.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::Request;
use axum::http::{StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use tower_layer::Layer;
use tower_service::Service;

use crate::engine::{Moment, Region};
use crate::sync::{OwnedPermit, Semaphore};
use crate::tower::request_thread::Executor;
use crate::{VirtualThreadPerTaskExecutor, check_cancelled};

type Around = Arc<dyn Fn(&Parts, Next<'_>) -> Response + Send + Sync>;

/// Settings for all the requests of a router. Add it with `Router::layer`, after the routes.
///
/// Behind it, each [`handler`](super::handler)'s thread is named after its route, such as
/// `/orders/{id}`. Layers nest: a request is under every limit, and the earliest deadline.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use loomlet::{ScopedValue, web};
///
/// static REQUEST_ID: ScopedValue<String> = ScopedValue::new();
///
/// let layer = web::RequestLayer::new()
///     .timeout(Duration::from_secs(2))
///     .max_in_flight(10_000)
///     .around(|request, next| {
///         let id = request.headers.get("x-request-id").and_then(|id| id.to_str().ok());
///         REQUEST_ID.run(id.unwrap_or("none").to_owned(), || next.run())
///     });
/// let router: Router = Router::new().route("/", get(web::handler(|| REQUEST_ID.get()))).layer(layer);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RequestLayer {
    timeout: Option<Duration>,
    limit: Option<Arc<Semaphore>>,
    executor: Option<Executor>,
    /// The outermost first.
    arounds: Vec<Around>,
}

impl RequestLayer {
    /// A layer that only names threads.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each request a deadline, which starts before its body is read.
    ///
    /// The handler runs under it, as under [`timeout`](crate::timeout). If there is no response when
    /// it passes, or only a server error after it has, the answer is an empty 504.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Answers with an empty 503 while `limit` requests are in flight, before a body is read or a
    /// thread is made. A request counts until its handler and any [`stream`](super::stream) of its
    /// have ended, even if its client has left.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn max_in_flight(self, limit: usize) -> Self {
        assert!(limit > 0, "`max_in_flight(0)` would refuse every request; allow at least 1");
        Self { limit: Some(Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)))), ..self }
    }

    /// Runs the handlers as tasks of `executor`, which may be an
    /// [`OverloadRejectingExecutor`](crate::OverloadRejectingExecutor). While that is overloaded, at
    /// its limit or shut down, the answer is an empty 503 and no thread is made.
    #[doc(alias = "setExecutor")]
    pub fn executor(
        self,
        executor: Arc<impl AsRef<VirtualThreadPerTaskExecutor> + Send + Sync + 'static>,
    ) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// Calls `around` on each handler's thread, with the request's head and the handler. Use it to
    /// bind scoped values or to log. It may also answer by itself. Of several, the first is outermost.
    ///
    /// It runs after the extractors, and only around a [`handler`](super::handler): not around an
    /// `async` one. So check credentials in an axum middleware or an extractor.
    pub fn around(
        mut self,
        around: impl Fn(&Parts, Next<'_>) -> Response + Send + Sync + 'static,
    ) -> Self {
        self.arounds.push(Arc::new(around));
        self
    }
}

/// The rest of a request's handling; see [`RequestLayer::around`].
pub struct Next<'a>(&'a mut dyn FnMut() -> Response);

impl Next<'_> {
    /// Runs the handler, on this thread.
    pub fn run(self) -> Response {
        self.0()
    }
}

/// One request's passage through one layer. It travels to the handler as an extension.
pub(super) struct RequestContext {
    layer: Arc<RequestLayer>,
    deadline: Moment,
    outer: Option<Arc<Self>>,
    _permit: Option<OwnedPermit>,
}

impl RequestContext {
    /// The innermost first.
    fn layers(&self) -> impl Iterator<Item = &RequestLayer> {
        std::iter::successors(Some(self), |it| it.outer.as_deref()).map(|it| &*it.layer)
    }

    pub(super) fn needs_head(&self) -> bool {
        self.layers().any(|layer| !layer.arounds.is_empty())
    }

    pub(super) fn executor(&self) -> Option<&Executor> {
        self.layers().find_map(|layer| layer.executor.as_ref())
    }

    /// Runs a handler under the deadline, inside the layers' functions.
    pub(super) fn enter(
        &self,
        head: Option<&Parts>,
        handler: impl FnOnce() -> Response,
    ) -> Response {
        let mut handler = Some(handler);
        let mut handler = || handler.take().expect("`Next::run` consumes it")();
        let mut arounds = self.layers().flat_map(|layer| layer.arounds.iter().rev());
        Region::nested(self.deadline, || match check_cancelled() {
            Ok(()) => wrap(&mut arounds, head, &mut handler),
            Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        })
    }
}

/// Calls `inner` inside `arounds`, of which the first is innermost.
fn wrap(
    arounds: &mut dyn Iterator<Item = &Around>,
    head: Option<&Parts>,
    inner: &mut dyn FnMut() -> Response,
) -> Response {
    match arounds.next().zip(head) {
        Some((around, parts)) => wrap(arounds, head, &mut || around(parts, Next(inner))),
        None => inner(),
    }
}

impl<S> Layer<S> for RequestLayer {
    type Service = RequestService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RequestService { inner, layer: Arc::new(self.clone()) }
    }
}

/// A service behind a [`RequestLayer`].
#[derive(Clone, Debug)]
pub struct RequestService<S> {
    inner: S,
    layer: Arc<RequestLayer>,
}

impl<S> Service<Request> for RequestService<S>
where
    S: Service<Request, Response = Response, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let permit = self.layer.limit.as_ref().map(|limit| limit.try_acquire_owned());
        if let Some(None) = permit {
            return Box::pin(async { Ok(StatusCode::SERVICE_UNAVAILABLE.into_response()) });
        }
        let outer = request.extensions_mut().remove::<Arc<RequestContext>>();
        let own_deadline = self.layer.timeout.map_or(Moment::NEVER, Moment::after);
        let deadline =
            outer.as_ref().map_or(own_deadline, |outer| outer.deadline.min(own_deadline));
        let context = Arc::new(RequestContext {
            layer: self.layer.clone(),
            deadline,
            outer,
            _permit: permit.flatten(),
        });
        request.extensions_mut().insert(context.clone());
        let response = self.inner.call(request);
        Box::pin(async move {
            let _context = context;
            let Some(left) = own_deadline.remaining() else { return response.await };
            match tokio::time::timeout(left, response).await {
                Ok(Ok(late)) if late.status().is_server_error() && own_deadline.has_passed() => {}
                Ok(result) => return result,
                Err(_) => {}
            }
            Ok(StatusCode::GATEWAY_TIMEOUT.into_response())
        })
    }
}

impl fmt::Debug for RequestLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestLayer").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
