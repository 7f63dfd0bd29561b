//! The protocol behind every lock: one word, and a list of waiters.
//!
//! Handing a lock to a parked thread leaves it idle until that thread runs, and all others queue up
//! meanwhile. So a release frees the lock and only wakes the longest waiter, and a running thread
//! may get in first. A waiter that wakes to find this is *overtaken*, and the next release hands it
//! the lock. So nobody starves, and waiters are served in the order that they came.
//!
//! # Invariants
//!
//! 1. The word is the sum of the holders' [`Claim`]s, plus `QUEUED`.
//! 2. `QUEUED` changes only under the list's lock. While it is set no newcomer gets in, and the
//!    release that frees the lock serves the list.
//! 3. If anyone waits, `QUEUED` is set, or the longest waiter has been woken and will set it.

use std::time::Duration;

use crate::error::{Cancelled, never_unwinding};
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList, checkpoint, checkpoint_shielded};
use crate::shim::AtomicU64;
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::thread::current_id;

const QUEUED: u64 = 1;
/// The rest of the word is the holder's id.
const EXCLUSIVE: u64 = 2;
const HOLDER_SHIFT: u32 = 2;
/// Without `EXCLUSIVE`: a count of readers, and above it the wrapping sum of their ids, which names
/// a reader that is alone.
const READER: u64 = 4;
const READER_SHIFT: u32 = 26;
const READERS: u64 = (1 << READER_SHIFT) - READER;

/// What one holder adds to the word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim(u64);

impl Claim {
    #[inline]
    pub(super) fn exclusive() -> Self {
        Self(current_id() << HOLDER_SHIFT | EXCLUSIVE)
    }

    #[inline]
    pub(super) fn shared() -> Self {
        Self(current_id() << READER_SHIFT | READER)
    }

    #[inline]
    fn is_shared(self) -> bool {
        self.0 & EXCLUSIVE == 0
    }

    /// The word with this claim added, if the holders allow it.
    #[inline]
    fn join(self, word: u64) -> Option<u64> {
        let shares = self.is_shared() && word & EXCLUSIVE == 0 && word & READERS != READERS;
        (word & !QUEUED == 0 || shares).then(|| word.wrapping_add(self.0))
    }
}

/// The state of a lock, without its data.
pub(super) struct RawLock(WaitList<Word>);

struct Word(AtomicU64);

#[derive(Clone, Copy)]
struct Request {
    claim: Claim,
    was_woken: bool,
    is_overtaken: bool,
}

impl Resource for Word {
    type State = ();
    type Request = Request;

    #[inline]
    fn offer(&self, _: &mut (), request: &mut Request, is_running: bool) -> Offer {
        request.is_overtaken |= is_running && request.was_woken;
        if !is_running && !request.is_overtaken && self.0.load(Relaxed) & !QUEUED == 0 {
            request.was_woken = true;
            self.0.fetch_and(!QUEUED, Relaxed);
            return Offer::Retry(Duration::ZERO);
        }
        let claim = request.claim;
        let before = self
            .0
            .fetch_update(AcqRel, Acquire, |word| Some(claim.join(word).unwrap_or(word | QUEUED)));
        if before.is_ok_and(|word| claim.join(word).is_some()) { Offer::Grant } else { Offer::Wait }
    }

    fn revoke(&self, _: &mut (), request: &mut Request) {
        request.is_overtaken = true;
        self.0.fetch_sub(request.claim.0, Release);
    }

    #[inline]
    fn on_empty(&self, _: &mut ()) {
        if self.0.load(Relaxed) & QUEUED != 0 {
            self.0.fetch_and(!QUEUED, Relaxed);
        }
    }
}

impl Request {
    fn new(claim: Claim) -> Self {
        Self { claim, was_woken: false, is_overtaken: false }
    }
}

impl RawLock {
    pub(super) const fn new() -> Self {
        Self(WaitList::new(Word(AtomicU64::new(0)), ()))
    }

    #[inline]
    fn word(&self) -> &AtomicU64 {
        &self.0.resource().0
    }

    #[inline]
    pub(super) fn try_acquire(&self, claim: Claim) -> bool {
        if !claim.is_shared() {
            return self.word().compare_exchange(0, claim.0, Acquire, Relaxed).is_ok();
        }
        let join = |word| claim.join(word).filter(|_| word & QUEUED == 0);
        self.word().fetch_update(Acquire, Relaxed, join).is_ok()
    }

    /// Takes a claim if the holders allow it, ahead of any waiters.
    pub(super) fn try_acquire_unfairly(&self, claim: Claim) -> bool {
        self.word().fetch_update(Acquire, Relaxed, |word| claim.join(word)).is_ok()
    }

    #[inline]
    #[track_caller]
    pub(super) fn acquire(&self, claim: Claim) {
        checkpoint_shielded();
        if !self.try_acquire(claim) {
            self.wait(claim, false).expect("a shielded wait cannot fail");
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn acquire_cancellable(&self, claim: Claim) -> Result<(), Cancelled> {
        checkpoint()?;
        if self.try_acquire(claim) { Ok(()) } else { self.wait(claim, true) }
    }

    /// Takes back a claim whose guard still exists. If this unwound, the guard would give access
    /// without the lock, so what would be a panic ends the process.
    pub(super) fn reacquire(&self, claim: Claim) {
        if !self.try_acquire(claim) {
            never_unwinding(|| {
                self.refuse_to_wait_for_self(claim);
                let holder = || self.holder();
                let wait = WaitKind::Lock.wait().on_thread(&holder).never_panicking();
                self.0.acquire_shielded(Request::new(claim), wait).expect("a lock never refuses");
            });
        }
    }

    /// Waits for a claim, after [`try_acquire`](Self::try_acquire) has failed.
    #[cold]
    #[track_caller]
    pub(super) fn wait(&self, claim: Claim, is_cancellable: bool) -> Result<(), Cancelled> {
        self.refuse_to_wait_for_self(claim);
        let holder = || self.holder();
        let wait = WaitKind::Lock.wait().on_thread(&holder);
        if is_cancellable {
            self.0.acquire(Request::new(claim), wait)
        } else {
            self.0.acquire_shielded(Request::new(claim), wait)
        }
    }

    #[track_caller]
    fn refuse_to_wait_for_self(&self, claim: Claim) {
        let is_only_reader = !claim.is_shared() && self.is_held_by(Claim::shared());
        assert!(
            !self.is_held_by(Claim::exclusive()) && !is_only_reader,
            "this thread already holds the lock, and would wait for itself for ever; drop the first guard, or use a ReentrantMutex"
        );
    }

    /// Gives up a claim that was acquired.
    #[inline]
    pub(super) fn release(&self, claim: Claim) {
        if self.word().fetch_sub(claim.0, Release).wrapping_sub(claim.0) == QUEUED {
            self.serve();
        }
    }

    /// Swaps an exclusive claim that was acquired for a shared one, with no writer in between.
    pub(super) fn downgrade(&self, exclusive: Claim, shared: Claim) {
        if self.word().fetch_add(shared.0.wrapping_sub(exclusive.0), Release) & QUEUED != 0 {
            self.serve();
        }
    }

    #[cold]
    fn serve(&self) {
        self.0.update(|()| ());
    }

    /// Whether `claim` is the only one held.
    #[inline]
    pub(super) fn is_held_by(&self, claim: Claim) -> bool {
        self.word().load(Relaxed) & !QUEUED == claim.0
    }

    pub(super) fn is_held(&self) -> bool {
        self.word().load(Relaxed) & !QUEUED != 0
    }

    /// The id of the only holder, or zero.
    fn holder(&self) -> u64 {
        match self.word().load(Relaxed) {
            word if word & EXCLUSIVE != 0 => word >> HOLDER_SHIFT,
            word if word & READERS == READER => word >> READER_SHIFT,
            _ => 0,
        }
    }
}
