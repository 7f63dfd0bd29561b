//! What the threads of one scope share with its owner.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::address::Address;
use super::clock::Moment;
use super::id;
use super::region::Region;
use crate::error::{CancelReason, Payload, discard_panic};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed};
use crate::shim::{AtomicUsize, Lock};

/// The owner wants to be woken when the count reaches zero.
const AWAITED: usize = 1;
const ONE_MEMBER: usize = 2;

/// A crew is large once it has had this many members at once.
const LARGE: usize = 32;
const MAX_SHARDS: usize = 16;

pub(super) struct Crew {
    pub(super) id: u64,
    pub(super) name: Option<Arc<str>>,
    pub(super) owner_id: u64,
    /// The family of the thread at the root of this tree of scopes.
    pub(super) lineage: u64,
    /// The region of the scope's body.
    pub(super) body: Region,
    /// The region of its members, inside the body's.
    pub(super) members: Region,
    /// The members that have not ended, and [`AWAITED`].
    pub(super) count: CachePadded<Headcount>,
    /// In a large crew, regions between `members` and the members' own, about one for each carrier.
    /// Members that wait then link to a line that other carriers leave alone.
    shards: OnceLock<Box<[CachePadded<Region>]>>,
    panic: Lock<Option<Payload>>,
}

pub(super) struct Headcount(AtomicUsize);

impl Crew {
    #[inline]
    pub(super) fn new(name: Option<Arc<str>>, owner_id: u64, lineage: u64) -> Self {
        Self {
            id: id::next(),
            name,
            owner_id,
            lineage,
            body: Region::new(),
            members: Region::new(),
            count: CachePadded::new(Headcount(AtomicUsize::new(0))),
            shards: OnceLock::new(),
            panic: Lock::new(None),
        }
    }

    /// Counts a new member in. The crew must not move afterwards, and must be [disbanded](Self::disband).
    #[inline]
    pub(super) fn enrol(&self, carriers: usize) {
        if self.count.count_in() == LARGE && carriers > 1 && self.shards.get().is_none() {
            self.add_shards(carriers.min(MAX_SHARDS));
        }
    }

    #[cold]
    fn add_shards(&self, count: usize) {
        let shards: Box<[CachePadded<Region>]> =
            (0..count).map(|_| CachePadded::default()).collect();
        for shard in &shards {
            // SAFETY: it is new and on the heap, and `disband` unlinks it.
            unsafe { shard.attach(Some(&self.members), Address::NOBODY, Moment::NEVER) };
        }
        _ = self.shards.set(shards);
    }

    /// The parent for a member that starts on this carrier.
    #[inline]
    pub(super) fn region_on(&self, carrier: usize) -> &Region {
        self.shards.get().map_or(&self.members, |shards| &shards[carrier % shards.len()])
    }

    /// Unlinks the members' regions, once no member is left.
    #[inline]
    pub(super) fn disband(&self) {
        self.shards.get().into_iter().flatten().for_each(|shard| shard.unlink());
        self.members.unlink();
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
    pub(super) fn take_panic(&mut self) -> Option<Payload> {
        self.panic.get_mut().take()
    }
}

impl Headcount {
    /// Returns the count before.
    #[inline]
    pub(super) fn count_in(&self) -> usize {
        self.0.fetch_add(ONE_MEMBER, Relaxed) / ONE_MEMBER
    }

    /// The members' last touch of their crew: the owner may free it at once, hence `owner` by value.
    #[inline]
    pub(super) fn count_out(&self, members: usize, owner: Address) {
        if self.0.fetch_sub(members * ONE_MEMBER, AcqRel) == members * ONE_MEMBER + AWAITED {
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

/// Members of one crew that have ended on this carrier, and are not counted out yet.
///
/// While the carrier goes on to another member of the same crew, the owner could not leave anyway,
/// so a run of members costs one write to the shared count. It must [`flush`](Self::flush) before
/// it runs any other thread, or idles.
#[derive(Default)]
pub(super) struct Departures {
    crew: Cell<Option<NonNull<Crew>>>,
    count: Cell<usize>,
}

impl Departures {
    /// # Safety
    ///
    /// One member of `crew` has ended, and nobody else counts it out.
    #[inline]
    pub(super) unsafe fn add(&self, crew: NonNull<Crew>) {
        if self.crew.get() != Some(crew) {
            self.flush();
            self.crew.set(Some(crew));
        }
        self.count.set(self.count.get() + 1);
    }

    /// Flushes, unless the next thread's `family` is this crew.
    #[inline]
    pub(super) fn flush_before(&self, family: impl FnOnce() -> u64) {
        // SAFETY: the crew lives until these members are counted out.
        if self.crew.get().is_some_and(|crew| unsafe { crew.as_ref() }.id != family()) {
            self.flush();
        }
    }

    /// Returns whether there were any.
    #[inline]
    pub(super) fn flush(&self) -> bool {
        let Some(crew) = self.crew.take() else { return false };
        // SAFETY: the crew lives until these members are counted out.
        let (count, owner) = unsafe { (&*crew.as_ref().count, crew.as_ref().body.owner()) };
        count.count_out(self.count.take(), owner);
        true
    }
}
