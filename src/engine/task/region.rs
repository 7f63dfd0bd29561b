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
//! 4. `place` and `walk` are written only before the region is shared with anything but a canceller, which
//!    reads neither.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::{fmt, ptr};

use crate::engine::time::clock::Moment;
use crate::engine::wake::key::WakeKey;
use crate::error::{CancelReason, Cancelled};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::{AtomicU8, AtomicU64, SpinLock};

/// The low bits of the state hold the [`CancelReason`], or zero.
const REASON: u8 = 0x0f;
const LINKED: u8 = 0x10;
/// Regions are linked early rather than let a check walk further than this.
const MAX_WALK: u8 = 8;
/// A large tree is woken in batches, so that other carriers need not wait for the whole walk.
const WAKE_BATCH: usize = 256;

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
    place: Cell<Place>,
    /// The [`WakeKey`] of the thread to wake.
    owner: AtomicU64,
    first_child: SpinLock<*const Region>,
    siblings: [Cell<*const Region>; 2],
}

#[derive(Clone, Copy)]
struct Place {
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
            place: Cell::new(Place { parent: ptr::null(), deadline: Moment::NEVER }),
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
            return self.place.set(Place { parent: ptr::null(), deadline });
        };
        self.place.set(Place { parent, deadline: deadline.min(parent.deadline()) });
        if parent.walk.get() < MAX_WALK {
            self.walk.set(parent.walk.get() + 1);
        } else {
            parent.link();
            self.walk.set(1);
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Moment {
        self.place.get().deadline
    }

    #[inline]
    pub(crate) fn owner(&self) -> WakeKey {
        WakeKey(self.owner.load(Relaxed))
    }

    #[inline]
    fn parent(&self) -> Option<&Self> {
        // SAFETY: invariant 1.
        unsafe { self.place.get().parent.as_ref() }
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
                _ if self.deadline().has_passed() => return Err(CancelReason::Deadline.into()),
                _ => return Ok(()),
            }
        }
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

    /// Makes the parent forget this region.
    #[inline]
    pub(crate) fn unlink(&self) {
        if self.state.load(Acquire) & LINKED != 0 {
            self.unlink_from_parent();
        }
    }

    #[inline(never)]
    fn unlink_from_parent(&self) {
        let Some(parent) = self.parent() else { return };
        let mut first = parent.first_child.lock();
        if self.state.fetch_and(!LINKED, Relaxed) & LINKED == 0 {
            return;
        }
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

    /// Cancels this region and all inside it. Returns false if it had been cancelled already.
    pub fn cancel(&self, reason: CancelReason) -> bool {
        if !self.mark(reason) {
            return false;
        }
        super::cancel_count::note_cancel();
        let mut owners = Vec::new();
        // The locks from here down to the region being emptied: a loop, since trees can be deep.
        let mut path = Vec::new();
        let mut children = self.first_child.lock();
        loop {
            // SAFETY: invariant 2, for each child: it is linked, and `children` is its parent's lock.
            if let Some(child) = unsafe { children.as_ref() } {
                if child.mark(reason) {
                    owners.push(child.owner());
                    path.push(std::mem::replace(&mut children, child.first_child.lock()));
                    continue;
                }
                // Marked regions need no more news. Clearing the bit lets the child be freed.
                *children = child.siblings[NEXT].get();
                child.state.fetch_and(!LINKED, Release);
                if owners.len() >= WAKE_BATCH {
                    WakeKey::wake_all(std::mem::take(&mut owners));
                }
            } else if let Some(above) = path.pop() {
                children = above;
            } else {
                break;
            }
        }
        drop(children);
        self.owner().wake();
        WakeKey::wake_all(owners);
        true
    }

    fn mark(&self, reason: CancelReason) -> bool {
        let mark = |state| (state & REASON == 0).then_some(state | reason as u8);
        self.state.fetch_update(AcqRel, Acquire, mark).is_ok()
    }
}

#[cold]
fn cancelled(state: u8) -> Cancelled {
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
