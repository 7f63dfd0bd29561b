//! The clock, and each carrier's timers.

pub(crate) mod clock;
pub(crate) mod timer_queue;
