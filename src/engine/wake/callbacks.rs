//! Wake keys that stand for a waker instead of a thread, so that a cancel can set something off.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use super::key::WakeKey;
use crate::error::discard_panic;
use crate::shim::SpinLock;

/// The wakers by key, and the number for the next key.
static CALLBACKS: SpinLock<(BTreeMap<WakeKey, Waker>, u64)> = SpinLock::new((BTreeMap::new(), 1));

/// A key that wakes a waker, until this is dropped.
pub(crate) struct Callback(pub(crate) WakeKey);

impl Callback {
    pub(crate) fn new(waker: Waker) -> Self {
        let (wakers, next) = &mut *CALLBACKS.lock();
        let key = WakeKey::of_callback(std::mem::replace(next, *next + 1));
        wakers.insert(key, waker);
        Self(key)
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        let _waker = CALLBACKS.lock().0.remove(&self.0);
    }
}

/// Wakes the waker of `key`, once. It does not unwind: the caller has others to wake, and may be a
/// scope that has yet to wait for its members.
pub(super) fn wake(key: WakeKey) {
    let waker = CALLBACKS.lock().0.remove(&key);
    if let Some(waker) = waker {
        // Not `catch`, which forbids spin locks: a cancel may be made under a `WaitList`'s.
        catch_unwind(AssertUnwindSafe(|| waker.wake())).unwrap_or_else(discard_panic);
    }
}
