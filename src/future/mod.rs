//! Completable futures, and the bridge to async Rust.
//!
//! Start at [`VCompletableFuture`] for futures, and at [`block_on`] for async code.

mod block_on;
mod cancel_on_drop;
mod chain;
mod combine;
mod create;
mod gather;
mod handle;
mod promise;
mod shared;
mod state;
mod then;
mod timeout;
mod timer;
mod trampoline;

pub use block_on::{BlockingIter, block_on, block_on_stream, try_block_on};
pub use cancel_on_drop::CancelOnDrop;
pub(crate) use chain::stage::{Job, StageExecutor};
pub use handle::{Hold, VCompletableFuture};
pub use promise::{BrokenPromise, Promise};
pub use shared::SharedFuture;
pub use state::FutureState;
pub(crate) use timer::{Timer, TimerCallback};
