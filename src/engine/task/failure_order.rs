//! When a thread's failure began, so that a scope can tell it from the failures that it causes.
//!
//! A failing thread drops its channel ends and promises before its scope sees the error. Another
//! thread may find them closed, and fail first. So a thread notes the time when it drops one. If it
//! then returns an error, that counts from the noted time.
//!
//! The note is forgotten at whatever could give the thread a new reason to fail: a call that can
//! wait, the sight of a cancel, or the sight of something that another thread has closed.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::engine::task::context::Context;

/// A logical clock. It ticks between a close and any failure that follows from it.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// A time on that clock. A cause is strictly earlier than its effects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FailureOrder(NonZeroU64);

impl FailureOrder {
    fn at(ticks: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(ticks))
    }

    /// A time that is later than every note made so far.
    pub(crate) fn next() -> Self {
        Self::at(CLOCK.fetch_add(1, Relaxed) + 1)
    }

    /// The calling thread's note.
    pub(crate) fn noted() -> Option<Self> {
        Context::if_any(|context| context.failing_since.get())?
    }

    /// Called before the thread closes something, or drops a handle that keeps it open.
    pub(crate) fn note_close() {
        Context::if_any(|context| {
            if context.failing_since.get().is_none() && context.task().region.check().is_ok() {
                context.failing_since.set(Some(Self::at(CLOCK.load(Relaxed))));
            }
        });
    }

    /// Called when the thread finds something closed.
    #[cold]
    pub(crate) fn saw_close() {
        Context::if_any(|context| {
            context.failing_since.set(None);
            // A thread that is in no scope need not contend for the clock.
            let task = context.task();
            if task.origin.scope.is_some() || !std::ptr::eq(context.region(), &task.region) {
                Self::next();
            }
        });
    }

    #[inline]
    pub(crate) fn forget() {
        Self::set(None);
    }

    /// Runs `f`, whose waits are no reason for the caller's failure.
    pub(crate) fn keep_during<R>(f: impl FnOnce() -> R) -> R {
        let noted = Self::noted();
        let result = f();
        Self::set(noted);
        result
    }

    /// Called when a scope gives its owner an error, with the time of that error.
    #[cold]
    pub(crate) fn inherit(order: Option<Self>) {
        // A shielded scope may have run, and failed, only because its owner was cancelled.
        let is_clean_up = Context::with(|context| {
            context.task().region.check().is_err() && context.region().check().is_ok()
        });
        Self::set(order.filter(|_| !is_clean_up));
    }

    #[inline]
    fn set(order: Option<Self>) {
        Context::if_any(|context| context.failing_since.set(order));
    }
}
