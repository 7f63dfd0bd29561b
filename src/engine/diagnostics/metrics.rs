//! A runtime's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::observe::wait_times::WaitTimes;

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
    /// The time that all carriers, past and present, have spent on threads and tokio tasks.
    pub busy: Duration,
    /// How long threads wait for a carrier. It is the first figure to rise under overload.
    pub wait_to_run: WaitTimes,
    /// Each carrier that there is now.
    pub carriers: Vec<CarrierMetrics>,
    /// The pool for [`blocking`](crate::blocking()) calls, which every runtime of the process shares.
    pub blocking: BlockingMetrics,
}

/// The gauges of the pool for [`blocking`](crate::blocking()) calls and files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockingMetrics {
    /// Its OS threads, busy or idle.
    pub threads: usize,
    /// Calls that have started and not returned.
    pub running: usize,
    /// Calls that wait for a thread.
    pub queued: usize,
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

impl RuntimeState {
    pub(crate) fn metrics(&self) -> Metrics {
        let sum = |read: &dyn Fn(&Remote) -> u64| self.remotes().map(|remote| read(remote)).sum();
        let running = self.remotes().filter(|remote| remote.os_thread().is_some());
        let carriers: Vec<_> = running
            .map(|remote| CarrierMetrics {
                index: remote.index,
                live: remote.live(),
                busy: Duration::from_nanos(remote.progress.busy_nanos.get()),
            })
            .collect();
        let awake = |remote: &Remote| {
            remote.progress.ready.get() + u64::from(remote.progress.activity().running.is_some())
        };
        Metrics {
            live: sum(&Remote::live),
            parked: sum(&|remote| remote.live().saturating_sub(awake(remote))),
            queued: self.backlog() as u64,
            started: sum(&|remote| remote.progress.started.get()),
            finished: sum(&|remote| remote.progress.finished.get()),
            steals: sum(&|remote| remote.progress.stolen.get()),
            spares: carriers.len().saturating_sub(self.config.parallelism),
            pin_events: self.pin_events.load(Relaxed),
            stacks: sum(&|remote| remote.progress.stacks.get()),
            stack_bytes_reserved: sum(&|remote| remote.progress.stack_bytes.get()),
            busy: Duration::from_nanos(sum(&|remote| remote.progress.busy_nanos.get())),
            wait_to_run: WaitTimes::sum(self.remotes().map(|remote| &*remote.waits)),
            carriers,
            blocking: BlockingMetrics::default(),
        }
    }
}
