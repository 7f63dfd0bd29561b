//! Windows.

pub(super) mod clock;
pub(super) mod fault;
pub(super) mod footprint;
pub(super) mod probe;
pub(super) mod signal;
pub(super) mod stack;

pub(crate) use fault::SignalStack;

/// A new thread here needs nothing that starting it does not report the lack of.
pub(super) fn check_room_for_thread() -> std::io::Result<()> {
    Ok(())
}
#[cfg(feature = "signal")]
pub(super) mod termination;
