//! Wake-ups that cross from one OS thread to another.
//!
//! Posting and falling asleep both happen under one lock, so either the sleeper sees the mail or
//! the poster sees the sleeper's alarm.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::address::Address;
use super::clock::Moment;
use crate::shim::{self, AtomicBool, Lock, Ordering::Relaxed};

/// Mail is searched for repeats before it grows past this, and at each doubling after.
const DEDUPLICATE_FROM: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Mailbox {
    /// Written under the lock; read without it as a hint.
    rung: AtomicBool,
    inner: Lock<Inner>,
}

#[derive(Default)]
struct Inner {
    mail: Vec<Address>,
    /// Present while the owner sleeps.
    alarm: Option<Waker>,
}

impl Mailbox {
    /// Leaves `addresses` for the owner, and wakes it if it sleeps.
    pub(super) fn post(&self, addresses: &[Address]) {
        let mut inner = self.inner.lock();
        if inner.mail.len() >= DEDUPLICATE_FROM && inner.mail.len() == inner.mail.capacity() {
            inner.mail.sort_unstable();
            inner.mail.dedup();
            let len = inner.mail.len();
            inner.mail.reserve(len);
        }
        inner.mail.extend_from_slice(addresses);
        self.rung.store(true, Relaxed);
        let alarm = inner.alarm.take();
        drop(inner);
        if let Some(alarm) = alarm {
            alarm.wake();
        }
    }

    /// Ends the owner's current or next sleep.
    pub(super) fn ring(&self) {
        self.post(&[]);
    }

    #[inline]
    pub(super) fn has_rung(&self) -> bool {
        self.rung.load(Relaxed)
    }

    /// Whether some thread has been woken and its host has not heard yet.
    pub(super) fn has_mail(&self) -> bool {
        !self.inner.lock().mail.is_empty()
    }

    /// Swaps the mail into the empty `into`.
    pub(super) fn collect(&self, into: &mut Vec<Address>) {
        let mut inner = self.inner.lock();
        self.rung.store(false, Relaxed);
        std::mem::swap(&mut inner.mail, into);
    }

    /// Discards the mail, for an owner with only one thread to wake, and says if there was any.
    pub(super) fn clear(&self) -> bool {
        let mut inner = self.inner.lock();
        self.rung.store(false, Relaxed);
        inner.mail.drain(..).len() > 0
    }

    /// Calls `block` unless the mailbox has rung. Waking `alarm` must end that call.
    pub(super) fn sleep(&self, alarm: Waker, block: impl FnOnce()) {
        let mut inner = self.inner.lock();
        if self.has_rung() {
            return;
        }
        inner.alarm = Some(alarm);
        drop(inner);
        block();
        self.inner.lock().alarm = None;
    }
}

/// Blocks the OS thread that made it.
pub(super) struct Parker(Waker);

struct Unpark(shim::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Parker {
    pub(super) fn new() -> Self {
        Self(Arc::new(Unpark(shim::current_thread())).into())
    }

    /// Sleeps until `mailbox` rings or `until` comes, or for less.
    pub(super) fn sleep(&self, mailbox: &Mailbox, until: Moment) {
        mailbox.sleep(self.0.clone(), || match until.remaining() {
            Some(time) => shim::park_timeout(time),
            None => shim::park(),
        });
    }
}
