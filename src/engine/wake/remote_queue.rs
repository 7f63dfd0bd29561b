//! Wake-ups that cross from one OS thread to another.
//!
//! Posting and falling asleep both happen under one lock, so either the sleeper sees the mail or
//! the poster sees the sleeper's alarm.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::engine::time::clock::Moment;
use crate::engine::wake::key::WakeKey;
use crate::shim::{self, AtomicBool, Ordering::Relaxed, SpinLock};

/// Mail is searched for repeats before it grows past this, and at each doubling after.
const DEDUPLICATE_FROM: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct RemoteQueue {
    /// Written under the lock; read without it as a hint.
    notified: AtomicBool,
    inner: SpinLock<Inner>,
}

#[derive(Default)]
struct Inner {
    mail: Vec<WakeKey>,
    /// Present while the owner sleeps.
    alarm: Option<Waker>,
}

impl RemoteQueue {
    /// Leaves `addresses` for the owner, and wakes it if it sleeps.
    pub(crate) fn post(&self, addresses: &[WakeKey]) {
        let mut inner = self.inner.lock();
        if inner.mail.len() >= DEDUPLICATE_FROM && inner.mail.len() == inner.mail.capacity() {
            inner.mail.sort_unstable();
            inner.mail.dedup();
            let len = inner.mail.len();
            inner.mail.reserve(len);
        }
        inner.mail.extend_from_slice(addresses);
        self.notified.store(true, Relaxed);
        let alarm = inner.alarm.take();
        drop(inner);
        if let Some(alarm) = alarm {
            alarm.wake();
        }
    }

    /// Ends the owner's current or next sleep.
    pub(crate) fn notify(&self) {
        self.post(&[]);
    }

    #[inline]
    pub(crate) fn is_notified(&self) -> bool {
        self.notified.load(Relaxed)
    }

    /// Whether some thread has been woken and its host has not heard yet.
    pub(crate) fn has_mail(&self) -> bool {
        !self.inner.lock().mail.is_empty()
    }

    /// Swaps the mail into the empty `into`.
    pub(crate) fn collect(&self, into: &mut Vec<WakeKey>) {
        let mut inner = self.inner.lock();
        self.notified.store(false, Relaxed);
        std::mem::swap(&mut inner.mail, into);
    }

    /// Discards the mail, for an owner with only one thread to wake, and says if there was any.
    pub(crate) fn clear(&self) -> bool {
        let mut inner = self.inner.lock();
        self.notified.store(false, Relaxed);
        inner.mail.drain(..).len() > 0
    }

    /// Calls `block` unless the remote_queue has notified. Waking `alarm` must end that call.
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

    /// Sleeps until `remote_queue` rings or `until` comes, or for less.
    pub(crate) fn sleep(&self, remote_queue: &RemoteQueue, until: Moment) {
        let park = |time: Option<_>| time.map_or_else(shim::park, shim::park_timeout);
        remote_queue.sleep(self.0.clone(), || until.sleep_until(park));
    }
}
