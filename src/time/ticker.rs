//! Periodic work.

use std::time::{Duration, Instant};

use super::{now, sleep};
use crate::error::Cancelled;

/// Ticks once in each period, on a fixed schedule.
///
/// The time that the work takes does not make it drift. If the caller is late, one tick comes at
/// once, the others that it missed are skipped, and the schedule goes on as before. A ticker uses
/// no thread, follows the [virtual clock](crate::testing::simulate), and can be a case of a
/// [`Select`](crate::channel::Select::tick).
///
/// ```
/// use std::time::Duration;
/// use loomlet::{Cancelled, sleep, testing::simulate, time::{self, Ticker}};
///
/// let took = simulate(0, || -> Result<_, Cancelled> {
///     let (start, mut ticker) = (time::now(), Ticker::new(Duration::from_secs(10)));
///     for _ in 0..6 {
///         ticker.tick()?;
///         sleep(Duration::from_secs(3))?; // the work
///     }
///     Ok(time::now() - start)
/// })?;
/// assert_eq!(took, Duration::from_secs(63));
/// # Ok::<(), Cancelled>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias("interval", "Interval", "scheduleAtFixedRate"))]
pub struct Ticker {
    /// `None` if it is too far off for the clock.
    next: Option<Instant>,
    period: Duration,
}

impl Ticker {
    /// A ticker whose first tick is one `period` from now. A period too large for the clock means
    /// never.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn new(period: Duration) -> Self {
        let mut ticker = Self::starting_at(now(), period);
        ticker.reset();
        ticker
    }

    /// A ticker whose first tick is at `first`. Pass [`time::now()`](now) to tick at once.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn starting_at(first: Instant, period: Duration) -> Self {
        assert!(!period.is_zero(), "a Ticker needs a period that is longer than zero");
        Self { next: Some(first), period }
    }

    /// Waits for the next tick, and gives the time that it was due. After missed ticks, that is the
    /// time of the latest one.
    ///
    /// # Cancellation
    ///
    /// Fails without using up a tick, even if one is due.
    pub fn tick(&mut self) -> Result<Instant, Cancelled> {
        loop {
            sleep(self.remaining())?;
            if let Some(due) = self.try_tick() {
                return Ok(due);
            }
        }
    }

    /// Takes a tick if one is due. It never waits.
    pub fn try_tick(&mut self) -> Option<Instant> {
        let now = now();
        // On Windows, `checked_duration_since` takes an instant that is slightly later for the same.
        let late = now - self.next.filter(|next| *next <= now)?;
        let due = now - Duration::from_nanos_u128(late.as_nanos() % self.period.as_nanos());
        self.next = due.checked_add(self.period);
        Some(due)
    }

    /// Starts the schedule again, with the next tick one period from now.
    pub fn reset(&mut self) {
        self.next = now().checked_add(self.period);
    }

    /// The time until the next tick, which is zero if one is due.
    pub fn remaining(&self) -> Duration {
        self.next.map_or(Duration::MAX, |next| next.saturating_duration_since(now()))
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        self.period
    }
}
