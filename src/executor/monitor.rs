//! The loop that samples the load, and trips and resets an executor.

use std::io::{self, Write};
use std::time::Duration;

use super::load::{Load, ProcessSampler};
use super::shared::Shared;
use crate::engine::Site;
use crate::error::{Error, catch};
use crate::shim::Ordering::Relaxed;
use crate::{sleep, unhandled};

/// What an [`OverloadRejectingExecutor`](super::OverloadRejectingExecutor) reports.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum OverloadEvent {
    /// It has begun to refuse tasks.
    Tripped(OverloadStatus),
    /// It accepts tasks again.
    Recovered(OverloadStatus),
    /// It has taken a sample. This follows any change of state that the sample made.
    Heartbeat(OverloadStatus),
}

/// An [`OverloadRejectingExecutor`](super::OverloadRejectingExecutor)'s state at one sample.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct OverloadStatus {
    /// The sample.
    pub load: Load,
    /// Whether tasks are refused for overload.
    pub is_overloaded: bool,
    /// How many tasks have been accepted and have not ended.
    pub in_flight: usize,
    /// How many tasks it has refused so far, for overload or at the cap.
    pub rejected: u64,
}

pub(super) struct Monitor {
    pub(super) thresholds: Load,
    pub(super) period: Duration,
    pub(super) samples_to_trip: u32,
    /// `None` for the process's own load.
    pub(super) sampler: Option<Box<dyn FnMut() -> Load + Send>>,
    pub(super) listener: Box<dyn FnMut(OverloadEvent) + Send>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            thresholds: Load { cpu: 0.99, memory: 0.99 },
            period: Duration::from_secs(1),
            samples_to_trip: 5,
            sampler: None,
            listener: Box::new(print_changes),
        }
    }
}

impl Monitor {
    /// Samples until the caller is cancelled, or the executor has drained.
    pub(super) fn run(mut self, shared: &Shared, site: Site) {
        let mut sampler = self.sampler.unwrap_or_else(|| {
            let mut process = ProcessSampler::new();
            Box::new(move || process.sample())
        });
        let mut streak = 0;
        while sleep(self.period).is_ok() && !shared.in_flight.count().is_drained() {
            let load = guarded(site, &mut sampler);
            let is_high = load.cpu > self.thresholds.cpu || load.memory > self.thresholds.memory;
            streak = if is_high { self.samples_to_trip.min(streak + 1) } else { 0 };
            let is_overloaded = streak == self.samples_to_trip;
            let has_changed = shared.is_overloaded.swap(is_overloaded, Relaxed) != is_overloaded;

            let (in_flight, rejected) =
                (shared.in_flight.count().in_flight, shared.shed.load(Relaxed));
            let status = OverloadStatus { load, is_overloaded, in_flight, rejected };
            let change =
                if is_overloaded { OverloadEvent::Tripped } else { OverloadEvent::Recovered };
            let events =
                [has_changed.then(|| change(status)), Some(OverloadEvent::Heartbeat(status))];
            for event in events.into_iter().flatten() {
                guarded(site, || (self.listener)(event));
            }
        }
    }
}

/// Runs user code whose panic must not end the sampling, which could leave the executor tripped.
fn guarded<R: Default>(site: Site, f: impl FnOnce() -> R) -> R {
    catch(f).unwrap_or_else(|panic| {
        unhandled::report(&Error::from_panic(panic), site);
        R::default()
    })
}

fn print_changes(event: OverloadEvent) {
    let (change, status) = match event {
        OverloadEvent::Tripped(status) => ("is overloaded, and refuses new tasks", status),
        OverloadEvent::Recovered(status) => ("accepts tasks again", status),
        OverloadEvent::Heartbeat(_) => return,
    };
    _ = writeln!(io::stderr(), "loomlet: an executor {change} ({})", status.load);
}
