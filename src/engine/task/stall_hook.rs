//! Acting for the parked threads of a stuck carrier, so that they hold up nobody elsewhere.
//!
//! A thread that waits for a lock or a permit leaves a hook in its status while it is parked. If its
//! carrier gets stuck, another OS thread runs the hook, which passes the thread's turn on.
//!
//! # Invariants
//!
//! 1. A status's `stall_hook` is `NONE`, `RUNNING`, or the address of a live `&mut Hook`.
//! 2. Only the thread itself changes it from or to `NONE`. It waits while it is `RUNNING`, so whoever
//!    swapped an address for `RUNNING` has sole use of that hook until it puts the address back.
#![allow(unsafe_code)]

use std::ptr;

use crate::engine::task::context::Context;
use crate::engine::tuning::LONG_STALL;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::wake::stall_level::Stall;
use crate::error::{catch, discard_panic};
use crate::shim::Ordering::{Acquire, Relaxed, Release};
use crate::shim::{AtomicUsize, Backoff};

const NONE: usize = 0;
const RUNNING: usize = 1;

pub(crate) trait StallHook: Send {
    /// Runs while the thread's carrier is stuck. Says whether to run it again at the next level.
    fn on_stall(&mut self) -> bool;
}

type Hook<'a> = dyn StallHook + 'a;

/// Runs `park`, during which another OS thread may run `hook` if the caller's carrier is stuck.
///
/// A wait inside another, as by a `tracing` subscriber, goes without its hook.
#[inline(always)]
pub(crate) fn with_stall_hook<R>(mut hook: &mut Hook<'_>, park: impl FnOnce() -> R) -> R {
    struct Remove<'a>(&'a AtomicUsize);
    impl Drop for Remove<'_> {
        #[inline(always)]
        fn drop(&mut self) {
            replace_hook(self.0, NONE);
        }
    }
    Context::with(
        #[inline(always)]
        |context| {
            let cell = &context.status().stall_hook;
            let _remove = (cell.load(Relaxed) == NONE).then(|| {
                cell.store((&raw mut hook).expose_provenance(), Release);
                Remove(cell)
            });
            park()
        },
    )
}

/// Swaps a hook's address for `new`, waiting while the hook runs. With no hook it changes nothing.
#[inline(always)]
fn replace_hook(cell: &AtomicUsize, new: usize) -> Option<usize> {
    let mut backoff = Backoff::new();
    loop {
        match cell.fetch_update(Acquire, Acquire, |old| (old > RUNNING).then_some(new)) {
            Err(RUNNING) => backoff.pause(),
            swapped => return swapped.ok(),
        }
    }
}

/// The [level](crate::engine::wake::stall_level::StallLevel) of the carrier of the thread at `key`.
#[inline]
pub(crate) fn stall_level(key: WakeKey) -> u8 {
    OsThreadEntry::get(key.os_thread()).map_or(0, |os_thread| os_thread.stall_level.get())
}

/// Has the waiters of a stuck carrier pass on their turns, until the carrier next runs. Call it once
/// for each stall.
pub(crate) fn bypass_waiters(carrier: &'static OsThreadEntry) {
    let stall = carrier.stall_level.begin(1);
    if run_hooks(carrier) {
        // Some have lost turns before, and keep this one for a while. That is rare, so it is left
        // to a thread of its own. If none can be started, they keep it until the stall ends.
        _ = crate::platform::start_thread("loomlet-stall", move || follow(carrier, stall));
    }
}

/// Like [`bypass_waiters`], but also for those that have lost turns before.
pub(crate) fn bypass_all_waiters(carrier: &OsThreadEntry) {
    carrier.stall_level.begin(u8::MAX - 1);
    run_hooks(carrier);
}

/// Raises the level of `stall` as time passes, until it ends or no waiter is left to bypass.
/// Each level lasts twice as long as the one before.
fn follow(carrier: &OsThreadEntry, mut stall: Stall) {
    for pause in std::iter::successors(Some(LONG_STALL), |pause| pause.checked_mul(2)) {
        std::thread::sleep(pause);
        match carrier.stall_level.raise(stall) {
            Some(raised) if run_hooks(carrier) => stall = raised,
            _ => return,
        }
    }
}

/// Says whether any hook wants to be run again.
fn run_hooks(carrier: &OsThreadEntry) -> bool {
    let statuses = carrier.statuses.lock().clone();
    let statuses = statuses.iter().take_while(|_| carrier.stall_level.get() != 0);
    let mut is_wanted_again = false;
    for status in statuses.filter(|status| status.identity().is_some()) {
        let Some(address) = replace_hook(&status.stall_hook, RUNNING) else { continue };
        // SAFETY: invariants 1 and 2, and a hook is `Send`.
        let hook = unsafe { &mut **ptr::with_exposed_provenance_mut::<&mut Hook<'_>>(address) };
        let wants_again = catch(|| hook.on_stall());
        status.stall_hook.store(address, Release);
        is_wanted_again |= wants_again.map_err(discard_panic).unwrap_or(false);
    }
    is_wanted_again
}
