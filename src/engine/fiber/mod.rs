//! Running threads on stacks.

pub(crate) mod crash;
pub(crate) mod entry;
pub(crate) mod inspect;
mod overflow;
pub(crate) mod shared_pools;
pub(crate) mod table;
pub(crate) mod trim;
