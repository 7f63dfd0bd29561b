//! A runtime's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::pool::Pool;
use crate::engine::station::Station;

/// A runtime's counters and gauges. They are read one by one with no lock, and a busy carrier
/// publishes some only every millisecond, so they need not add up exactly.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Threads that have started and not ended.
    pub live: u64,
    /// Those of them that wait.
    pub parked: u64,
    /// Threads that have not started.
    pub queued: u64,
    /// Threads that have ever started.
    pub started: u64,
    /// Threads that have ever ended.
    pub finished: u64,
    /// Unstarted threads that an idle carrier has ever taken from another.
    pub steals: u64,
    /// Carriers beyond the parallelism, standing in for blocked ones or waiting to leave.
    pub spares: usize,
    /// Times that a thread has held its carrier past the threshold while others waited.
    pub pin_events: u64,
    /// Stacks that take memory, in use or kept for reuse. Each takes the pages that it has touched.
    pub stacks: u64,
    /// The address space that those stacks reserve, in bytes.
    pub stack_bytes_reserved: u64,
    /// Each carrier that there is now.
    pub carriers: Vec<CarrierMetrics>,
}

/// One carrier's share of the [`Metrics`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CarrierMetrics {
    /// Its index, as dumps and reports give it. A spare continues the counts of an earlier one.
    pub index: usize,
    /// Its threads that have started and not ended.
    pub live: u64,
    /// The time that it has spent on threads, up to their last switch.
    pub busy: Duration,
}

impl Pool {
    pub(crate) fn metrics(&self) -> Metrics {
        let sum =
            |read: &dyn Fn(&Station) -> u64| self.stations().map(|station| read(station)).sum();
        let staffed = self.stations().filter(|station| station.host().is_some());
        let carriers: Vec<_> = staffed
            .map(|station| CarrierMetrics {
                index: station.index,
                live: station.live(),
                busy: Duration::from_nanos(station.progress.busy_nanos.get()),
            })
            .collect();
        let awake = |station: &Station| {
            station.progress.ready.get() + u64::from(station.progress.activity().running.is_some())
        };
        Metrics {
            live: sum(&Station::live),
            parked: sum(&|station| station.live().saturating_sub(awake(station))),
            queued: self.backlog() as u64,
            started: sum(&|station| station.progress.started.get()),
            finished: sum(&|station| station.progress.finished.get()),
            steals: sum(&|station| station.progress.stolen.get()),
            spares: carriers.len().saturating_sub(self.config.parallelism),
            pin_events: self.pin_events.load(Relaxed),
            stacks: sum(&|station| station.progress.stacks.get()),
            stack_bytes_reserved: sum(&|station| station.progress.stack_bytes.get()),
            carriers,
        }
    }
}
