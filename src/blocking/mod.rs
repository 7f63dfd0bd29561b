//! Running calls that block their OS thread somewhere other than on a carrier.
#![allow(unsafe_code)]

mod pool;

use std::panic::{Location, resume_unwind};
use std::sync::Arc;

use self::pool::{Origin, Pool, Receipt};
use crate::engine::{self, RuntimeHandle, Site, spans};
use crate::error::{CancelReason, Cancelled, Payload, catch, never_unwinding};
use crate::is_virtual;
use crate::lowlevel::{Bindings, Region, WaitKind, checkpoint, park, park_shielded};
use crate::shim::SpinLock;

static CALLS: Pool = Pool::new("loomlet-blocking", 512);
/// Name lookups can stall for long after their callers have left, so they get threads of their own.
static LOOKUPS: Pool = Pool::new("loomlet-lookup", 64);

/// Runs `f`, which may block its OS thread, on a pool of such threads, and parks until it returns.
///
/// Use it for files, C libraries, long computations and clients that own their sockets. `f` may
/// borrow. It sees the caller's scoped values, deadline and `tracing` span, the threads that it
/// starts go to the caller's runtime, and its panic is resumed here.
///
/// The pool grows to 512 threads, beyond which calls queue, and a thread leaves after 30 idle
/// seconds. Where there is no carrier to free, on an OS thread, `f` runs in place. So it does in a
/// [simulation](crate::testing::simulate), to keep that repeatable.
///
/// ```
/// let path = std::env::temp_dir();
/// let is_directory = loomlet::blocking(|| path.is_dir())?;
/// assert!(is_directory);
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
///
/// # Cancellation
///
/// Fails if `f` has not started, and `f` then never runs; so it does if the pool is empty and the OS
/// gives it no thread. Once it has started it is waited for, because it may borrow, and its value is
/// returned; it can call [`check_cancelled`](crate::check_cancelled) to stop early. To be able to
/// walk away from a call, [`spawn`](crate::spawn) a thread for it and join that under a deadline.
#[track_caller]
#[doc(alias("spawn_blocking", "offload", "managedBlock"))]
pub fn blocking<T: Send>(f: impl FnOnce() -> T + Send) -> Result<T, Cancelled> {
    blocking_at(Location::caller(), f)
}

/// [`blocking`], for a caller that passes its own caller's line on.
pub(crate) fn blocking_at<T: Send>(
    site: Site,
    f: impl FnOnce() -> T + Send,
) -> Result<T, Cancelled> {
    checkpoint()?;
    if !is_virtual() || engine::is_simulated() {
        return Ok(f());
    }
    Region::with_current(|region| {
        let (origin, f) = as_caller(site, || region.check().map(|()| region.isolate(f)));
        let mut outcome = None;
        lend(origin, Box::new(|| outcome = Some(f())))?;
        unpack(outcome)?
    })
}

/// Runs a name lookup, which owns its input, and so is left behind on cancellation.
pub(crate) fn look_up<T: Send + 'static>(
    site: Site,
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Cancelled> {
    checkpoint()?;
    if engine::is_simulated() {
        return Ok(f());
    }
    let (origin, f) = as_caller(site, f);
    let outcome = Arc::new(SpinLock::new(None));
    let slot = outcome.clone();
    let work = move || {
        let outcome = f();
        *slot.lock() = Some(outcome);
    };
    let receipt = LOOKUPS.submit(origin, Box::new(work));
    wait(&receipt).inspect_err(|_| _ = receipt.withdraw())?;
    let outcome = outcome.lock().take();
    unpack(outcome)
}

/// The call sites of the blocking calls and name lookups that are running for `runtime`.
pub(crate) fn still_running(runtime: &RuntimeHandle) -> Vec<Site> {
    [&CALLS, &LOOKUPS].iter().flat_map(|pool| pool.running_for(runtime)).collect()
}

/// Wraps `f` to run on another thread in the caller's bindings, span and runtime.
fn as_caller<T>(
    site: Site,
    f: impl FnOnce() -> T + Send,
) -> (Origin, impl FnOnce() -> Result<T, Payload> + Send) {
    let (bindings, span, runtime) =
        (Bindings::current(), spans::current(), RuntimeHandle::try_current());
    let origin = Origin { site, runtime: runtime.clone() };
    let wrapped = move || {
        let _span = span.map(spans::Span::entered);
        bindings.run(|| match &runtime {
            Some(runtime) => runtime.enter(f),
            None => f(),
        })
    };
    (origin, || catch(wrapped))
}

/// Has the pool run `work`, and neither returns nor unwinds while the pool holds it.
fn lend(origin: Origin, work: Box<dyn FnOnce() + Send + '_>) -> Result<(), Cancelled> {
    struct Loan(Receipt);
    impl Drop for Loan {
        fn drop(&mut self) {
            while !self.0.is_gone() {
                never_unwinding(|| park_shielded(WaitKind::Blocking.wait().never_panicking()));
            }
        }
    }
    // SAFETY: only the lifetime changes. `submit` does not unwind, and the loan, which cannot be
    // forgotten here, keeps this frame and so every borrow alive until the closure is gone.
    let work = unsafe {
        std::mem::transmute::<Box<dyn FnOnce() + Send + '_>, Box<dyn FnOnce() + Send>>(work)
    };
    let loan = Loan(CALLS.submit(origin, work));
    wait(&loan.0).or_else(|cancelled| if loan.0.withdraw() { Err(cancelled) } else { Ok(()) })
}

fn wait(receipt: &Receipt) -> Result<(), Cancelled> {
    while !receipt.is_gone() {
        park(WaitKind::Blocking.wait())?;
    }
    Ok(())
}

/// A job that is gone has no outcome if the OS gave the pool no thread at all.
fn unpack<T>(outcome: Option<Result<T, Payload>>) -> Result<T, Cancelled> {
    Ok(outcome.ok_or(CancelReason::NoOsThread)?.unwrap_or_else(|panic| resume_unwind(panic)))
}
