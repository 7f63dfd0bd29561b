//! A stand-in for the catalog and the warehouse, so that the service runs with nothing else.
//!
//! It knows products 1 to 4. The warehouse fails for product 3, and never answers for product 4.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::{Router, extract::Path, routing::get};
use loomlet::{net::TcpListener, sleep, spawn, web};

use crate::request_id;

const NAMES: [(i32, &str); 4] = [(1, "green tea"), (2, "black tea"), (3, "teapot"), (4, "kettle")];

/// Serves on a free port until the process ends.
pub fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let router = Router::new()
        .route("/names/{id}", get(web::handler(name)))
        .route("/stock/{id}", get(web::handler(stock)));
    spawn(|| web::serve(listener, router));
    Ok(address)
}

fn name(Path(id): Path<i32>) -> Result<&'static str, StatusCode> {
    NAMES.iter().find(|(known, _)| *known == id).map(|(_, name)| *name).ok_or(StatusCode::NOT_FOUND)
}

fn stock(Path(id): Path<i32>, headers: HeaderMap) -> Result<&'static str, StatusCode> {
    match id {
        1 | 2 => Ok("12"),
        3 => Err(StatusCode::INTERNAL_SERVER_ERROR),
        4 => {
            tracing::info!(id = ?headers.get(request_id::HEADER), "the warehouse hangs");
            // This ends when the caller gives up and closes its connection.
            _ = sleep(Duration::MAX);
            Err(StatusCode::SERVICE_UNAVAILABLE)
        }
        _ => Err(StatusCode::NOT_FOUND),
    }
}
