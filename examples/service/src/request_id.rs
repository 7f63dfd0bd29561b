//! An id for each request, in its logs, its downstream calls and its response.

use std::time::Instant;

use axum::http::{HeaderValue, request::Parts};
use axum::{extract::Request, middleware, response::Response};
use loomlet::{ScopedValue, web};
use tracing::Instrument;

pub const HEADER: &str = "x-request-id";

/// Bound on a handler's thread, and inherited by its forks.
pub static REQUEST_ID: ScopedValue<HeaderValue> = ScopedValue::new();

/// An ordinary axum middleware, so it also sees the 503s and 504s that no handler makes. It is async
/// code, and must not block. The handler's thread starts in its span.
pub async fn assign_and_log(mut request: Request, next: middleware::Next) -> Response {
    let id =
        request.headers_mut().entry(HEADER).or_insert_with(|| fastrand::u64(..).into()).clone();
    let span = tracing::info_span!("request", ?id, method = %request.method(), path = request.uri().path());
    let start = Instant::now();
    let mut response = next.run(request).instrument(span.clone()).await;
    tracing::info!(parent: &span, status = response.status().as_u16(), took = ?start.elapsed());
    response.headers_mut().insert(HEADER, id);
    response
}

/// Runs on the handler's thread, around the handler.
pub fn bind(request: &Parts, next: web::Next<'_>) -> Response {
    REQUEST_ID.run(request.headers[HEADER].clone(), || next.run())
}
