//! Finding a [`Cancelled`] inside another error.
//!
//! Following `source` is not enough. A boxed `anyhow::Error`, an `#[error(transparent)]` variant and
//! ureq's errors cannot be downcast to what they hold, and do not give it as their source. All they
//! do with it is print it. So a `Cancelled` ends its message with a *marker*: an empty string whose
//! address gives the reason. An ordinary writer sees nothing, and no text can pass for a marker.

use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::io;

use super::{CancelReason, Cancelled, Error};

/// Ends the search in a chain of sources that is a cycle.
const MAX_DEPTH: usize = 128;

/// The marker for a reason starts at the index that is the reason's code.
static MARKERS: [u8; 16] = [0; 16];

impl Cancelled {
    /// The cancellation that `error` is, or was caused by.
    ///
    /// It looks through [`source`](StdError::source) chains of up to 128 errors, [`io::Error`],
    /// [`Error`], anyhow, thiserror's `transparent`, ureq's errors, and any other wrapper whose
    /// message ends by printing the error that it holds. It cannot find one that was turned into
    /// a string.
    ///
    /// ```
    /// use std::time::Duration;
    /// use anyhow::Context;
    /// use loomlet::{Cancelled, sleep, timeout};
    ///
    /// let error = timeout(Duration::ZERO, || sleep(Duration::MAX)).context("no stock level");
    /// let cancelled = Cancelled::find(error.unwrap_err().as_ref());
    /// assert!(cancelled.is_some_and(|cancelled| cancelled.is_timeout()));
    /// ```
    pub fn find(mut error: &(dyn StdError + 'static)) -> Option<Self> {
        for _ in 0..MAX_DEPTH {
            if let Some(cancelled) = error.downcast_ref::<Self>() {
                return Some(*cancelled);
            }
            if let Some(ours) = error.downcast_ref::<Error>() {
                return ours.cancellation();
            }
            // The source of an `io::Error` skips the error that it holds.
            error = match (error.downcast_ref::<io::Error>(), error.source()) {
                (Some(io), _) => io.get_ref()?,
                (None, Some(source)) => source,
                (None, None) => return Message::of(error).ends_with,
            };
        }
        None
    }

    /// Whether `wrapper`, which holds this cancellation, says nothing more than it does.
    pub(super) fn is_all_of(self, wrapper: &dyn StdError) -> bool {
        let message = Message::of(wrapper);
        message.ends_with == Some(self) && message.length == Message::of(&self).length
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cancelled: {}", self.reason)?;
        let marker = &MARKERS[self.reason as usize..][..0];
        f.write_str(str::from_utf8(marker).unwrap_or_default())
    }
}

/// What printing an error shows.
#[derive(Default)]
struct Message {
    length: usize,
    ends_with: Option<Cancelled>,
}

impl Message {
    fn of(error: &dyn StdError) -> Self {
        let mut message = Self::default();
        _ = write!(message, "{error}");
        message
    }
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if text.is_empty() {
            let code = text.as_ptr().addr().wrapping_sub(MARKERS.as_ptr().addr());
            let reason = u8::try_from(code).ok().and_then(CancelReason::from_code);
            self.ends_with = reason.map(Cancelled::from).or(self.ends_with);
        } else {
            *self = Self { length: self.length + text.len(), ends_with: None };
        }
        Ok(())
    }
}
