//! Whether an OS thread spins before it sleeps.

use std::cell::Cell;
use std::time::Duration;

use crate::engine::time::clock::Moment;
use crate::engine::tuning::{OUTLIERS, SHORT_WAIT, SPIN};

/// A bit for each of an OS thread's last eight waits, set if it was long.
///
/// The thread spins only while wake-ups keep coming soon, so a lightly loaded program never does.
pub(crate) struct SpinHistory(Cell<u8>);

impl SpinHistory {
    /// For a thread that is expected to wait long, until it has shown otherwise.
    pub(crate) const fn of_long_waits() -> Self {
        Self(Cell::new(u8::MAX))
    }

    pub(crate) const fn of_short_waits() -> Self {
        Self(Cell::new(0))
    }

    /// When a wait that begins `now` should stop spinning.
    pub(crate) fn spin_until(&self, now: Moment) -> Moment {
        if self.0.get().count_ones() <= OUTLIERS { now + SPIN } else { now }
    }

    pub(crate) fn add(&self, waited: Duration) {
        self.0.update(|history| history << 1 | u8::from(waited >= SHORT_WAIT));
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_thread_spins_unless_two_of_its_last_eight_waits_were_long() {
        let history = SpinHistory::of_short_waits();
        let spin_after = |micros| {
            history.add(Duration::from_micros(micros));
            history.spin_until(Moment(0)).since(Moment(0)).as_micros()
        };
        assert_eq!([60, 60, 100, 100].map(spin_after), [40, 40, 40, 0]);
        assert_eq!([60; 7].map(spin_after), [0, 0, 0, 0, 0, 0, 40]);
    }
}
