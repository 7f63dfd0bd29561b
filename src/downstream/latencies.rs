//! The latest latencies of a downstream, for telling whether a queued call can meet its deadline.

use std::time::Duration;

/// So few that a change in the service shows at once, and enough to outvote an outlier or two.
pub(super) const KEPT: usize = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Latencies {
    nanos: [u64; KEPT],
    count: usize,
}

/// Both are zero while nothing is known.
pub(super) struct Estimate {
    pub(super) median: Duration,
    /// About seven attempts in eight take no longer than this.
    pub(super) slow: Duration,
}

impl Latencies {
    pub(super) fn record(&mut self, latency: Duration) {
        self.nanos[self.count % KEPT] = u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX);
        self.count += 1;
    }

    pub(super) fn estimate(mut self) -> Estimate {
        let last = self.count.clamp(1, KEPT) - 1;
        self.nanos[..=last].sort_unstable();
        let at = |index: usize| Duration::from_nanos(self.nanos[index]);
        Estimate { median: at(last / 2), slow: at(last * 7 / 8) }
    }
}
