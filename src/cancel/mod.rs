//! Deadlines, shields and checks: the calls that shape and read the current region.

mod hook;
mod misuse;
#[cfg(feature = "signal")]
mod signal;
mod token;

use std::time::{Duration, Instant};

use crate::engine::{self, Moment, Region};
use crate::error::Cancelled;

pub use hook::on_cancel;
#[cfg(feature = "signal")]
pub use signal::shutdown_signal;
pub use token::CancelToken;

/// Runs `f` under a deadline, and returns whatever it returns.
///
/// Once the time is up, every call inside that can wait fails with [`Cancelled`], in subtasks too.
/// Nothing is interrupted by force, so a result that is ready late is still returned. Deadlines
/// nest, and the earliest wins. A duration too large for the clock means never.
///
/// A future that `f` returns runs later, with no deadline. Wait for it inside `f`, with
/// [`block_on`](crate::block_on).
///
/// ```
/// use std::time::Duration;
/// use loomlet::{sleep, timeout};
///
/// let slept = timeout(Duration::from_millis(1), || sleep(Duration::from_secs(60)));
/// assert!(slept.unwrap_err().is_timeout());
/// ```
#[inline]
#[track_caller]
pub fn timeout<R>(limit: Duration, f: impl FnOnce() -> R) -> R {
    misuse::warn_if_deferred::<R>();
    Region::nested(Moment::after(limit), f)
}

/// Like [`timeout`], with the deadline given as an instant of [`time::now`](crate::time::now).
///
/// ```
/// use std::time::Duration;
/// use loomlet::{sleep, time, timeout_at};
///
/// let deadline = time::now() + Duration::from_millis(1);
/// assert!(timeout_at(deadline, || sleep(Duration::MAX)).unwrap_err().is_timeout());
/// ```
#[inline]
#[track_caller]
#[doc(alias = "WithDeadline")]
pub fn timeout_at<R>(deadline: Instant, f: impl FnOnce() -> R) -> R {
    timeout(deadline.saturating_duration_since(crate::time::now()), f)
}

/// Runs `f` out of the reach of all cancellation and deadlines around it, for clean-up that must
/// finish. Put a [`timeout`] inside to bound it.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{shield, timeout, yield_now};
///
/// timeout(Duration::ZERO, || {
///     assert!(yield_now().is_err());
///     assert!(shield(yield_now).is_ok());
/// });
/// ```
#[inline]
#[doc(alias("acquireUninterruptibly", "awaitUninterruptibly"))]
pub fn shield<R>(f: impl FnOnce() -> R) -> R {
    Region::shielded(f)
}

/// Fails if the current region is cancelled or past its deadline. It never waits or yields, and
/// costs a few nanoseconds, so long computations can call it often.
///
/// ```
/// use loomlet::{Cancelled, check_cancelled};
///
/// fn checksum(blocks: &[Vec<u8>]) -> Result<u64, Cancelled> {
///     blocks.iter().try_fold(0, |sum, block| {
///         check_cancelled()?;
///         Ok(sum + block.iter().map(|&byte| u64::from(byte)).sum::<u64>())
///     })
/// }
/// assert_eq!(checksum(&[vec![1, 2]]), Ok(3));
/// ```
#[inline]
#[doc(alias("isInterrupted", "interrupted"))]
pub fn check_cancelled() -> Result<(), Cancelled> {
    engine::check()
}
