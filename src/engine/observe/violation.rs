//! Misuse that a simulation turns into a failed test, even if the thread at fault is detached.

use std::sync::{Arc, OnceLock};

use crate::engine::time::clock;

thread_local! {
    static FIRST: Arc<OnceLock<String>> = Arc::default();
}

/// Fails the simulation that runs on this OS thread, if any. The first message is the one shown.
pub(crate) fn record(message: &str) {
    if clock::is_simulated() {
        first().get_or_init(|| message.to_owned());
    }
}

/// Where this OS thread's first violation goes. It can be read after the thread has ended.
pub(crate) fn first() -> Arc<OnceLock<String>> {
    FIRST.try_with(Arc::clone).unwrap_or_default()
}

/// Writes a line to standard error, where a test harness can capture it. Unlike `eprintln!`, it does
/// not panic if standard error is closed.
pub(crate) fn print(line: &str) {
    let ignoring_errors = std::fmt::from_fn(|f| f.write_str(&format!("{line}\n")).or(Ok(())));
    eprint!("{ignoring_errors}");
}
