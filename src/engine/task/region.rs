//! The tree of regions that cancellation flows down.
//!
//! A region always knows its parent, and a check walks upwards. A parent learns of a child only
//! when a thread below that child really waits, and so needs waking: the child is then *linked*,
//! cancelling the parent marks it, and walks can stop at it. Work that never waits takes no lock.
//!
//! # Invariants
//!
//! 1. A parent outlives, and does not move under, every child that may still check or link.
//! 2. A child is unlinked before it moves or is freed. Its `LINKED` bit changes, and its `siblings`
//!    are touched, only under its parent's lock, so a canceller holding that lock may use it.
//! 3. A canceller marks a region before it takes that region's lock, and a linker reads the mark
//!    under that lock. So either the child is found, or it copies the mark.
//! 4. `position` and `walk` are written only before the region is shared with anything but a canceller, which
//!    reads neither.
//! 5. A canceller that goes into a region sets its `PINNED` bit while invariant 2, or a token's lock,
//!    keeps the region alive. Unlinking waits for that bit to clear.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::ptr::{self, NonNull};

use crate::engine::task::failure_order::FailureOrder;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{MANY, MAX_WALK};
use crate::engine::wake::key::WakeKey;
use crate::error::{CancelReason, Cancelled};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::{AtomicU8, AtomicU64, Backoff, SpinLock};

/// The low bits of the state hold the [`CancelReason`], or zero.
const REASON: u8 = 0x0f;
const LINKED: u8 = 0x10;
const PINNED: u8 = 0x20;

/// Something that can be cancelled, along with all the code that runs inside it.
///
/// ```
/// use loomlet::{CancelReason, check_cancelled, lowlevel::Region};
///
/// let region = Region::new();
/// region.cancel(CancelReason::Requested);
/// assert!(region.isolate(check_cancelled).is_err());
/// assert!(check_cancelled().is_ok());
/// ```
pub struct Region {
    state: AtomicU8,
    /// The most steps that a check can take from here.
    walk: Cell<u8>,
    position: Cell<Position>,
    /// The [`WakeKey`] of the thread to wake.
    owner: AtomicU64,
    first_child: SpinLock<*const Region>,
    siblings: [Cell<*const Region>; 2],
}

#[derive(Clone, Copy)]
struct Position {
    parent: *const Region,
    /// The earliest deadline from here up.
    deadline: Moment,
}

const PREVIOUS: usize = 0;
const NEXT: usize = 1;

// SAFETY: invariants 2 and 4 cover the cells; a region that can be moved has no children (1).
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// A region that is inside no other.
    #[inline]
    pub const fn new() -> Self {
        Self {
            state: AtomicU8::new(0),
            walk: Cell::new(0),
            position: Cell::new(Position { parent: ptr::null(), deadline: Moment::NEVER }),
            owner: AtomicU64::new(WakeKey::NOBODY.0),
            first_child: SpinLock::new(ptr::null()),
            siblings: [Cell::new(ptr::null()), Cell::new(ptr::null())],
        }
    }

    /// Puts a new region inside `parent`, to wake `owner` when it is cancelled.
    ///
    /// # Safety
    ///
    /// The caller upholds invariants 1 and 4, and neither moves the region afterwards nor frees
    /// `parent` or the region before [unlinking](Self::unlink) it.
    #[inline]
    pub(crate) unsafe fn attach(&self, parent: Option<&Self>, owner: WakeKey, deadline: Moment) {
        self.owner.store(owner.0, Relaxed);
        let Some(parent) = parent else {
            return self.position.set(Position { parent: ptr::null(), deadline });
        };
        self.position.set(Position { parent, deadline: deadline.min(parent.deadline()) });
        // A check stops at a region that is linked or marked.
        let from_parent = if parent.state.load(Relaxed) == 0 { parent.walk.get() } else { 0 };
        if from_parent < MAX_WALK {
            self.walk.set(from_parent + 1);
        } else {
            parent.link();
            self.walk.set(1);
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Moment {
        self.position.get().deadline
    }

    #[inline]
    pub(crate) fn owner(&self) -> WakeKey {
        WakeKey(self.owner.load(Relaxed))
    }

    #[inline]
    fn parent(&self) -> Option<&Self> {
        // SAFETY: invariant 1.
        unsafe { self.position.get().parent.as_ref() }
    }

    /// Fails if this region or one around it is cancelled, or past its deadline.
    #[inline]
    pub fn check(&self) -> Result<(), Cancelled> {
        let mut region = self;
        loop {
            let state = region.state.load(Acquire);
            if state & REASON != 0 {
                return Err(cancelled(state));
            }
            match region.parent() {
                Some(parent) if state == 0 => region = parent,
                _ if self.deadline().has_passed() => {
                    return Err(cancelled(CancelReason::Deadline as u8));
                }
                _ => return Ok(()),
            }
        }
    }

    /// Whether a cancel has reached this region itself. One around it may be cancelled all the same.
    #[inline]
    pub(crate) fn is_marked(&self) -> bool {
        self.state.load(Acquire) & REASON != 0
    }

    /// Whether this region is linked and neither cancelled nor under a deadline.
    #[inline]
    pub(crate) fn is_plainly_live(&self) -> bool {
        self.state.load(Acquire) == LINKED && self.deadline() == Moment::NEVER
    }

    /// Makes sure that cancelling any region around this one wakes its owner.
    #[inline]
    pub(crate) fn link(&self) {
        if self.state.load(Acquire) == 0 && self.parent().is_some() {
            self.link_to_parent();
        }
    }

    #[inline(never)]
    fn link_to_parent(&self) {
        let Some(parent) = self.parent() else { return };
        parent.link();
        let mut first = parent.first_child.lock();
        let inherited = parent.state.load(Acquire) & REASON;
        let state = if inherited == 0 { LINKED } else { inherited };
        // Being a read-modify-write, this also publishes `owner` to any later canceller.
        if self.state.compare_exchange(0, state, AcqRel, Acquire).is_ok() && state == LINKED {
            self.siblings[PREVIOUS].set(ptr::null());
            self.siblings[NEXT].set(*first);
            // SAFETY: invariant 2.
            if let Some(next) = unsafe { first.as_ref() } {
                next.siblings[PREVIOUS].set(self);
            }
            *first = self;
        }
    }

    /// Makes the parent forget this region, and waits until no canceller is using it.
    #[inline]
    pub(crate) fn unlink(&self) {
        if self.state.load(Acquire) & (LINKED | PINNED) != 0 {
            self.unlink_slowly();
        }
    }

    #[inline(never)]
    fn unlink_slowly(&self) {
        if let Some(parent) = self.parent() {
            let mut first = parent.first_child.lock();
            if self.state.fetch_and(!LINKED, Relaxed) & LINKED != 0 {
                // SAFETY: it was linked until now, and `first` is its parent's lock.
                unsafe { self.leave_siblings(&mut first) };
            }
        }
        // Its children are gone, so the canceller has little left to do in it.
        let mut backoff = Backoff::new();
        while self.state.load(Acquire) & PINNED != 0 {
            backoff.pause();
        }
    }

    /// # Safety
    ///
    /// This region is in the list that starts at `first`, and the caller holds that list's lock.
    unsafe fn leave_siblings(&self, first: &mut *const Self) {
        let [previous, next] = [self.siblings[PREVIOUS].get(), self.siblings[NEXT].get()];
        // SAFETY: invariant 2.
        unsafe {
            match previous.as_ref() {
                Some(previous) => previous.siblings[NEXT].set(next),
                None => *first = next,
            }
            if let Some(next) = next.as_ref() {
                next.siblings[PREVIOUS].set(previous);
            }
        }
    }

    /// Cancels this region and all inside it. Returns false if it had been cancelled already. It
    /// never waits or switches threads.
    pub fn cancel(&self, reason: CancelReason) -> bool {
        let mark = |state| (state & REASON == 0).then_some(state | reason as u8);
        let is_first = self.state.fetch_update(AcqRel, Acquire, mark).is_ok();
        if is_first {
            let mut canceller = Canceller::new(reason);
            canceller.cancel_children(self);
            self.owner().wake();
        }
        is_first
    }
}

/// A region that a canceller has marked, and that cannot be freed until this is dropped.
pub(crate) struct Pinned(NonNull<Region>);

impl Pinned {
    /// Marks and pins a region, unless it is marked already.
    ///
    /// # Safety
    ///
    /// The region is live during this call, and is [unlinked](Region::unlink) before it is freed.
    pub(crate) unsafe fn mark(region: NonNull<Region>, reason: CancelReason) -> Option<Self> {
        // SAFETY: promised by the caller.
        unsafe { Self::mark_and_clear(region, reason, 0) }
    }

    /// Also clears the bits in `clear`, whether it marks or not.
    ///
    /// # Safety
    ///
    /// As for `mark`, except that the region may be freed as soon as the bits are cleared.
    unsafe fn mark_and_clear(
        region: NonNull<Region>,
        reason: CancelReason,
        clear: u8,
    ) -> Option<Self> {
        let mark = |state| if state & REASON == 0 { reason as u8 | PINNED } else { 0 };
        // SAFETY: promised by the caller. This is the last touch, and borrows only the atomic.
        let state = unsafe { &(*region.as_ptr()).state };
        let before =
            state.fetch_update(AcqRel, Acquire, |state| Some(state & !clear | mark(state)));
        before.is_ok_and(|state| state & REASON == 0).then(|| Self(region))
    }

    fn region(&self) -> &Region {
        // SAFETY: invariant 5.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: invariant 5. This is the last touch, and borrows only the atomic.
        unsafe { &(*self.0.as_ptr()).state }.fetch_and(!PINNED, Release);
    }
}

/// Carries a cancel down from regions that have been marked, and wakes their threads by the time
/// that it is dropped. It holds one lock at a time, and only to take one child off a list.
pub(crate) struct Canceller {
    reason: CancelReason,
    to_wake: Vec<WakeKey>,
}

impl Canceller {
    pub(crate) fn new(reason: CancelReason) -> Self {
        Self { reason, to_wake: Vec::new() }
    }

    /// Cancels all that is inside `top`.
    pub(crate) fn cancel(&mut self, top: Pinned) {
        self.cancel_children(top.region());
        self.finish(top);
    }

    /// A loop and not a recursion, since trees can be deep.
    fn cancel_children(&mut self, top: &Region) {
        let mut path: Vec<Pinned> = Vec::new();
        loop {
            let mut first = path.last().map_or(top, Pinned::region).first_child.lock();
            if let Some(child) = NonNull::new(first.cast_mut()) {
                // SAFETY: invariant 2: the child is linked, and `first` is its parent's lock. A
                // marked region needs no further cancel, so it is taken off the list.
                let pinned = unsafe {
                    child.as_ref().leave_siblings(&mut first);
                    Pinned::mark_and_clear(child, self.reason, LINKED)
                };
                drop(first);
                path.extend(pinned);
            } else {
                drop(first);
                let Some(emptied) = path.pop() else { break };
                self.finish(emptied);
            }
        }
        super::cancel_count::note_cancel();
    }

    fn finish(&mut self, emptied: Pinned) {
        self.to_wake.push(emptied.region().owner());
        drop(emptied);
        // A large tree is woken in batches, so that other carriers need not wait for the whole walk.
        if self.to_wake.len() >= MANY {
            WakeKey::wake_all(std::mem::take(&mut self.to_wake));
        }
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        if !self.to_wake.is_empty() {
            WakeKey::wake_all(std::mem::take(&mut self.to_wake));
        }
    }
}

#[cold]
fn cancelled(state: u8) -> Cancelled {
    FailureOrder::forget();
    CancelReason::from_code(state & REASON).expect("only reasons are stored").into()
}

impl Default for Region {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Region").field(&self.check()).finish()
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_check_follows_at_most_eight_links_however_deep_the_regions_are() {
        let regions = [const { Region::new() }; 50];
        for (parent, region) in regions.iter().zip(&regions[1..]) {
            // SAFETY: the regions stay in place, and are unlinked below, innermost first.
            unsafe { region.attach(Some(parent), WakeKey::NOBODY, Moment::NEVER) };
            let path = std::iter::successors(Some(region), |it| it.parent());
            assert!(path.take_while(|it| it.state.load(Relaxed) == 0).skip(1).count() <= 8);
        }
        regions.iter().rev().for_each(Region::unlink);
    }

    #[test]
    fn a_large_cancel_wakes_threads_as_it_goes() {
        let mut canceller = Canceller::new(CancelReason::Requested);
        for _ in 0..1000 {
            let region = Region::new();
            // SAFETY: `cancel` unpins the region, and nothing links it.
            canceller.cancel(unsafe { Pinned::mark((&region).into(), canceller.reason) }.unwrap());
            assert!(canceller.to_wake.len() < 256);
        }
    }
}
