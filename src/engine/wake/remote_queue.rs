//! Wake-ups that cross from one OS thread to another.
//!
//! Posting and falling asleep both happen under one lock, so either the sleeper sees the keys or
//! the poster sees the sleeper's alarm.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::engine::time::clock::Moment;
use crate::engine::wake::key::WakeKey;
use crate::shim::{self, AtomicBool, Ordering::Relaxed, SpinLock, SpinLockGuard};

/// Repeated keys are removed when there are this many, and at each doubling after that.
const DEDUPLICATE_FROM: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct RemoteQueue {
    /// Written under the lock; read without it as a hint.
    notified: AtomicBool,
    inner: SpinLock<Inner>,
}

#[derive(Default)]
struct Inner {
    keys: Vec<WakeKey>,
    /// How many keys were left when repeats were last removed, if they are still here.
    distinct: usize,
    /// Present while the owner sleeps.
    alarm: Option<Waker>,
}

impl RemoteQueue {
    /// Leaves `keys` for the owner, and wakes it if it sleeps.
    pub(crate) fn post(&self, keys: &[WakeKey]) {
        let mut inner = self.inner.lock();
        if inner.keys.len() >= DEDUPLICATE_FROM && inner.keys.len() >= 2 * inner.distinct {
            inner = self.deduplicate(inner);
        }
        inner.keys.extend_from_slice(keys);
        self.notified.store(true, Relaxed);
        let alarm = inner.alarm.take();
        drop(inner);
        if let Some(alarm) = alarm {
            alarm.wake();
        }
    }

    /// Bounds the memory of a queue whose owner is stuck. The keys are sorted outside the lock, so
    /// the owner may miss them for that long, and the caller must then notify it.
    #[cold]
    fn deduplicate<'a>(&'a self, mut inner: SpinLockGuard<'a, Inner>) -> SpinLockGuard<'a, Inner> {
        let mut keys = std::mem::take(&mut inner.keys);
        drop(inner);
        keys.sort_unstable();
        keys.dedup();
        let mut inner = self.inner.lock();
        inner.distinct = keys.len();
        keys.append(&mut inner.keys);
        inner.keys = keys;
        inner
    }

    /// Ends the owner's current or next sleep.
    pub(crate) fn notify(&self) {
        self.post(&[]);
    }

    #[inline]
    pub(crate) fn is_notified(&self) -> bool {
        self.notified.load(Relaxed)
    }

    /// Whether some thread has been woken and the owner has yet to collect its key.
    pub(crate) fn has_keys(&self) -> bool {
        !self.inner.lock().keys.is_empty()
    }

    /// Swaps the keys into the empty `into`.
    pub(crate) fn collect(&self, into: &mut Vec<WakeKey>) {
        let mut inner = self.inner.lock();
        self.notified.store(false, Relaxed);
        inner.distinct = 0;
        std::mem::swap(&mut inner.keys, into);
    }

    /// Discards the keys, for an owner with only one thread to wake, and says if there were any.
    pub(crate) fn clear(&self) -> bool {
        let mut inner = self.inner.lock();
        self.notified.store(false, Relaxed);
        inner.distinct = 0;
        inner.keys.drain(..).len() > 0
    }

    /// Calls `block` unless the queue has been notified. Waking `alarm` must end that call.
    pub(crate) fn sleep(&self, alarm: Waker, block: impl FnOnce()) {
        if self.set_alarm(alarm) {
            block();
            self.clear_alarm();
        }
    }

    /// Has the next post wake `alarm`. Returns false, and does nothing, if there has been one.
    pub(crate) fn set_alarm(&self, alarm: Waker) -> bool {
        let mut inner = self.inner.lock();
        let is_quiet = !self.is_notified();
        if is_quiet {
            inner.alarm = Some(alarm);
        }
        is_quiet
    }

    pub(crate) fn clear_alarm(&self) {
        let _alarm = self.inner.lock().alarm.take();
    }
}

/// Blocks the OS thread that made it.
pub(crate) struct Parker(Waker);

struct Unpark(shim::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Parker {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Unpark(shim::current_thread())).into())
    }

    /// Sleeps until `remote_queue` is notified or `until` comes, or for less.
    pub(crate) fn sleep(&self, remote_queue: &RemoteQueue, until: Moment) {
        let park = |time: Option<_>| time.map_or_else(shim::park, shim::park_timeout);
        remote_queue.sleep(self.0.clone(), || until.sleep_until(park));
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn repeats_take_bounded_memory_and_no_key_is_lost() {
        let (queue, mut keys) = (RemoteQueue::default(), Vec::new());
        queue.post(&[WakeKey(9)]);
        (0..3 * DEDUPLICATE_FROM as u64).for_each(|count| queue.post(&[WakeKey(count % 2)]));
        queue.collect(&mut keys);
        assert!(keys.len() <= DEDUPLICATE_FROM);
        assert!([0, 1, 9].iter().all(|key| keys.contains(&WakeKey(*key))));
    }
}
