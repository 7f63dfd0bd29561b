//! Seeing what threads are doing: dumps, metrics and pinning reports.
//!
//! `docs/diagnostics.md` goes from "it hangs" to the line at fault.

#[cfg(feature = "metrics")]
mod export;

#[cfg(feature = "metrics")]
pub use export::export_metrics;

use crate::engine::{self, RuntimeHandle};
pub use crate::engine::{
    BlockingMetrics, CarrierMetrics, HoldCause, Metrics, PinEvent, ThreadDump, ThreadInfo,
    WaitInfo, WaitKind, WaitTimes,
};

/// Lists the threads of every runtime in the process, with what each waits for, its stack, and any
/// deadlocks among them. In a simulation it lists that simulation's threads.
///
/// The program keeps running. Called from an OS thread, it returns even if every carrier is stuck.
///
/// The thread that pins a carrier shows a stack if it waits in loomlet or, on Linux, in a system
/// call.
///
/// To take a dump from outside, set `LOOMLET_DUMP_SIGNAL` to `USR1`, `USR2`, `QUIT` or `HUP`, or on
/// Windows to `BREAK`. Like any signal, that one can make a system call fail with `EINTR`.
///
/// ```
/// use loomlet::{diagnostics, thread};
///
/// let name = thread::Builder::new().name("curious");
/// let dump = name.spawn(diagnostics::dump)?.join()?;
/// assert!(dump.to_string().contains("\"curious\""));
/// assert!(dump.to_json().starts_with('{'));
/// # Ok::<(), loomlet::Error>(())
/// ```
///
/// # Cancellation
///
/// It is ignored.
#[doc(alias("dumpThreads", "getAllStackTraces", "findDeadlockedThreads"))]
pub fn dump() -> ThreadDump {
    if engine::is_simulated() {
        engine::dump_one(&RuntimeHandle::current().0)
    } else {
        engine::dump_all()
    }
}

/// Stops debug builds from reporting a thread-local that is kept set or borrowed across a wait.
///
/// Use it for one that neighbours may safely share, such as a counter, or a buffer that is taken out
/// and put back. `name` is the path that the report gives, or any part of it between `::`, such as
/// the variable's own name or its crate's. It applies to the whole process.
///
/// The check runs on Linux, and compares the first 256 bytes of each variable. It does not see what
/// they point to, nor the thread-locals of C code, std, tokio itself and a few other well-known
/// crates.
///
/// ```
/// use std::cell::Cell;
///
/// thread_local!(static IN_FLIGHT: Cell<u32> = const { Cell::new(0) });
///
/// loomlet::diagnostics::allow_thread_local("IN_FLIGHT");
/// loomlet::testing::simulate(0, || {
///     IN_FLIGHT.set(IN_FLIGHT.get() + 1);
///     loomlet::yield_now().unwrap();
///     IN_FLIGHT.set(IN_FLIGHT.get() - 1);
/// });
/// ```
pub fn allow_thread_local(name: &str) {
    engine::thread_local_changes::allow(name);
}

/// The counters of the runtime that the caller's threads go to. It takes no lock of a carrier's,
/// and never waits.
///
/// ```
/// loomlet::spawn(|| ()).join()?;
/// assert!(loomlet::diagnostics::metrics().started >= 1);
/// # Ok::<(), loomlet::Error>(())
/// ```
pub fn metrics() -> Metrics {
    let of_runtime = RuntimeHandle::try_current().map(|handle| handle.0.metrics());
    Metrics { blocking: crate::blocking::metrics(), ..of_runtime.unwrap_or_default() }
}
