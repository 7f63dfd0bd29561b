//! Runtimes of one's own, and setting up the default one.

mod builder;
mod handle;

use std::panic::Location;
use std::time::Duration;

pub use builder::{BuildError, RuntimeBuilder};
pub use handle::RuntimeHandle;

use crate::blocking::still_running;
use crate::cancel::{shield, timeout};
use crate::engine::{Metrics, ThreadDump};
use crate::lowlevel::{WaitKind, wait_for};
use crate::platform::{is_in_exit_callback, is_process_exiting};
use crate::slow_drop::wait_and_report;
use crate::thread::{JoinHandle, is_virtual};

/// A set of carriers, the OS threads that virtual threads run on.
///
/// Most programs need none of their own: a default runtime starts on first use. Dropping a runtime
/// refuses new threads, cancels the rest, and waits for them to end; dropped by one of its own
/// threads, it does not wait. After five seconds it prints what it waits for to standard error.
///
/// Do not drop it on a thread that one of its own threads waits for. Unless that wait can be
/// cancelled, the drop never ends.
///
/// ```
/// use loomlet::{Runtime, spawn};
///
/// let runtime = Runtime::builder().parallelism(1).build()?;
/// assert_eq!(runtime.run(|| spawn(|| 42).join())?, 42);
/// # Ok::<(), loomlet::BoxError>(())
/// ```
///
/// # Sharing a process on Linux
///
/// Before `main`, loomlet sets a panic hook, and the handler for `LOOMLET_DUMP_SIGNAL` if that is
/// set. Dumps and reports never interrupt a thread. Without `/proc`, a carrier counts as blocked
/// while one thread pins it, which can only start spare carriers sooner.
///
/// Stacks are prepared with `process_madvise` and `process_vm_writev`, both aimed at the process
/// itself. A seccomp filter may make them fail, which only costs speed, but must not kill on them.
///
/// ## Signal handlers
///
/// The first runtime or continuation installs a handler for `SIGSEGV` and `SIGBUS`, to name stack
/// overflows. It also handles `SIGABRT`, `SIGILL`, `SIGFPE` and `SIGTRAP`, unless they are ignored,
/// to complete a core file. Each signal then goes on to the action that it had before, which runs
/// with its own flags and mask. The one difference is that an earlier handler of `SIGSEGV` or
/// `SIGBUS` always runs on the thread's signal stack, if it has one, as with `SA_ONSTACK`.
///
/// ## Core files
///
/// A core file has the stack of each virtual thread that is running, and that of the continuation
/// that crashed. It leaves out the stacks of parked threads, which would each add their full size.
/// With 10,000 parked threads and 46 MiB resident, the file is 13 MiB.
///
/// The running stacks are put in by loomlet's handlers, so they are missing after a signal that those
/// do not see. That is `SIGQUIT`, `SIGSYS`, or a signal whose later handler does not call the one
/// before it. Use `kill -ABRT` to get a core file of a process that hangs. For gdb's `gcore`, `set
/// dump-excluded-mappings on` includes every stack.
///
/// ## Affinity and timer slack
///
/// The OS threads of a runtime that you build run on the CPUs of the thread that builds it. An
/// [`around_carrier`](RuntimeBuilder::around_carrier) hook that pins a carrier to a CPU pins only
/// that one. The default runtime's OS threads, the `blocking` pool's and all others run on the CPUs
/// of the main thread, and those of the thread that happens to start them.
///
/// A child process inherits the affinity of the OS thread that starts it, so start one through
/// `blocking` if your carriers are pinned to CPUs.
///
/// No thread's timer slack stays changed, so child processes inherit the usual one. Timers are still
/// punctual, because each sleep is shortened by the slack. Only a sleep that is shorter than the
/// slack lowers it, until that sleep ends.
///
/// ## Locked memory
///
/// `mlockall` works before or after a runtime starts. Stacks are then locked page by page as they are
/// first used, with or without `MCL_ONFAULT`. Their full size counts against `RLIMIT_MEMLOCK`, and a
/// thread that would exceed it fails with [`NoStack`](crate::CancelReason::NoStack). Locked stacks
/// are trimmed too, from Linux 5.18 on.
///
/// Before Linux 6.13, `MCL_CURRENT` without `MCL_ONFAULT` backs all of each stack that is mapped by
/// then. On those kernels, add that flag or lock first.
#[derive(Debug)]
pub struct Runtime {
    handle: RuntimeHandle,
}

impl Runtime {
    /// Starts a runtime with the default settings.
    ///
    /// # Errors
    ///
    /// As for [`RuntimeBuilder::build`].
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// Settings for a new runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// A reference to this runtime, which can be cloned and sent to other threads.
    pub fn handle(&self) -> &RuntimeHandle {
        &self.handle
    }

    /// Runs `f` on a virtual thread of this runtime, and waits for it. Threads, forks and futures
    /// that start inside use this runtime too. `f` may borrow, and its panic is resumed here.
    ///
    /// # Cancellation
    ///
    /// `f` runs in the caller's region and with its scoped values, and is always waited for.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.handle.run(f)
    }

    /// Starts `f` on a virtual thread of this runtime, as [`spawn`](crate::spawn) does.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.handle.spawn(f)
    }

    /// How many carriers it has, spares aside.
    pub fn parallelism(&self) -> usize {
        self.handle.parallelism()
    }

    /// Like [`diagnostics::dump`](crate::diagnostics::dump), for this runtime's threads alone.
    ///
    /// # Cancellation
    ///
    /// It is ignored.
    pub fn dump(&self) -> ThreadDump {
        self.handle.dump()
    }

    /// Its counters.
    pub fn metrics(&self) -> Metrics {
        self.handle.metrics()
    }

    /// Shuts down as dropping does, but waits for `limit` at most. What is left goes on running,
    /// and the carriers leave when it ends.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let runtime = loomlet::Runtime::builder().build()?;
    /// runtime.spawn(|| loomlet::sleep(Duration::MAX));
    /// runtime.shutdown_timeout(Duration::from_secs(60))?;
    /// # Ok::<(), loomlet::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// With what is still running, if any thread is.
    ///
    /// # Cancellation
    ///
    /// Ends the wait early, as the limit does.
    pub fn shutdown_timeout(self, limit: Duration) -> Result<(), StillRunning> {
        self.handle.0.0.close();
        timeout(limit, || self.wait_until_closed()).map_err(|_| self.still_running())
    }

    fn still_running(&self) -> StillRunning {
        StillRunning { blocking_calls: still_running(&self.handle.0), threads: self.dump() }
    }

    /// Waits for the last carrier to leave, after `close`.
    fn wait_until_closed(&self) -> Result<(), crate::Cancelled> {
        let threads = wait_for(WaitKind::Scope.wait(), |waker| self.handle.0.0.poll_closed(waker))?;
        // Joining would block a carrier, or deadlock on Windows' loader lock, and they are about to
        // end by themselves.
        if !is_virtual() && !is_in_exit_callback() {
            // The caller may be a spare that has left, and is dropping its thread-locals.
            let own = std::thread::current().id();
            let others = threads.into_iter().filter(|thread| thread.thread().id() != own);
            others.for_each(|thread| _ = thread.join());
        }
        Ok(())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if is_process_exiting() {
            return;
        }
        let was_open = !self.handle.0.0.is_closing();
        self.handle.0.0.close();
        if was_open && !self.handle.0.is_own_thread() {
            let describe = || {
                let advice = "`Runtime::shutdown_timeout` sets a limit";
                format!("a runtime to shut down ({advice}): {}", self.still_running())
            };
            _ = shield(|| wait_and_report(|| self.wait_until_closed(), describe));
        }
    }
}

/// What had not ended when [`Runtime::shutdown_timeout`] stopped waiting.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the runtime has not shut down\n{}{threads}", lines(.blocking_calls))]
#[non_exhaustive]
pub struct StillRunning {
    /// Its threads, with their stacks.
    pub threads: ThreadDump,
    /// Where each of its [`blocking`](crate::blocking()) calls and name lookups was made.
    pub blocking_calls: Vec<&'static Location<'static>>,
}

fn lines(calls: &[&Location<'_>]) -> String {
    calls.iter().map(|site| format!("a blocking call from {site} is still running\n")).collect()
}
