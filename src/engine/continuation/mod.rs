//! Coroutines inside a thread.

pub(crate) mod raw;
pub(crate) mod stacks;
