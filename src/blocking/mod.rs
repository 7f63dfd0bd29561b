//! Running calls that block their OS thread somewhere other than on a carrier.
#![allow(unsafe_code)]

mod pool;
mod report;

use std::panic::{Location, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use self::pool::{JobHandle, Origin, Pool};
use crate::engine::{self, BlockingMetrics, Moment, RuntimeHandle, Site, spans};
use crate::error::{CancelReason, Cancelled, Payload, catch, never_unwinding};
use crate::is_virtual;
use crate::lowlevel::{Bindings, Region, WaitKind, checkpoint, park, park_shielded};
use crate::platform::PerProcess;
use crate::shim::SpinLock;

static CALLS: PerProcess<Pool> = PerProcess::new(|| Pool::new("loomlet-blocking", 512, 4096));
/// Name lookups can stall for long after their callers have left, so they get threads of their own.
static LOOKUPS: PerProcess<Pool> = PerProcess::new(|| Pool::new("loomlet-lookup", 64, 512));

/// How long a call may queue behind a full pool before that is reported.
const REPORT_AFTER: Duration = Duration::from_millis(100);

/// Runs `f`, which may block its OS thread, on a pool of such threads, and parks until it returns.
///
/// Use it for files, C libraries, long computations and clients that own their sockets. `f` may
/// borrow. It sees the caller's scoped values, deadline and `tracing` span, the threads that it
/// starts go to the caller's runtime, and its panic is resumed here.
///
/// The pool runs 512 calls at once, and queues the rest. A call does not count while it waits
/// through loomlet, up to a ceiling of 4,096 OS threads. A call that queues behind a full pool for
/// 100 ms is reported on standard error, once for each line. A thread leaves after 30 idle seconds.
///
/// On an OS thread there is no carrier to free, and `f` runs in place. It also does in a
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
    let job = LOOKUPS.submit(origin, Box::new(work));
    wait(&job, site).inspect_err(|_| _ = job.withdraw())?;
    let outcome = outcome.lock().take();
    unpack(outcome)
}

/// The call sites of the blocking calls and name lookups that are running for `runtime`.
pub(crate) fn still_running(runtime: &RuntimeHandle) -> Vec<Site> {
    [&CALLS, &LOOKUPS].iter().flat_map(|pool| pool.running_for(runtime)).collect()
}

pub(crate) fn metrics() -> BlockingMetrics {
    CALLS.metrics()
}

/// Wraps `f` to run on another thread in the caller's bindings, span and runtime.
fn as_caller<T>(
    site: Site,
    f: impl FnOnce() -> T + Send,
) -> (Origin, impl FnOnce() -> Result<T, Payload> + Send) {
    let (bindings, span, runtime) =
        (Bindings::current(), spans::current(), RuntimeHandle::try_current());
    let carrier = engine::carrier_index().unwrap_or(0);
    let origin = Origin { site, runtime: runtime.clone() };
    let wrapped = move || {
        let _span = span.map(spans::Span::entered);
        bindings.run(|| match &runtime {
            Some(runtime) => runtime.enter(|| runtime.0.enter_async_runtime(carrier, f)),
            None => f(),
        })
    };
    (origin, || catch(wrapped))
}

/// Has the pool run `work`, and neither returns nor unwinds while the pool holds it.
fn lend(origin: Origin, work: Box<dyn FnOnce() + Send + '_>) -> Result<(), Cancelled> {
    struct WaitOnDrop(JobHandle);
    impl Drop for WaitOnDrop {
        fn drop(&mut self) {
            while !self.0.is_done() {
                never_unwinding(|| park_shielded(WaitKind::Blocking.wait().never_panicking()));
            }
        }
    }
    // SAFETY: only the lifetime changes. `submit` does not unwind, and the guard, which cannot be
    // forgotten here, keeps this frame and so every borrow alive until the closure is gone.
    let work = unsafe {
        std::mem::transmute::<Box<dyn FnOnce() + Send + '_>, Box<dyn FnOnce() + Send>>(work)
    };
    let site = origin.site;
    let guard = WaitOnDrop(CALLS.submit(origin, work));
    wait(&guard.0, site)
        .or_else(|cancelled| if guard.0.withdraw() { Err(cancelled) } else { Ok(()) })
}

fn wait(job: &JobHandle, site: Site) -> Result<(), Cancelled> {
    let mut period = REPORT_AFTER;
    let mut next_check = if job.may_queue { Moment::after(period) } else { Moment::NEVER };
    while !job.is_done() {
        park(WaitKind::Blocking.wait().until(next_check))?;
        if !next_check.has_passed() {
            continue;
        }
        next_check = Moment::NEVER;
        if job.is_queued() {
            if let Some(limit) = job.pool.limit_reached() {
                report::pool_is_full(job.pool, limit, site);
            }
            // The pool may reach a limit later, or the other one.
            period *= 2;
            next_check = Moment::after(period);
        }
    }
    Ok(())
}

/// A job that is done has no outcome if the OS gave the pool no thread at all.
fn unpack<T>(outcome: Option<Result<T, Payload>>) -> Result<T, Cancelled> {
    Ok(outcome.ok_or(CancelReason::NoOsThread)?.unwrap_or_else(|panic| resume_unwind(panic)))
}
