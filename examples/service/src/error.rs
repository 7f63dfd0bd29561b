//! Turning errors into responses.

use axum::response::{IntoResponse, Response};
use axum::{Json, http::StatusCode};
use loomlet::Error;
use serde_json::json;

pub enum ApiError {
    NotFound,
    Call(Error),
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl IntoResponse for ApiError {
    /// The cause of a failed call goes to the log, and not to the client.
    fn into_response(self) -> Response {
        let (status, message) = match &self {
            Self::NotFound => (StatusCode::NOT_FOUND, "there is no such product"),
            Self::Call(error) if error.is_timeout() => {
                (StatusCode::GATEWAY_TIMEOUT, "it took too long")
            }
            Self::Call(Error::Rejected(_) | Error::Cancelled(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "try again later")
            }
            Self::Call(_) => (StatusCode::BAD_GATEWAY, "a service behind this one failed"),
        };
        if let Self::Call(error) = self {
            tracing::warn!(error = error.to_string(), "a call failed");
        }
        (status, Json(json!({ "error": message }))).into_response()
    }
}
