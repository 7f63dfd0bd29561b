//! How far a future has come.

/// How far a future has come. Every state but `Pending` is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FutureState {
    /// It has no outcome yet.
    #[doc(alias = "RUNNING")]
    Pending,
    /// It has a value.
    Succeeded,
    /// Its work returned an error, panicked or was rejected.
    Failed,
    /// It, or work that it needed, was cancelled or timed out.
    Cancelled,
}
