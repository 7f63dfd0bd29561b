//! Everything that differs between operating systems.

mod clock;
mod memory;
mod overflow;
mod probe;
mod signal;
mod stack;

pub(crate) use clock::{coarse_nanos, monotonic_nanos, process_cpu_nanos, sharpen_timers};
pub(crate) use overflow::{SignalStack, on_fault, write_and_abort};
pub(crate) use probe::{Probe, walk_stack};
pub(crate) use signal::Signal;
pub(crate) use stack::{Bounds, Stack, StackId, StackPool};
