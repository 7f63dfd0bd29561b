//! What the engine tells an operator: dumps, pinning reports and metrics.

mod deadlock;
mod dump;
mod json;
mod metrics;
mod pin;
mod signal;
mod survey;
mod symbols;
mod text;

pub use dump::{ThreadDump, ThreadInfo, WaitInfo};
pub use metrics::{CarrierMetrics, Metrics};
pub(super) use pin::PinReporter;
pub(super) use signal::dump_on_signal;
pub(super) use survey::register;
pub(crate) use survey::{dump_all, dump_one};
