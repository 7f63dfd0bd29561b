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
//! | To | Use |
//! |---|---|
//! | Run things at once | [`scope()`], [`map_concurrent`], [`spawn`], [`VCompletableFuture`], [`executor`] |
//! | Stop them | [`timeout`], [`CancelToken`], [`shield`] |
//! | Pass context down | [`ScopedValue`] |
//! | Coordinate and limit them | [`Downstream`], [`sync`], [`channel`], [`retry()`] |
//! | Do I/O | [`net`], [`fs`], [`blocking()`], [`block_on`] |
//! | See and test them | [`diagnostics`], [`testing`] |
//!
//! Every call also works on a plain OS thread, and a default [`Runtime`] starts on first use. Wait
//! only through this crate: any other call that blocks belongs in [`blocking()`]. The manual is in
//! the `docs` folder, starting from the README.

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
#[cfg(doctest)]
mod manual;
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
