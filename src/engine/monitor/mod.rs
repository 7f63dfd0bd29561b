//! Noticing stuck carriers, and starting spares for them.

pub(crate) mod spares;
pub(crate) mod watchdog;
