//! Making threads, and choosing their runtime.

pub(crate) mod detached_region;
pub(crate) mod handle;
pub(crate) mod options;
pub(crate) mod scoped;
