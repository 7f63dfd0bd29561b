//! Noticing stuck carriers, and starting spares for them.

mod spares;
pub(crate) mod watchdog;
