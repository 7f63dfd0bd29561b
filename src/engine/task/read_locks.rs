//! Which `RwLock`s a thread is reading, so that it never waits behind a writer that waits for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroU64;

use crate::engine::task::context::Context;

/// A multiset of locks' ids, with one for each read guard.
#[derive(Default)]
pub(crate) struct ReadLocks {
    /// Most threads have one guard at a time, and need no allocation.
    first: Cell<Option<NonZeroU64>>,
    #[expect(clippy::box_collection, reason = "every thread has the field, and few use it")]
    rest: RefCell<Option<Box<BTreeMap<NonZeroU64, usize>>>>,
}

impl ReadLocks {
    /// Calls `f` with the calling thread's.
    #[inline]
    pub(crate) fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        Context::with(|context| f(&context.read_locks))
    }

    pub(crate) fn contains(&self, lock: NonZeroU64) -> bool {
        self.first.get() == Some(lock)
            || self.rest.borrow().as_ref().is_some_and(|rest| rest.contains_key(&lock))
    }

    #[inline]
    pub(crate) fn insert(&self, lock: NonZeroU64) {
        match self.first.get() {
            None => self.first.set(Some(lock)),
            Some(_) => self.change_rest(lock, 1),
        }
    }

    #[inline]
    pub(crate) fn remove(&self, lock: NonZeroU64) {
        match self.first.get() == Some(lock) {
            true => self.first.set(None),
            false => self.change_rest(lock, -1),
        }
    }

    #[inline(never)]
    fn change_rest(&self, lock: NonZeroU64, change: isize) {
        let mut rest = self.rest.borrow_mut();
        let rest = rest.get_or_insert_default();
        let count = rest.entry(lock).or_default();
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            rest.remove(&lock);
        }
    }
}
