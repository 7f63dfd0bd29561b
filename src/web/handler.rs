//! Plain functions as axum handlers.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, MatchedPath, Request};
use axum::handler::Handler;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use super::layer::RequestContext;
use super::lease::Lease;
use crate::tower::request_thread::{Origin, error_response};

/// Makes an axum handler of `f`, a plain function of up to 16 of axum's extractors.
///
/// For each request the extractors run first, and then `f` runs on a virtual thread of its own, where
/// it may block. That thread starts in the request's `tracing` span. It never runs inside a
/// middleware's poll, so it sees no task-locals: pass the user's identity as an `Extension`, or bind
/// a scoped value with [`RequestLayer::around`](super::RequestLayer::around).
///
/// If `f` panics, the answer is an empty 500. It works under [`serve`](super::serve) and under axum's
/// own `serve` alike.
///
/// ```
/// use axum::{Router, extract::{Path, State}, http::StatusCode, routing::put};
/// use loomlet::web;
///
/// fn rename(State(shop): State<&'static str>, Path(id): Path<u32>, name: String) -> (StatusCode, String) {
///     (StatusCode::ACCEPTED, format!("item {id} of {shop} is now {name}"))
/// }
///
/// let router: Router = Router::new().route("/items/{id}", put(web::handler(rename))).with_state("tea shop");
/// ```
///
/// # Cancellation
///
/// The thread is cancelled when its client goes away, or when a timeout layer gives up on it.
#[track_caller]
pub fn handler<F>(f: F) -> BlockingHandler<F> {
    BlockingHandler(Arc::new(Shared { f, origin: Origin::caller() }))
}

/// The handler that [`handler`] makes.
pub struct BlockingHandler<F>(Arc<Shared<F>>);

struct Shared<F> {
    f: F,
    origin: Origin,
}

/// What the server and any [`RequestLayer`](super::RequestLayer) ask for. It is taken before the
/// extractors use the request.
struct Setup {
    lease: Lease,
    route: Option<Arc<str>>,
    head: Option<Box<Parts>>,
}

impl Setup {
    fn take(head: &mut Parts) -> Self {
        let connection = head.extensions.remove();
        let context = head.extensions.remove::<Arc<RequestContext>>();
        let route = context.as_ref().and_then(|_| head.extensions.get::<MatchedPath>());
        Self {
            route: route.map(|path| path.as_str().into()),
            head: context.as_ref().filter(|it| it.needs_head()).map(|_| Box::new(head.clone())),
            lease: Lease { connection, context },
        }
    }
}

impl<F: Send + Sync + 'static> BlockingHandler<F> {
    /// The thread starts at once, so that the future stays small.
    fn run(
        self,
        Setup { lease, route, head }: Setup,
        call: impl FnOnce(&F) -> Response + Send + 'static,
    ) -> impl Future<Output = Response> {
        let executor = lease.context.as_ref().and_then(|it| it.executor().cloned());
        let (origin, shared) = (self.0.origin.for_request(), self.0);
        let respond = move || {
            let call = move || call(&shared.f);
            lease.enter(|| match &lease.context {
                Some(context) => context.enter(head.as_deref(), call),
                None => call(),
            })
        };
        let thread = origin.start(executor, route, respond);
        async move { thread.await.unwrap_or_else(|error| error_response(&error)) }
    }
}

type ResponseFuture = Pin<Box<dyn Future<Output = Response> + Send>>;

impl<F, R, S> Handler<((),), S> for BlockingHandler<F>
where
    F: Fn() -> R + Send + Sync + 'static,
    R: IntoResponse,
{
    type Future = ResponseFuture;

    fn call(self, request: Request, _: S) -> ResponseFuture {
        Box::pin(self.run(Setup::take(&mut request.into_parts().0), |f| f().into_response()))
    }
}

/// Awaits an extractor, and answers with its rejection if it has one.
macro_rules! extract {
    ($future:expr) => {
        match $future.await {
            Ok(value) => value,
            Err(rejection) => return rejection.into_response(),
        }
    };
}

/// Implements `Handler` for functions of these extractors, and of each shorter list. As in axum, only
/// the last may take the body.
macro_rules! handlers {
    ($($part:ident)*) => {
        #[allow(non_snake_case, unused_mut, reason = "each value has its type's name, and there may be none")]
        impl<F, R, S, Via, $($part,)* Last> Handler<(Via, $($part,)* Last), S> for BlockingHandler<F>
        where
            F: Fn($($part,)* Last) -> R + Send + Sync + 'static,
            R: IntoResponse,
            S: Send + Sync + 'static,
            $($part: FromRequestParts<S> + Send + 'static,)*
            Last: FromRequest<S, Via> + Send + 'static,
        {
            type Future = ResponseFuture;

            fn call(self, request: Request, state: S) -> ResponseFuture {
                let (mut head, body) = request.into_parts();
                let setup = Setup::take(&mut head);
                Box::pin(async move {
                    $(let $part = extract!($part::from_request_parts(&mut head, &state));)*
                    let last = extract!(Last::from_request(Request::from_parts(head, body), &state));
                    self.run(setup, move |f| f($($part,)* last).into_response()).await
                })
            }
        }
        handlers!(@shorter $($part)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { handlers!($($rest)*); };
}
handlers!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 T14 T15);

impl<F> Clone for BlockingHandler<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> fmt::Debug for BlockingHandler<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlockingHandler").field(&self.0.origin).finish()
    }
}
