//! Virtual threads: starting, naming, parking and cancelling them.
//!
//! Prefer a [`scope`](crate::scope()) where the work ends with the call that starts it. Every call
//! here also works on a plain OS thread.

mod builder;
mod handle;
mod join;
mod local;

use std::time::Duration;

pub use builder::{Builder, UnstartedThread};
pub use handle::{State, Thread};
pub use join::JoinHandle;
pub use local::{AccessError, LocalKey};

use crate::engine::{self, Context, HoldCause, Moment, SpawnOptions};
use crate::error::Cancelled;
use crate::lowlevel::{self, WaitKind};

/// Starts `f` on a new virtual thread.
///
/// The thread inherits no scoped values, deadline or cancellation. Dropping the handle detaches it,
/// and the process does not wait for it when `main` returns.
///
/// ```
/// let thread = loomlet::spawn(|| 6 * 7);
/// assert_eq!(thread.join()?, 42);
/// # Ok::<(), loomlet::Error>(())
/// ```
///
/// # Panics
///
/// If this is the first use of the default runtime, and a `LOOMLET_*` variable is invalid or the
/// OS gives it no threads.
#[inline]
#[track_caller]
#[doc(alias = "startVirtualThread")]
pub fn spawn<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (thread, handle) = JoinHandle::prepare(SpawnOptions::new(), f);
    thread.start();
    handle
}

/// The calling thread, virtual or not.
///
/// ```
/// let thread = loomlet::thread::Builder::new().name("worker").spawn(loomlet::thread::current)?;
/// assert_eq!(thread.join()?.name(), Some("worker"));
/// # Ok::<(), loomlet::Error>(())
/// ```
#[doc(alias = "currentThread")]
pub fn current() -> Thread {
    Context::with(|context| Thread::new(context.task().clone()))
}

/// The calling thread's [id](Thread::id), without touching a reference count.
#[inline]
pub(crate) fn current_id() -> u64 {
    Context::with(|context| context.task().id)
}

/// Whether the caller is a virtual thread.
///
/// ```
/// assert!(!loomlet::is_virtual());
/// assert!(loomlet::spawn(loomlet::is_virtual).join().unwrap());
/// ```
#[inline]
#[doc(alias = "isVirtual")]
pub fn is_virtual() -> bool {
    Context::if_virtual(|_| ()).is_some()
}

/// Lets the other threads that are ready on this carrier run first, for a millisecond or two if there
/// are many. Threads are never preempted, so a long computation should call this now and then.
///
/// # Cancellation
///
/// Yields either way, then fails in a cancelled region.
#[inline(always)]
#[doc(alias = "yield")]
pub fn yield_now() -> Result<(), Cancelled> {
    engine::yield_now()
}

/// Runs `f`, and lets no other virtual thread run on this carrier until it returns.
///
/// Use it around code that keeps state in a thread-local while it waits, such as pyo3's
/// `Python::attach` or a `scoped-tls` binding. A wait inside `f` blocks the OS thread. Threads that
/// have not started move to other carriers, but those that have started here are delayed, so keep
/// such waits short. On a plain OS thread it only calls `f`.
///
/// ```
/// use std::cell::Cell;
/// use std::time::Duration;
/// use loomlet::{sleep, spawn, thread::hold_carrier};
///
/// thread_local!(static USER: Cell<&str> = const { Cell::new("nobody") });
///
/// let request = spawn(|| hold_carrier(|| {
///     let before = USER.replace("ada");
///     _ = sleep(Duration::from_millis(1)); // no neighbour can see or change USER meanwhile
///     USER.replace(before)
/// }));
/// assert_eq!(request.join().unwrap(), "ada");
/// ```
///
/// # Cancellation
///
/// Deadlines and cancels end the waits inside `f`, as they do anywhere.
///
/// # Panics
///
/// A wait inside `f` panics if it is for a thread on the same carrier, or for a lock that such a
/// thread holds, since it could never end. Any other long wait is reported.
///
/// # Initialisers and destructors of thread-locals
///
/// On Linux, a wait inside a std thread-local's initialiser or destructor holds the carrier by
/// itself. This adds a short walk of the stack to each switch, unless all the program's thread-locals
/// belong to well-known crates.
///
/// That check reads the program's symbol table, as does the debug build's report of thread-locals
/// that are kept across a wait, so `strip = true` turns both off. An initialiser is also missed if
/// the optimiser inlines it, which happens to types without a destructor, or if it is more than 512
/// frames from the wait. In those cases, and on macOS and Windows, do not wait in an initialiser or a
/// destructor.
#[inline]
#[doc(alias("pin", "LockOSThread"))]
pub fn hold_carrier<R>(f: impl FnOnce() -> R) -> R {
    engine::hold(HoldCause::Requested, f)
}

/// Waits until this thread is [unparked](Thread::unpark), or returns at once if it has been since
/// its last park. It never returns spuriously.
///
/// # Cancellation
///
/// Fails in a cancelled region, and leaves any unpark for the next call.
///
/// ```
/// use loomlet::{spawn, thread};
///
/// let parked = spawn(thread::park);
/// parked.thread().unpark();
/// assert!(parked.join().unwrap().is_ok());
/// ```
#[doc(alias = "LockSupport")]
pub fn park() -> Result<(), Cancelled> {
    park_until(Moment::NEVER)
}

/// Like [`park`], but also returns once `limit` has passed.
///
/// # Cancellation
///
/// As for [`park`].
#[doc(alias = "parkNanos")]
pub fn park_timeout(limit: Duration) -> Result<(), Cancelled> {
    park_until(Moment::after(limit))
}

fn park_until(until: Moment) -> Result<(), Cancelled> {
    lowlevel::checkpoint()?;
    while !Context::with(|context| context.task().take_unpark_token()) && !until.has_passed() {
        lowlevel::park(WaitKind::Park.wait().until(until))?;
    }
    Ok(())
}
