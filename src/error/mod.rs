//! The errors that every part of the library shares.

mod find;
mod panic;
mod unwinding;

use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io};

pub use self::panic::Panic;
#[cfg(not(loomlet_loom))]
pub(crate) use self::panic::tokio_hint;
pub(crate) use self::panic::{Payload, catch, discard_panic, never_unwinding};
pub(crate) use self::unwinding::{is_unwinding, while_suspended};

/// Any error, boxed. `?` converts every error type, and strings, to it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A wait was cut short, or work was skipped, because its region is cancelled.
///
/// Cancellation stays set until the region is left, so every later wait in it fails too.
/// [`Cancelled::find`] recognises one inside any other error.
///
/// ```
/// use std::time::Duration;
///
/// let slept = loomlet::timeout(Duration::ZERO, || loomlet::sleep(Duration::MAX));
/// assert!(slept.unwrap_err().is_timeout());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[doc(alias("InterruptedException", "CancellationException", "TimeoutException"))]
pub struct Cancelled {
    reason: CancelReason,
}

impl Cancelled {
    /// Why the region was cancelled.
    pub const fn reason(&self) -> CancelReason {
        self.reason
    }

    /// Whether a deadline caused it.
    pub const fn is_timeout(&self) -> bool {
        matches!(self.reason, CancelReason::Deadline)
    }
}

impl From<CancelReason> for Cancelled {
    #[inline]
    fn from(reason: CancelReason) -> Self {
        Self { reason }
    }
}

/// Why something was [`Cancelled`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum CancelReason {
    /// Another part of the same scope or combined future failed or panicked.
    SiblingFailed = 1,
    /// A deadline passed.
    Deadline,
    /// The scope, executor or runtime was shut down.
    Shutdown,
    /// Someone called `cancel`.
    Requested,
    /// The operating system had no memory or mappings left for the thread's stack.
    NoStack,
    /// A race had no entrants.
    EmptyRace,
    /// The operating system would start no thread for a blocking call or a name lookup.
    NoOsThread,
    /// The semaphore was [closed](crate::sync::Semaphore::close). Unlike a cancel, that affects only
    /// the calls on that semaphore.
    Closed,
}

impl CancelReason {
    /// The reverse of `as u8`.
    #[inline]
    pub(crate) const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::SiblingFailed,
            2 => Self::Deadline,
            3 => Self::Shutdown,
            4 => Self::Requested,
            5 => Self::NoStack,
            6 => Self::EmptyRace,
            7 => Self::NoOsThread,
            8 => Self::Closed,
            _ => return None,
        })
    }
}

impl fmt::Display for CancelReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SiblingFailed => "a related task failed",
            Self::Deadline => "the deadline passed",
            Self::Shutdown => "its scope, executor or runtime was shut down",
            Self::Requested => "a cancel was requested",
            Self::NoStack => {
                "no stack could be mapped for the thread; run fewer threads at once, lower \
                 LOOMLET_STACK_SIZE, or raise the address-space or mapping limit"
            }
            Self::Closed => "the semaphore is closed",
            Self::EmptyRace => "the race had no entrants; give it at least one",
            Self::NoOsThread => {
                "no OS thread could be started for the call; raise the limit on threads, address \
                 space or mappings"
            }
        })
    }
}

/// Why a thread or a future gave no value. It also serves as a ready-made error type for scopes.
///
/// ```
/// use loomlet::Error;
///
/// let error = Error::new("x".parse::<u8>().unwrap_err());
/// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[doc(alias("ExecutionException", "CompletionException"))]
pub enum Error {
    /// The work, or the wait for it, was cancelled or timed out.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    /// The work panicked.
    #[error(transparent)]
    Panicked(Panic),
    /// The work was refused and never ran.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The work returned an error. Its message and its source are that error's own.
    #[error(transparent)]
    Failed(Cause),
}

impl Error {
    /// Wraps an error or a message. An `Error` is unwrapped rather than wrapped again, also from
    /// inside an [`io::Error`].
    ///
    /// A cancellation is [recognised](Cancelled::find) inside any wrapper. If the wrapper has no
    /// message of its own, the result is [`Error::Cancelled`]. Otherwise the wrapper is kept in
    /// [`Error::Failed`], and [`is_cancelled`](Self::is_cancelled) is true all the same.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self::from(error.into())
    }

    /// The error inside, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let inner: &(dyn std::error::Error + 'static) = match self {
            Self::Cancelled(cancelled) => cancelled,
            Self::Panicked(panic) => panic,
            Self::Rejected(rejection) => rejection,
            Self::Failed(cause) => &**cause,
        };
        inner.downcast_ref()
    }

    /// Whether this is a cancellation for any reason, or a failure that one caused.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation().is_some()
    }

    /// Whether this is a cancellation by a deadline, or a failure that one caused.
    pub fn is_timeout(&self) -> bool {
        self.cancellation().is_some_and(|cancelled| cancelled.is_timeout())
    }

    pub(crate) fn cancellation(&self) -> Option<Cancelled> {
        match self {
            Self::Cancelled(cancelled) => Some(*cancelled),
            Self::Failed(cause) => cause.0.cancellation,
            Self::Panicked(_) | Self::Rejected(_) => None,
        }
    }

    pub(crate) fn from_panic(payload: Payload) -> Self {
        Self::Panicked(Panic::new(payload))
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        let enclosed = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        if let Some(ours) = enclosed.unwrap_or(&*error).downcast_ref::<Self>() {
            return ours.clone();
        }
        match Cancelled::find(&*error) {
            Some(cancelled) if cancelled.is_all_of(&*error) => Self::Cancelled(cancelled),
            cancellation => Self::Failed(Cause(Arc::new(Failure { error, cancellation }))),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

/// A deadline becomes `TimedOut` and all else `Other`: never `Interrupted`, which std would retry.
impl From<Cancelled> for io::Error {
    fn from(cancelled: Cancelled) -> Self {
        let kind =
            if cancelled.is_timeout() { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
        Self::new(kind, cancelled)
    }
}

/// Keeps the kind of an enclosed `io::Error`.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Cancelled(cancelled) => cancelled.into(),
            other if other.is_timeout() => Self::new(io::ErrorKind::TimedOut, other),
            other => {
                let kind = other.downcast_ref().map_or(io::ErrorKind::Other, Self::kind);
                Self::new(kind, other)
            }
        }
    }
}

/// The error that some work returned. It dereferences to that error.
#[derive(Clone)]
pub struct Cause(Arc<Failure>);

struct Failure {
    error: BoxError,
    /// Looked for once, so that asking later runs none of the user's code.
    cancellation: Option<Cancelled>,
}

impl Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0.error
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.error, f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.error, f)
    }
}

/// Why work was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "RejectedExecutionException")]
pub enum Rejection {
    /// The executor or runtime takes no more work.
    #[error("rejected: the executor or runtime is shut down; submit work before shutting it down")]
    ShutDown,
    /// The process has been short of CPU or memory for too long.
    #[error("rejected: the process is overloaded; try again later")]
    Overloaded,
    /// As much work is in flight as the executor allows.
    #[error("rejected: too much work is in flight; try again later, or raise the cap")]
    AtCapacity,
    /// A [`Downstream`](crate::Downstream)'s circuit breaker is open.
    #[error("rejected: the circuit breaker of {downstream:?} is open; try again later")]
    CircuitOpen {
        /// The downstream's name.
        downstream: &'static str,
    },
    /// A [`Downstream`](crate::Downstream) is at its limit, and so is its queue.
    #[error("rejected: the queue for {downstream:?} is full; try again later, or raise max_queue")]
    QueueFull {
        /// The downstream's name.
        downstream: &'static str,
    },
    /// A [`Downstream`](crate::Downstream) is at its limit, and could not answer before the
    /// caller's deadline.
    #[error("rejected: {downstream:?} is too busy to answer before the deadline; try again later")]
    DeadlineTooClose {
        /// The downstream's name.
        downstream: &'static str,
    },
}

impl Rejection {
    /// The name of the [`Downstream`](crate::Downstream) that refused the call, if one did.
    pub const fn downstream(&self) -> Option<&'static str> {
        match *self {
            Self::ShutDown | Self::Overloaded | Self::AtCapacity => None,
            Self::CircuitOpen { downstream }
            | Self::QueueFull { downstream }
            | Self::DeadlineTooClose { downstream } => Some(downstream),
        }
    }
}

impl From<Rejection> for io::Error {
    fn from(rejection: Rejection) -> Self {
        Self::other(rejection)
    }
}
