//! How an attempt ended.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// With a value, or an error that is not transient.
    Answered,
    Failed,
    TimedOut,
    /// Its caller's deadline passed.
    CallerTimedOut,
    /// Its caller was cancelled in another way, another attempt won, or it panicked.
    Abandoned,
}
