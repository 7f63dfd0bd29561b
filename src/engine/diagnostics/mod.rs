//! What the engine tells an operator: dumps, pinning reports and metrics.

mod collect;
mod deadlock;
mod dump;
mod json;
mod metrics;
#[cfg(not(loomlet_loom))]
mod panic_hook;
mod pin;
mod signal;
mod text;

#[cfg(feature = "metrics")]
pub(crate) use collect::all_runtimes;
pub(crate) use collect::{dump_all, dump_one, register};
pub use dump::{ThreadDump, ThreadInfo, WaitInfo};
pub use metrics::{BlockingMetrics, CarrierMetrics, Metrics};
pub(crate) use pin::{PinReporter, Stall};
pub(crate) use signal::dump_on_signal;

// The models have no real threads for a hook to name.
#[cfg(not(loomlet_loom))]
crate::platform::before_main!(panic_hook::install);
