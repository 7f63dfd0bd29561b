//! Windows.

pub(super) mod clock;
pub(super) mod footprint;
pub(super) mod overflow;
pub(super) mod probe;
pub(super) mod signal;
pub(super) mod stack;
