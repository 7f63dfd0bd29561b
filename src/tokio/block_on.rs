//! What `block_on` must do for tokio on an OS thread.

use tokio::runtime::{Handle, RuntimeFlavor};

use super::handle_of;
use crate::engine::{self, RuntimeHandle};

/// Runs `wait`, which polls a future to its end on a plain OS thread.
pub(crate) fn around_block_on<R>(wait: impl FnOnce() -> R) -> R {
    match Handle::try_current() {
        // The caller may be one of tokio's workers, whose other tasks the future may be waiting for.
        Ok(tokio)
            if tokio.runtime_flavor() == RuntimeFlavor::MultiThread && !engine::must_not_wait() =>
        {
            tokio::task::block_in_place(wait)
        }
        Ok(_) => wait(),
        Err(_) => {
            let runtime = RuntimeHandle::try_current();
            let tokio = runtime.as_ref().and_then(|it| it.0.async_runtime()).map(handle_of);
            let _entered = tokio.as_ref().map(Handle::enter);
            wait()
        }
    }
}
