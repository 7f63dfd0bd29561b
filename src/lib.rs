//! Virtual threads for Rust: a million cheap threads that run plain blocking code.
//!
//! ```
//! use std::time::Duration;
//! use loomlet::{Error, scope, sleep, timeout};
//!
//! fn look_up(name: &str) -> Result<usize, Error> {
//!     sleep(Duration::from_millis(10))?; // parks this thread, and frees its OS thread
//!     Ok(name.len())
//! }
//!
//! let both = timeout(Duration::from_secs(5), || scope(|s| -> Result<_, Error> {
//!     let (user, shop) = (s.fork(|| look_up("ada")), s.fork(|| look_up("tea shop")));
//!     Ok((user.join()?, shop.join()?)) // if either fails, the other is cancelled
//! }))?;
//! assert_eq!(both, (3, 8));
//! # Ok::<(), Error>(())
//! ```
//!
//! A virtual thread runs ordinary code on a stack of its own. When it waits it *parks*, and its
//! *carrier*, the OS thread under it, runs another virtual thread. The carriers start on first use,
//! and every call also works on a plain OS thread, so `main` needs no set-up.
//!
//! Only this crate's calls park. Wrap any other call that blocks in [`blocking()`], or it will hold
//! up the other threads on its carrier.
//!
//! If you are new here, start with the [tutorial](manual::tutorial) in the [`manual`].
//!
//! | To | Use |
//! |---|---|
//! | Do a few things at once | [`scope()`] |
//! | Do the same thing for many items | [`map_concurrent`], or [`Scope::map_ordered`] for a stream |
//! | Start work that outlives its caller | [`spawn`], [`VCompletableFuture`], [`executor`] |
//! | Set a deadline, or stop work | [`timeout`], [`CancelToken`] |
//! | Pass context down, such as a request's id | [`ScopedValue`] |
//! | Call another service | [`Downstream`] |
//! | Share data between threads | [`sync`], [`channel`] |
//! | Use sockets and files | [`net`], [`fs`] |
//! | Call async code | [`try_block_on`], [`block_on`] |
//! | Serve HTTP | [`web`](manual::web) |
//! | Find faults, and test | [`diagnostics`], [`testing`] |
//!
//! # Features
//!
//! | Feature | Default | What it adds |
//! |---|---|---|
//! | `backtrace` | yes | Stacks in thread dumps and reports. |
//! | `signal` | yes | `shutdown_signal`, a token that Ctrl-C and SIGTERM cancel. |
//! | `tracing` | yes | `tracing` spans that stay with their virtual thread. |
//! | `metrics` | no | `diagnostics::export_metrics`, for Prometheus or OpenTelemetry. |
//! | `tokio` | no | A tokio runtime for async clients such as reqwest and sqlx. |
//! | `tower` | no | Plain functions as tower services. |
//! | `ureq` | no | An HTTP client whose calls park. |
//! | `web` | no | Plain functions as axum handlers, and a server. It turns on `signal`, `tokio` and `tower`. |
//!
//! With `tracing`, a thread exits its spans when it parks and enters them again when it resumes, as
//! an instrumented future does. So layers see several enters for one span, and its busy time leaves
//! out waits.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("loomlet needs a 64-bit target, to have address space for its stacks");

mod blocking;
mod cancel;
pub mod channel;
#[cfg(doctest)]
mod compile_fail;
pub mod continuation;
pub mod diagnostics;
mod downstream;
mod engine;
mod error;
pub mod executor;
mod fan_out;
pub mod fs;
pub mod future;
pub mod lowlevel;
#[cfg(any(doc, doctest))]
pub mod manual;
pub mod net;
mod platform;
mod retry;
mod runtime;
mod scope;
mod scoped_value;
#[cfg_attr(all(test, loomlet_loom), path = "shim/loom.rs")]
mod shim;
mod slow_drop;
pub mod sync;
pub mod testing;
pub mod thread;
pub mod time;
#[cfg(feature = "tokio")]
mod tokio;
#[cfg(feature = "tower")]
pub mod tower;
mod unhandled;
#[cfg(feature = "ureq")]
pub mod ureq;
#[cfg(feature = "web")]
pub mod web;

pub use blocking::blocking;
#[cfg(feature = "signal")]
pub use cancel::shutdown_signal;
pub use cancel::{CancelToken, check_cancelled, on_cancel, shield, timeout, timeout_at};
pub use continuation::Continuation;
pub use downstream::{
    CircuitBreaker, CircuitState, Downstream, DownstreamBuilder, DownstreamMetrics,
};
pub use engine::{InvalidSetting, TracePinned};
pub use error::{BoxError, CancelReason, Cancelled, Cause, Error, Panic, Rejection};
pub use executor::{OverloadRejectingExecutor, VirtualThreadPerTaskExecutor};
pub use fan_out::{Completed, Pipeline, as_completed, for_each_concurrent, map_concurrent};
pub use future::{Promise, SharedFuture, VCompletableFuture, block_on, try_block_on};
pub use retry::{Backoff, retry};
pub use runtime::{BuildError, Runtime, RuntimeBuilder, RuntimeHandle, StillRunning};
pub use scope::{
    AwaitAll, Policy, Race, Scope, ShutdownOnFailure, ShutdownOnSuccess, StructuredTaskScope,
    Subtask, SubtaskState, scope,
};
pub use scoped_value::ScopedValue;
pub use thread::{JoinHandle, is_virtual, spawn, yield_now};
pub use time::sleep;
pub use unhandled::set_failure_hook;
