//! How much memory the process takes.

/// The share of the machine's memory that is in use, on systems that have no `/proc` to tell.
pub(crate) fn memory_share() -> Option<f64> {
    None
}
