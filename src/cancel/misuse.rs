//! Noticing a `timeout` around a closure that only makes a future.

use std::io::Write;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Warns, once in a process, if `R` is the type of an `async` block, an `async fn` or a closure.
///
/// No bound can say "not a future", so this goes by the type's name. An optimised build decides it
/// while compiling.
#[inline]
#[track_caller]
pub(super) fn warn_if_deferred<R>() {
    if std::any::type_name::<R>().ends_with("{{closure}}") {
        warn(Location::caller());
    }
}

#[cold]
fn warn(site: &Location<'_>) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if !HAS_WARNED.swap(true, Relaxed) {
        let warning = format!(
            "loomlet: the timeout at {site} returns a future or a closure, which will run with no \
             deadline; use `timeout(limit, || block_on(future))`, or in async code \
             `tokio::time::timeout`\n"
        );
        _ = std::io::stderr().write_all(warning.as_bytes());
    }
}
