//! Why an item was not sent or received.

use std::{fmt, io};

use crate::engine::FailureOrder;
use crate::error::{Cancelled, Error};

/// Why [`send`](super::Sender::send) failed. It holds the item.
///
/// To use `send(item)?` with an error type of your own, say once what this error becomes:
///
/// ```
/// use loomlet::{Cancelled, channel::{SendError, Sender}};
///
/// #[derive(Debug, thiserror::Error)]
/// enum JobError {
///     #[error(transparent)]
///     Cancelled(#[from] Cancelled),
///     #[error("the next stage has stopped")]
///     Closed,
/// }
///
/// impl<T> From<SendError<T>> for JobError {
///     fn from(error: SendError<T>) -> Self {
///         match error {
///             SendError::Closed(_) => Self::Closed,
///             SendError::Cancelled(_, cancelled) => cancelled.into(),
///         }
///     }
/// }
///
/// fn produce(rows: &Sender<u32>) -> Result<(), JobError> {
///     Ok(rows.send(1)?)
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SendError<T> {
    /// The channel is closed.
    #[error("the channel is closed")]
    Closed(T),
    /// The sender was cancelled first.
    #[error("{1}")]
    Cancelled(T, Cancelled),
}

/// Why [`try_send`](super::Sender::try_send) failed. It holds the item.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TrySendError<T> {
    /// There is no room, and no receiver waits.
    #[error("the channel is full")]
    Full(T),
    /// The channel is closed.
    #[error("the channel is closed")]
    Closed(T),
}

/// Why [`recv`](super::Receiver::recv) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecvError {
    /// The channel is closed and empty.
    #[error("the channel is closed")]
    Closed,
    /// The receiver was cancelled first.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// Why [`try_recv`](super::Receiver::try_recv) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TryRecvError {
    /// There is no item yet.
    #[error("the channel is empty")]
    Empty,
    /// The channel is closed and empty.
    #[error("the channel is closed")]
    Closed,
}

impl RecvError {
    /// The error of a receiver whose wait was ended by a close.
    pub(super) fn closed() -> Self {
        FailureOrder::saw_close();
        Self::Closed
    }
}

impl<T> SendError<T> {
    /// The error of a sender whose wait was ended by a close.
    pub(super) fn closed(item: T) -> Self {
        FailureOrder::saw_close();
        Self::Closed(item)
    }

    /// The item that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Closed(item) | Self::Cancelled(item, _)) = self;
        item
    }

    /// The same error, with its item dropped. `anyhow::Error` and [`BoxError`](crate::BoxError)
    /// need this if the item borrows, or is not `Sync`.
    ///
    /// ```
    /// use loomlet::channel::{SendError, Sender};
    ///
    /// fn pass_on<'a>(line: &'a str, lines: &Sender<&'a str>) -> anyhow::Result<()> {
    ///     Ok(lines.send(line).map_err(SendError::without_item)?)
    /// }
    /// ```
    pub fn without_item(self) -> SendError<()> {
        match self {
            Self::Closed(_) => SendError::Closed(()),
            Self::Cancelled(_, cancelled) => SendError::Cancelled((), cancelled),
        }
    }
}

impl<T> TrySendError<T> {
    /// The item that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(item) | Self::Closed(item)) = self;
        item
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(_) => f.write_str("Closed(..)"),
            Self::Cancelled(_, cancelled) => write!(f, "Cancelled(.., {cancelled:?})"),
        }
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Closed(_) => "Closed(..)",
        })
    }
}

/// Drops the item. A cancellation stays one.
impl<T> From<SendError<T>> for Error {
    fn from(error: SendError<T>) -> Self {
        match error {
            SendError::Closed(_) => Self::new(SendError::Closed(())),
            SendError::Cancelled(_, cancelled) => cancelled.into(),
        }
    }
}

/// A cancellation stays one.
impl From<RecvError> for Error {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::Closed => Self::new(error),
            RecvError::Cancelled(cancelled) => cancelled.into(),
        }
    }
}

/// Drops the item. A closed channel is a `BrokenPipe`.
impl<T> From<SendError<T>> for io::Error {
    fn from(error: SendError<T>) -> Self {
        match error {
            SendError::Closed(_) => Self::new(io::ErrorKind::BrokenPipe, SendError::Closed(())),
            SendError::Cancelled(_, cancelled) => cancelled.into(),
        }
    }
}

/// A closed channel is an `UnexpectedEof`.
impl From<RecvError> for io::Error {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::Closed => Self::new(io::ErrorKind::UnexpectedEof, error),
            RecvError::Cancelled(cancelled) => cancelled.into(),
        }
    }
}
