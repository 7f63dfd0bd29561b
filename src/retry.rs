//! Trying again, after pauses that grow.

use std::time::Duration;

use crate::error::Cancelled;
use crate::lowlevel::checkpoint;
use crate::time::{self, sleep};

/// How often [`retry`] or a [`Downstream`](crate::Downstream) tries, and how long it pauses in
/// between.
///
/// The default is 5 attempts, with pauses that double from 100 ms to at most 30 s, and jitter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Backoff {
    pub(crate) attempts: u32,
    first_delay: Duration,
    max_delay: Duration,
    factor: f64,
    jitter: f64,
}

impl Backoff {
    /// The default.
    pub const fn new() -> Self {
        Self {
            attempts: 5,
            first_delay: Duration::from_millis(100),
            max_delay: Duration::from_secs(30),
            factor: 2.0,
            jitter: 0.5,
        }
    }

    /// Sets the most attempts, the first included.
    ///
    /// # Panics
    ///
    /// If that is zero.
    #[track_caller]
    pub const fn attempts(self, attempts: u32) -> Self {
        assert!(attempts > 0, "0 attempts would give no result; use 1 or more");
        Self { attempts, ..self }
    }

    /// Sets the first pause and the longest.
    ///
    /// # Panics
    ///
    /// If the first is the longer.
    #[track_caller]
    pub const fn delays(self, first: Duration, max: Duration) -> Self {
        assert!(
            first.as_nanos() <= max.as_nanos(),
            "the first delay exceeds the longest; swap them"
        );
        Self { first_delay: first, max_delay: max, ..self }
    }

    /// Sets how many times longer each pause is than the last.
    ///
    /// # Panics
    ///
    /// Unless it is finite and at least 1.
    #[track_caller]
    pub const fn factor(self, factor: f64) -> Self {
        assert!(factor >= 1.0 && factor.is_finite(), "a backoff factor is finite, and 1 or more");
        Self { factor, ..self }
    }

    /// Sets the largest share of each pause that is cut off at random, so that callers who failed
    /// together do not come back together. The default is 0.5.
    ///
    /// # Panics
    ///
    /// Unless it is from 0 to 1.
    #[track_caller]
    pub const fn jitter(self, jitter: f64) -> Self {
        assert!(jitter >= 0.0 && jitter <= 1.0, "jitter is a share of the pause, from 0 to 1");
        Self { jitter, ..self }
    }

    /// The pauses between attempts. They end early at one that would outlast the caller's deadline.
    pub(crate) fn pauses(self) -> impl Iterator<Item = Duration> {
        let grow = move |delay: &Duration| Some(scale(*delay, self.factor).min(self.max_delay));
        std::iter::successors(Some(self.first_delay), grow)
            .map(move |delay| scale(delay, 1.0 - self.jitter * fastrand::f64()))
            .take(self.attempts as usize - 1)
            .take_while(|pause| time::remaining().is_none_or(|left| *pause < left))
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new()
    }
}

fn scale(delay: Duration, by: f64) -> Duration {
    Duration::try_from_secs_f64(delay.as_secs_f64() * by).unwrap_or(Duration::MAX)
}

/// Calls `attempt` until it succeeds, fails with an error that is not `worth_retrying`, or has used
/// up its attempts, and gives the last result.
///
/// A [`timeout`](crate::timeout) around this bounds all attempts together, and one inside `attempt`
/// bounds each. No pause begins that would outlast the deadline: the last error is returned at once.
///
/// To call another service, prefer a [`Downstream`](crate::Downstream), whose retries share a budget
/// and so cannot multiply the load in an outage.
///
/// ```
/// use std::io::{self, ErrorKind};
/// use std::time::Duration;
/// use loomlet::{Backoff, retry};
///
/// let mut replies = [Err(ErrorKind::ConnectionReset.into()), Ok("pong")].into_iter();
/// let backoff = Backoff::new().delays(Duration::from_millis(1), Duration::from_secs(1));
/// let is_transient = |error: &io::Error| error.kind() == ErrorKind::ConnectionReset;
/// assert_eq!(retry(backoff, is_transient, || replies.next().unwrap())?, "pong");
/// # Ok::<(), io::Error>(())
/// ```
///
/// # Cancellation
///
/// Ends a pause with [`Cancelled`], and no attempt starts in a cancelled region.
pub fn retry<T, E: From<Cancelled>>(
    backoff: Backoff,
    mut worth_retrying: impl FnMut(&E) -> bool,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let mut pauses = backoff.pauses();
    loop {
        checkpoint()?;
        let pause = match attempt() {
            Err(error) if worth_retrying(&error) => pauses.next().ok_or(error)?,
            result => return result,
        };
        sleep(pause)?;
    }
}
