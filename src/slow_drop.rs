//! Waiting in a destructor, where a wait that does not end would otherwise be a silent hang.

use std::io::Write;
use std::time::Duration;

use crate::error::Cancelled;
use crate::{check_cancelled, engine, timeout};

/// How long a drop waits before it says what for.
const REPORT_AFTER: Duration = Duration::from_secs(5);

/// Calls `wait`. If that takes long, prints what `describe` gives, once, and calls it again.
///
/// Nothing is printed in a simulation, whose own limits find a wait that does not end.
pub(crate) fn wait_and_report(
    wait: impl Fn() -> Result<(), Cancelled>,
    describe: impl FnOnce() -> String,
) -> Result<(), Cancelled> {
    if !engine::is_simulated() {
        if timeout(REPORT_AFTER, &wait).is_ok() {
            return Ok(());
        }
        check_cancelled()?;
        let report = format!("loomlet: a drop has waited {REPORT_AFTER:?} for {}", describe());
        _ = std::io::stderr().write_all(report.as_bytes());
    }
    wait()
}
