//! Web services on axum, whose handlers are plain functions that may block.
//!
//! ```
//! use std::time::Duration;
//! use axum::{Router, extract::Path, routing::get};
//! use loomlet::{Runtime, net::TcpListener, web};
//!
//! fn greet(Path(name): Path<String>) -> String {
//!     _ = loomlet::sleep(Duration::from_millis(10)); // parks this request's thread
//!     format!("hello, {name}")
//! }
//!
//! Runtime::builder().start_tokio()?.build_default()?;
//! let router = Router::new()
//!     .route("/greet/{name}", get(web::handler(greet)))
//!     .layer(web::RequestLayer::new().timeout(Duration::from_secs(2)));
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//!
//! let stop = loomlet::shutdown_signal()?; // Ctrl-C or SIGTERM
//! # stop.cancel();
//! stop.run(|| web::serve(listener, router))?;
//! # Ok::<(), loomlet::BoxError>(())
//! ```

mod connection;
mod handler;
mod layer;
mod lease;
mod server;
mod stream;
mod traffic;

pub use handler::{BlockingHandler, handler};
pub use layer::{Next, RequestLayer, RequestService};
pub use server::{Server, serve};
pub use stream::{BodyWriter, stream};
