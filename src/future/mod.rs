//! Completable futures, and the bridge to async Rust.
//!
//! Start at [`VCompletableFuture`] for futures, and at [`block_on`] for async code.

mod block_on;
mod cancel_on_drop;
mod chain;
mod combine;
mod create;
mod ends;
mod gather;
mod handle;
mod promise;
mod queue;
mod shared;
mod stage;
mod state;
mod then;
mod timeout;
mod timer;
mod trampoline;

pub use block_on::{BlockingIter, block_on, block_on_stream, try_block_on};
pub use cancel_on_drop::CancelOnDrop;
pub use handle::{Hold, VCompletableFuture};
pub use promise::{BrokenPromise, Promise};
pub use shared::SharedFuture;
pub(crate) use stage::{Job, StageExecutor};
pub use state::FutureState;
pub(crate) use timer::{Timer, TimerCallback};
