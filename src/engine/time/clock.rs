//! Time as the engine counts it: real, or virtual in a simulation.

use std::cell::Cell;
use std::ops::Add;
use std::time::{Duration, Instant};

use crate::platform;

/// How far the cheap, coarse clock may lag, in nanoseconds. A deadline that it puts further off than
/// this has certainly not passed.
const COARSE_ERROR: u64 = 50_000_000;

thread_local! {
    static VIRTUAL_NOW: Cell<Option<Moment>> = const { Cell::new(None) };
    /// When the virtual clock started, in both forms.
    static VIRTUAL_START: Cell<Option<(Moment, Instant)>> = const { Cell::new(None) };
    static RECENT: Cell<Moment> = const { Cell::new(Moment(0)) };
}

/// A point on the monotonic clock, in nanoseconds. Adding saturates at [`Moment::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) u64);

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        VIRTUAL_NOW.get().unwrap_or_else(|| Self(platform::monotonic_nanos()))
    }

    /// Reads the clock, and remembers the reading for [`recent`](Self::recent).
    #[inline]
    pub(crate) fn refresh() -> Self {
        RECENT.set(Self::now());
        RECENT.get()
    }

    /// This OS thread's last `refresh`. On a carrier it is a few milliseconds old at most.
    #[inline]
    pub(crate) fn recent() -> Self {
        RECENT.get()
    }

    #[inline]
    pub(crate) fn after(delay: Duration) -> Self {
        Self::now() + delay
    }

    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self != Self::NEVER && self.is_due()
    }

    fn is_due(self) -> bool {
        match VIRTUAL_NOW.get() {
            Some(now) => self <= now,
            None => {
                self.0 <= platform::coarse_nanos() + COARSE_ERROR
                    && self.0 <= platform::monotonic_nanos()
            }
        }
    }

    /// The time from `earlier` to this moment, or zero.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The time left, or `None` for [`Moment::NEVER`].
    pub(crate) fn remaining(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| self.since(Self::now()))
    }

    /// Calls `sleep`, which blocks the OS thread, with a timeout that ends at this moment or a little
    /// sooner. The timeout is `None` for [`Moment::NEVER`].
    pub(crate) fn sleep_until(self, sleep: impl FnOnce(Option<Duration>)) {
        match self.remaining() {
            Some(time) => platform::sleep_punctually(time, |time| sleep(Some(time))),
            None => sleep(None),
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// Whether this OS thread runs on a virtual clock.
#[inline]
pub(crate) fn is_simulated() -> bool {
    VIRTUAL_NOW.get().is_some()
}

/// The time as users see it.
#[inline]
pub(crate) fn instant_now() -> Instant {
    match VIRTUAL_START.get() {
        Some((start, instant)) => instant + Moment::now().since(start),
        None => Instant::now(),
    }
}

/// Puts this OS thread on a virtual clock, and gives its first reading. That is the real time, so
/// that times from before the simulation keep their meaning in it.
pub(crate) fn start_virtual() -> Moment {
    let start = Moment::now();
    VIRTUAL_START.set(Some((start, Instant::now())));
    set_virtual(start);
    start
}

/// Puts this OS thread on a virtual clock, which reads `now` until it is set again.
pub(crate) fn set_virtual(now: Moment) {
    VIRTUAL_NOW.set(Some(now));
}
