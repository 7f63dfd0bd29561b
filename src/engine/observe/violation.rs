//! Misuse that a simulation turns into a failed test, even if the thread at fault is detached.

use std::cell::RefCell;

use crate::engine::time::clock;

thread_local! {
    static FIRST: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Fails the simulation that runs on this OS thread, if any. The first message is the one shown.
pub(crate) fn record(message: &str) {
    if clock::is_simulated() {
        FIRST.with_borrow_mut(|first| _ = first.get_or_insert_with(|| message.to_owned()));
    }
}

/// What has been recorded on this OS thread.
pub(crate) fn take() -> Option<String> {
    FIRST.take()
}

/// Writes a line to standard error, where a test harness can capture it. Unlike `eprintln!`, it does
/// not panic if standard error is closed.
pub(crate) fn print(line: &str) {
    let ignoring_errors = std::fmt::from_fn(|f| f.write_str(&format!("{line}\n")).or(Ok(())));
    eprint!("{ignoring_errors}");
}
