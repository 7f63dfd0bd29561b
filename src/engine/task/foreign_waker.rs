//! Waking a `Waker` that may belong to an async executor, and so may run any code.

use std::task::Waker;

use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::hold::hold;
use crate::engine::wake::key::WakeKey;
use crate::error::{catch, discard_panic};

/// Wakes any waker, and neither switches threads nor unwinds. Call it with no lock held.
///
/// An async executor's waker runs with the [carrier held](crate::thread::hold_carrier). If it
/// panics, the panic is printed and dropped, since the caller may have others to wake.
#[inline(always)]
pub fn wake(waker: Waker) {
    WakeKey::from_waker(waker).map_or_else(wake_held, WakeKey::wake);
}

/// Like [`wake`], for a call that can wait anyway: an executor's waker may then wait too.
///
/// Such a wait can use up the caller's own wake-up, so check the condition again before parking.
#[inline(always)]
pub fn wake_may_wait(waker: Waker) {
    WakeKey::from_waker(waker).map_or_else(wake_foreign, WakeKey::wake);
}

#[inline(never)]
fn wake_held(waker: Waker) {
    hold(HoldCause::Callback, || wake_foreign(waker));
}

#[inline(never)]
fn wake_foreign(waker: Waker) {
    catch(|| waker.wake()).unwrap_or_else(discard_panic);
}
