//! Running threads on stacks.

pub(crate) mod entry;
pub(crate) mod inspect;
pub(crate) mod overflow;
pub(crate) mod table;
pub(crate) mod trim;
