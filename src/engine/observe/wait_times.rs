//! How long threads wait to run, once they are ready.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::engine::time::clock::Moment;

/// One wait in this many is timed, which spreads the cost of two clock readings. It is a prime, so
/// that a program's own cycles do not keep in step with it.
pub(crate) const SAMPLE_PERIOD: u32 = 127;

/// Four for each doubling of a `u32` of microseconds.
const BUCKETS: usize = 124;

/// When a wait began, in microseconds that wrap around after 71 minutes. Zero if it is not timed.
#[derive(Clone, Copy, Default)]
pub(crate) struct WaitStart(u32);

impl WaitStart {
    #[cold]
    pub(crate) fn ago(time: Duration) -> Self {
        let micros = (Moment::now().0 / 1000).wrapping_sub(time.as_micros() as u64);
        Self((micros as u32).max(1))
    }

    #[inline(always)]
    pub(crate) fn is_timed(self) -> bool {
        self.0 != 0
    }
}

/// One carrier's histogram. Only that carrier writes to it.
pub(crate) struct WaitCounts([AtomicU64; BUCKETS]);

impl WaitCounts {
    /// Called as a thread gets the carrier.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end(&self, start: WaitStart) {
        if start.is_timed() {
            self.add(WaitStart::ago(Duration::ZERO).0.wrapping_sub(start.0));
        }
    }

    #[cold]
    fn add(&self, micros: u32) {
        let shift = (micros | 4).ilog2() - 2;
        let count = &self.0[(4 * shift + (micros >> shift)) as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
    }
}

impl Default for WaitCounts {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; BUCKETS])
    }
}

/// A histogram of how long threads have waited for a carrier, after they were made or woken.
///
/// One such wait in 127 is timed, and a time is exact to a microsecond or to an eighth of its length.
/// The counts only grow, so use [`since`](Self::since) to see a recent period.
///
/// ```
/// use loomlet::diagnostics::metrics;
///
/// let before = metrics().wait_to_run;
/// for _ in 0..1000 {
///     loomlet::spawn(|| ()).join()?;
/// }
/// let waits = metrics().wait_to_run.since(&before);
/// println!("p99 is {:?}", waits.quantile(0.99).expect("some were timed"));
/// # Ok::<(), loomlet::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct WaitTimes(Box<[u64; BUCKETS]>);

impl WaitTimes {
    pub(crate) fn sum<'a>(carriers: impl Iterator<Item = &'a WaitCounts>) -> Self {
        let mut sum = Self::default();
        for carrier in carriers {
            sum.0.iter_mut().zip(&carrier.0).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
        sum
    }

    /// How many waits were timed.
    pub fn samples(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The time that `fraction` of the waits did not exceed, such as 0.99 for the 99th percentile.
    /// It is `None` if no wait was timed.
    ///
    /// # Panics
    ///
    /// If `fraction` is not between 0 and 1.
    #[track_caller]
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        assert!((0.0..=1.0).contains(&fraction), "a quantile is from 0 to 1, not {fraction}");
        let (rank, mut seen) = ((fraction * self.samples() as f64).ceil() as u64, 0);
        self.iter().find_map(|(time, count)| {
            seen += count;
            (seen >= rank).then_some(time)
        })
    }

    /// Each time that has been seen, shortest first, and how often.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, u64)> {
        let seen = self.0.iter().zip(0u64..).filter(|(count, _)| **count > 0);
        seen.map(|(&count, bucket)| {
            let shift = (bucket / 4).saturating_sub(1);
            let least = (bucket - 4 * shift) << shift;
            (Duration::from_micros(least + (1 << shift) / 2), count)
        })
    }

    /// The waits that were timed after `earlier`, a reading of the same runtime.
    pub fn since(&self, earlier: &Self) -> Self {
        Self(Box::new(std::array::from_fn(|at| self.0[at].saturating_sub(earlier.0[at]))))
    }
}

impl Default for WaitTimes {
    fn default() -> Self {
        Self(Box::new([0; BUCKETS]))
    }
}

impl fmt::Debug for WaitTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitTimes")
            .field("samples", &self.samples())
            .field("median", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(micros: impl IntoIterator<Item = u32>) -> WaitTimes {
        let counts = WaitCounts::default();
        micros.into_iter().for_each(|micros| counts.add(micros));
        WaitTimes::sum([&counts].into_iter())
    }

    #[test]
    fn a_time_comes_back_to_within_an_eighth() {
        for micros in (0..5000).chain((12..32).map(|bits| 1 << bits)).chain([u32::MAX]) {
            let read = histogram([micros]).quantile(1.0).unwrap().as_micros();
            assert!(read.abs_diff(micros.into()) <= u128::from(micros) / 8, "{micros}: {read}");
        }
    }

    #[test]
    fn quantiles_count_from_the_shortest() {
        let waits = histogram([1, 1, 2, 7]);
        let read = [0.0, 0.5, 0.75, 0.99].map(|it| waits.quantile(it).unwrap().as_micros());
        assert_eq!(read, [1, 1, 2, 7]);
        assert_eq!(waits.since(&histogram([1, 1])), histogram([2, 7]));
        assert_eq!(histogram([]).quantile(0.5), None);
    }
}
