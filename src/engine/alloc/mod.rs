//! Allocating the small blocks that threads and futures are made of.

pub(crate) mod any_box;
pub(crate) mod arc;
pub(crate) mod block_cache;
pub(crate) mod boxed;
