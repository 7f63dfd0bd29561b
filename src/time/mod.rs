//! Sleeping, ticking, and reading the clock that sleeps and deadlines follow.

mod ticker;

mod clock_id;

use std::time::{Duration, Instant};

pub(crate) use clock_id::{ClockId, PerSimulation};

use crate::engine::{self, Moment};
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, park};

pub use ticker::Ticker;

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
    wait_until(until)
}

/// Waits until [`now`] has reached `instant`. Sleeping until each of a series of instants does not
/// drift, as a series of [`sleep`]s does.
///
/// # Cancellation
///
/// As for [`sleep`].
///
/// ```
/// use std::time::Duration;
/// use loomlet::time;
///
/// let wake_at = time::now() + Duration::from_millis(1);
/// time::sleep_until(wake_at)?;
/// assert!(time::now() >= wake_at);
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
#[inline]
pub fn sleep_until(instant: Instant) -> Result<(), Cancelled> {
    sleep(instant.saturating_duration_since(now()))
}

/// The time left until the earliest deadline that the caller is under, or `None` if there is none.
/// It is zero once that deadline has passed.
///
/// Use it to pass a deadline on to another service, in a header or a `statement_timeout`.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{time, timeout};
///
/// assert_eq!(time::remaining(), None);
/// let left = timeout(Duration::from_secs(5), time::remaining);
/// assert!(left.is_some_and(|left| left <= Duration::from_secs(5)));
/// ```
#[inline]
#[doc(alias = "deadline")]
pub fn remaining() -> Option<Duration> {
    engine::deadline().remaining()
}

#[inline]
pub(crate) fn wait_until(until: Moment) -> Result<(), Cancelled> {
    loop {
        park(WaitKind::Sleep.wait().until(until))?;
        // If a deadline has passed too, the earlier of the two decides, however late this runs.
        if until.has_passed() && until <= engine::deadline() {
            return Ok(());
        }
    }
}

/// The current time: [`Instant::now`], except in a simulation, where it is the virtual clock's.
/// That clock starts at the real time.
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
    engine::instant_now()
}
