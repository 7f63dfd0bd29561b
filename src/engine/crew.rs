//! What the threads of one scope share with its owner.

use std::sync::Arc;

use super::address::Address;
use super::id;
use super::region::Region;
use crate::error::{CancelReason, Payload, discard_panic};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed};
use crate::shim::{AtomicUsize, Lock};

/// The owner wants to be woken when the count reaches zero.
const AWAITED: usize = 1;
const ONE_MEMBER: usize = 2;

pub(super) struct Crew {
    pub(super) id: u64,
    pub(super) name: Option<Arc<str>>,
    pub(super) owner_id: u64,
    /// The region of the scope's body.
    pub(super) body: Region,
    /// The region of its members, inside the body's.
    pub(super) members: Region,
    /// The members that have not ended, and [`AWAITED`].
    pub(super) count: Headcount,
    panic: Lock<Option<Payload>>,
}

pub(super) struct Headcount(AtomicUsize);

impl Crew {
    #[inline]
    pub(super) fn new(name: Option<Arc<str>>, owner_id: u64) -> Self {
        Self {
            id: id::next(),
            name,
            owner_id,
            body: Region::new(),
            members: Region::new(),
            count: Headcount(AtomicUsize::new(0)),
            panic: Lock::new(None),
        }
    }

    /// Keeps the first panic for the owner, and cancels everyone.
    #[cold]
    pub(super) fn record_panic(&self, payload: Payload) {
        let mut first = self.panic.lock();
        let later = match *first {
            Some(_) => Some(payload),
            None => first.replace(payload),
        };
        drop(first);
        self.body.cancel(CancelReason::SiblingFailed);
        if let Some(later) = later {
            discard_panic(later);
        }
    }

    pub(super) fn has_panicked(&self) -> bool {
        self.panic.lock().is_some()
    }

    #[inline]
    pub(super) fn into_panic(self) -> Option<Payload> {
        self.panic.into_inner()
    }
}

impl Headcount {
    #[inline]
    pub(super) fn count_in(&self) {
        self.0.fetch_add(ONE_MEMBER, Relaxed);
    }

    /// A member's last touch of its crew: the owner may free it at once, hence `owner` by value.
    #[inline]
    pub(super) fn count_out(&self, owner: Address) {
        if self.0.fetch_sub(ONE_MEMBER, AcqRel) == ONE_MEMBER | AWAITED {
            owner.wake();
        }
    }

    #[inline]
    pub(super) fn is_zero(&self) -> bool {
        self.0.load(Acquire) < ONE_MEMBER
    }

    /// Like `is_zero`, but if it is not, the owner will be woken when it is.
    pub(super) fn watch(&self) -> bool {
        self.0.fetch_or(AWAITED, AcqRel) < ONE_MEMBER
    }
}
