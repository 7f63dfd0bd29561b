//! Windows.

pub(super) mod clock;
pub(super) mod fault;
pub(super) mod footprint;
pub(super) mod probe;
pub(super) mod signal;
pub(super) mod stack;
#[cfg(feature = "signal")]
pub(super) mod termination;
pub(super) mod thread_exit;

use std::io;

pub(crate) use fault::SignalStack;

/// Refuses a thread that would not run until the caller had ended, since callers wait for theirs.
pub(super) fn check_room_for_thread() -> io::Result<()> {
    if thread_exit::is_in_exit_callback() {
        return Err(io::Error::other(
            "Windows starts none while a thread-local's destructor runs; do this before the thread ends",
        ));
    }
    Ok(())
}
