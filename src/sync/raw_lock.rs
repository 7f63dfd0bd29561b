//! The protocol behind every lock: one word, and a line of waiters.
//!
//! Handing a lock to a parked thread leaves it idle until that thread runs, and all others queue up
//! meanwhile. So a release frees the lock and only wakes the longest waiter, and a running thread
//! may get in first. A waiter that wakes to find this is *overtaken*, and the next release hands it
//! the lock. So nobody starves, and waiters are served in the order that they came.
//!
//! # Invariants
//!
//! 1. The word is the sum of the holders' [`Claim`]s, plus `QUEUED`.
//! 2. `QUEUED` changes only under the line's lock. While it is set no newcomer gets in, and the
//!    release that frees the lock visits the line.
//! 3. If anyone waits, `QUEUED` is set, or the longest waiter has been woken and will set it.

use std::task::Waker;

use crate::error::Cancelled;
use crate::lowlevel::{
    Ticket, WaitKind, WaitQueue, checkpoint, checkpoint_shielded, park, park_shielded, waker,
};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::{AtomicU64, SpinLock, SpinLockGuard};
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
pub struct Claim(u64);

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
#[derive(Debug)]
pub struct RawLock {
    word: AtomicU64,
    /// The last ticket that was handed the lock.
    served: AtomicU64,
    line: SpinLock<WaitQueue<Waiter>>,
}

#[derive(Debug)]
struct Waiter {
    claim: Claim,
    waker: Waker,
    is_overtaken: bool,
}

type Line<'a> = SpinLockGuard<'a, WaitQueue<Waiter>>;

impl RawLock {
    pub(super) const fn new() -> Self {
        let line = SpinLock::new(WaitQueue::new());
        Self { word: AtomicU64::new(0), served: AtomicU64::new(0), line }
    }

    #[inline]
    pub(super) fn try_acquire(&self, claim: Claim) -> bool {
        if !claim.is_shared() {
            return self.word.compare_exchange(0, claim.0, Acquire, Relaxed).is_ok();
        }
        let join = |word| claim.join(word).filter(|_| word & QUEUED == 0);
        self.word.fetch_update(Acquire, Relaxed, join).is_ok()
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

    /// Gives up a claim that was acquired.
    #[inline]
    pub(super) fn release(&self, claim: Claim) {
        if self.word.fetch_sub(claim.0, Release).wrapping_sub(claim.0) == QUEUED {
            self.visit_line();
        }
    }

    /// Whether `claim` is the only one held.
    #[inline]
    pub(super) fn is_held_by(&self, claim: Claim) -> bool {
        self.word.load(Relaxed) & !QUEUED == claim.0
    }

    pub(super) fn is_held(&self) -> bool {
        self.word.load(Relaxed) & !QUEUED != 0
    }

    pub(super) fn is_held_exclusively(&self) -> bool {
        self.word.load(Relaxed) & EXCLUSIVE != 0
    }

    /// The id of the only holder, or zero.
    fn holder(&self) -> u64 {
        match self.word.load(Relaxed) {
            word if word & EXCLUSIVE != 0 => word >> HOLDER_SHIFT,
            word if word & READERS == READER => word >> READER_SHIFT,
            _ => 0,
        }
    }

    #[cold]
    #[track_caller]
    fn wait(&self, claim: Claim, is_cancellable: bool) -> Result<(), Cancelled> {
        assert!(
            !self.is_held_by(Claim::exclusive()),
            "this thread already holds the lock, and would wait for itself for ever; drop the first guard, or use a ReentrantMutex"
        );
        assert!(
            claim.is_shared() || !self.is_held_by(Claim::shared()),
            "this thread holds a read guard, so its write would wait for ever; drop the read guard first"
        );
        let waiter = Waiter { claim, waker: waker(), is_overtaken: false };
        let mut line = self.line.lock();
        // With `QUEUED` set the line is being looked after, and this waits its turn.
        if self.word.load(Relaxed) & QUEUED == 0 && self.join_or_queue(claim) {
            return Ok(());
        }
        let ticket = line.push(waiter);
        drop(line);

        let holder = || self.holder();
        let wait = WaitKind::Lock.wait().on_thread(&holder);
        loop {
            if !is_cancellable {
                park_shielded(wait);
            } else if let Err(cancelled) = park(wait) {
                return self.withdraw(ticket, cancelled);
            }
            if !self.is_served(ticket) {
                self.insist(ticket, claim);
            }
            if self.is_served(ticket) {
                return Ok(());
            }
        }
    }

    fn is_served(&self, ticket: Ticket) -> bool {
        self.served.load(Acquire) >= ticket.0
    }

    /// A woken waiter that is first in line takes the lock, or else has the next release hand it over.
    fn insist(&self, ticket: Ticket, claim: Claim) {
        let mut line = self.line.lock();
        if line.front().is_some_and(|first| first.claim == claim)
            && let Some(waiter) = line.get_mut(ticket)
        {
            waiter.is_overtaken = true;
            self.serve(line, Some(ticket));
        }
    }

    fn withdraw(&self, ticket: Ticket, cancelled: Cancelled) -> Result<(), Cancelled> {
        let mut line = self.line.lock();
        if line.remove(ticket).is_none() {
            return Ok(());
        }
        self.serve(line, None);
        Err(cancelled)
    }

    #[cold]
    fn visit_line(&self) {
        let line = self.line.lock();
        let Some(first) = line.front().filter(|first| !first.is_overtaken) else {
            return self.serve(line, None);
        };
        let waker = first.waker.clone();
        self.word.fetch_and(!QUEUED, Relaxed);
        drop(line);
        waker.wake();
    }

    /// Hands the lock to as many of the longest waiters as can hold it. `awake` needs no waking.
    fn serve(&self, mut line: Line<'_>, awake: Option<Ticket>) {
        let (mut first, mut others) = (None, Vec::new());
        while line.front().is_some_and(|next| self.join_or_queue(next.claim))
            && let Some((ticket, waiter)) = line.pop()
        {
            self.served.store(ticket.0, Release);
            if Some(ticket) != awake {
                others.extend(first.replace(waiter.waker));
            }
        }
        if line.is_empty() && self.word.load(Relaxed) & QUEUED != 0 {
            self.word.fetch_and(!QUEUED, Relaxed);
        }
        drop(line);
        others.into_iter().chain(first).for_each(Waker::wake);
    }

    /// Adds `claim` if the holders allow it, and otherwise sets `QUEUED`. The line is locked.
    fn join_or_queue(&self, claim: Claim) -> bool {
        let update = |word| Some(claim.join(word).unwrap_or(word | QUEUED));
        let (Ok(before) | Err(before)) = self.word.fetch_update(AcqRel, Acquire, update);
        claim.join(before).is_some()
    }
}
