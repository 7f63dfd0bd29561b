//! What the threads of one scope share with its owner.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use crate::engine::id;
use crate::engine::task::region::Region;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::FEW;
use crate::engine::wake::key::WakeKey;
use crate::error::{CancelReason, Payload, discard_panic};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed};
use crate::shim::{AtomicUsize, SpinLock};

/// The owner wants to be woken when the count reaches zero.
const AWAITED: usize = 1;
const ONE_MEMBER: usize = 2;

pub(crate) struct ScopeData {
    pub(crate) id: u64,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) owner_id: u64,
    /// The sibling key of the thread at the root of this tree of scopes.
    pub(crate) lineage: u64,
    /// The region of the scope's body.
    pub(crate) body: Region,
    /// The region of its members, inside the body's.
    pub(crate) members: Region,
    pub(crate) count: CachePadded<MemberCount>,
    /// In a large scope, regions between `members` and the members' own, about one for each carrier.
    /// Members that wait then link to a cache line that other carriers leave alone.
    shards: OnceLock<Box<[CachePadded<Region>]>>,
    panic: SpinLock<Option<Payload>>,
}

/// The members that have not ended: the wrapping sum of two counts.
///
/// The owner makes most members, and counts those where it needs no locked instruction. It moves
/// them to the shared count before it waits, so the last member to end then sees that it is the last.
#[derive(Default)]
pub(crate) struct MemberCount {
    /// In units of [`ONE_MEMBER`], with [`AWAITED`].
    shared: AtomicUsize,
    /// In the same units. Only the owner writes it.
    by_owner: std::sync::atomic::AtomicUsize,
}

impl ScopeData {
    #[inline]
    pub(crate) fn new(name: Option<Arc<str>>, owner_id: u64, lineage: u64) -> Self {
        Self {
            id: id::next(),
            name,
            owner_id,
            lineage,
            body: Region::new(),
            members: Region::new(),
            count: CachePadded::default(),
            shards: OnceLock::new(),
            panic: SpinLock::new(None),
        }
    }

    /// Counts a new member in. The scope must not move afterwards, and must be [disbanded](Self::disband).
    #[inline]
    pub(crate) fn add_member(&self, is_owner: bool, carriers: usize) {
        self.count.count_in(is_owner);
        if self.count.get() > FEW && carriers > 1 && self.shards.get().is_none() {
            self.add_shards(carriers.min(FEW));
        }
    }

    #[cold]
    fn add_shards(&self, count: usize) {
        let shards: Box<[CachePadded<Region>]> =
            (0..count).map(|_| CachePadded::default()).collect();
        for shard in &shards {
            // SAFETY: it is new and on the heap, and `disband` unlinks it.
            unsafe { shard.attach(Some(&self.members), WakeKey::NOBODY, Moment::NEVER) };
        }
        _ = self.shards.set(shards);
    }

    /// The parent for a member that starts on this carrier.
    #[inline]
    pub(crate) fn region_on(&self, carrier: usize) -> &Region {
        self.shards.get().map_or(&self.members, |shards| &shards[carrier % shards.len()])
    }

    /// Unlinks the members' regions, once no member is left.
    #[inline]
    pub(crate) fn disband(&self) {
        self.shards.get().into_iter().flatten().for_each(|shard| shard.unlink());
        self.members.unlink();
    }

    /// Keeps the first panic for the owner, and cancels everyone.
    #[cold]
    pub(crate) fn record_panic(&self, payload: Payload) {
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

    pub(crate) fn has_panicked(&self) -> bool {
        self.panic.lock().is_some()
    }

    #[inline]
    pub(crate) fn take_panic(&mut self) -> Option<Payload> {
        self.panic.get_mut().take()
    }
}

impl MemberCount {
    #[inline]
    pub(crate) fn count_in(&self, is_owner: bool) {
        if is_owner {
            self.by_owner.store(self.by_owner.load(Relaxed).wrapping_add(ONE_MEMBER), Relaxed);
        } else {
            self.shared.fetch_add(ONE_MEMBER, Relaxed);
        }
    }

    /// The members' last touch of their scope: the owner may free it at once, hence `owner` by value.
    #[inline]
    pub(crate) fn count_out(&self, members: usize, owner: WakeKey) {
        if self.shared.fetch_sub(members * ONE_MEMBER, AcqRel) == members * ONE_MEMBER + AWAITED {
            owner.wake();
        }
    }

    /// Exact for the owner, and an estimate for others.
    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.shared.load(Acquire).wrapping_add(self.by_owner.load(Relaxed)) / ONE_MEMBER
    }

    /// Only the owner may ask.
    #[inline]
    pub(crate) fn is_zero(&self) -> bool {
        self.get() == 0
    }

    /// Like `is_zero`, but if it is not, the owner will be woken when it is.
    pub(crate) fn watch(&self) -> bool {
        let added = self.by_owner.load(Relaxed) | (!self.shared.load(Relaxed) & AWAITED);
        self.by_owner.store(0, Relaxed);
        self.shared.fetch_add(added, AcqRel).wrapping_add(added) < ONE_MEMBER
    }
}

/// Members of one scope that have ended on this carrier, and are not counted out yet.
///
/// While the carrier goes on to another member of the same scope, the owner could not leave anyway,
/// so a run of members costs one write to the shared count. It must [`flush`](Self::flush) before
/// it runs any other thread, or idles.
#[derive(Default)]
pub(crate) struct PendingExits {
    scope: Cell<Option<NonNull<ScopeData>>>,
    count: Cell<usize>,
}

impl PendingExits {
    /// # Safety
    ///
    /// One member of `scope` has ended, and nobody else counts it out.
    #[inline]
    pub(crate) unsafe fn add(&self, scope: NonNull<ScopeData>) {
        if self.scope.get() != Some(scope) {
            self.flush();
            self.scope.set(Some(scope));
        }
        self.count.set(self.count.get() + 1);
    }

    /// Flushes, unless the next thread's `sibling_key` is this scope.
    #[inline]
    pub(crate) fn flush_before(&self, sibling_key: impl FnOnce() -> u64) {
        // SAFETY: the scope lives until these members are counted out.
        if self.scope.get().is_some_and(|scope| unsafe { scope.as_ref() }.id != sibling_key()) {
            self.flush();
        }
    }

    /// Returns whether there were any.
    #[inline]
    pub(crate) fn flush(&self) -> bool {
        let Some(scope) = self.scope.take() else { return false };
        // SAFETY: the scope lives until these members are counted out.
        let (count, owner) = unsafe { (&*scope.as_ref().count, scope.as_ref().body.owner()) };
        count.count_out(self.count.take(), owner);
        true
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_scope_gives_each_carrier_a_region_of_its_own() {
        let scope = ScopeData::new(None, 0, 0);
        let is_shared_after = |_| {
            scope.add_member(true, 2);
            std::ptr::eq(scope.region_on(0), scope.region_on(1))
        };
        assert_eq!((0..100).map(is_shared_after).filter(|is_shared| *is_shared).count(), 16);
        scope.disband();
    }
}
