//! Everything that differs between operating systems.

mod clock;
mod memory;
mod overflow;
mod stack;

pub(crate) use clock::{coarse_nanos, monotonic_nanos, sharpen_timers};
pub(crate) use overflow::{SignalStack, on_fault, write_and_abort};
pub(crate) use stack::{Bounds, Stack, StackId, StackPool};
