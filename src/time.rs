//! Sleeping, and reading the clock that sleeps and deadlines follow.

use std::time::{Duration, Instant};

use once_cell::sync::Lazy;

use crate::engine::{self, Moment};
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, park};

/// Waits for at least `duration`, without holding a carrier. A duration too large for the clock
/// means for ever.
///
/// # Cancellation
///
/// Ends early with the error, and fails in a cancelled region even for a duration of zero.
///
/// ```
/// loomlet::sleep(std::time::Duration::from_micros(200))?;
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
#[inline]
pub fn sleep(duration: Duration) -> Result<(), Cancelled> {
    let until = Moment::after(duration);
    checkpoint()?;
    if duration.is_zero() {
        return Ok(());
    }
    sleep_until(until)
}

#[inline]
pub(crate) fn sleep_until(until: Moment) -> Result<(), Cancelled> {
    loop {
        park(WaitKind::Sleep.wait().until(until))?;
        // If a deadline has passed too, the earlier of the two decides, however late this runs.
        if until.has_passed() && until <= engine::deadline() {
            return Ok(());
        }
    }
}

/// The current time: [`Instant::now`], except in a simulation, where it is the virtual clock's.
///
/// ```
/// use std::time::Duration;
///
/// let start = loomlet::time::now();
/// loomlet::sleep(Duration::from_millis(1))?;
/// assert!(loomlet::time::now() - start >= Duration::from_millis(1));
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
#[inline]
pub fn now() -> Instant {
    static VIRTUAL_EPOCH: Lazy<Instant> = Lazy::new(Instant::now);
    if engine::is_simulated() {
        *VIRTUAL_EPOCH + Moment::now().since(Moment::default())
    } else {
        Instant::now()
    }
}
