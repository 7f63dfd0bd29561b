//! A [`RawLock`] that knows whether the calling thread is one of its readers.
//!
//! New readers wait behind a waiting writer. A thread that is reading already must not, since that
//! writer waits for it. So each thread keeps a list of the locks that it is reading.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::raw_lock::{Claim, RawLock};
use crate::error::Cancelled;
use crate::lowlevel::{ReadLocks, checkpoint, checkpoint_shielded};

pub(super) struct RawRwLock {
    lock: RawLock,
    /// Zero until it is first needed. An address would not do: a guard can be forgotten, and its
    /// lock's memory used for another.
    id: AtomicU64,
}

impl RawRwLock {
    pub(super) const fn new() -> Self {
        Self { lock: RawLock::new(), id: AtomicU64::new(0) }
    }

    /// The lock underneath. Shared claims must not be taken or released through it.
    #[inline]
    pub(super) fn exclusive(&self) -> &RawLock {
        &self.lock
    }

    #[inline]
    pub(super) fn try_read(&self, claim: Claim) -> bool {
        let is_acquired = self.lock.try_acquire(claim)
            || (self.is_read_by_caller() && self.lock.try_acquire_unfairly(claim));
        if is_acquired {
            self.note_read();
        }
        is_acquired
    }

    #[inline]
    #[track_caller]
    pub(super) fn read(&self, claim: Claim, is_cancellable: bool) -> Result<(), Cancelled> {
        begin(is_cancellable)?;
        if !self.try_read(claim) {
            self.lock.wait(claim, is_cancellable)?;
            self.note_read();
        }
        Ok(())
    }

    #[inline]
    #[track_caller]
    pub(super) fn write(&self, claim: Claim, is_cancellable: bool) -> Result<(), Cancelled> {
        begin(is_cancellable)?;
        if self.lock.try_acquire(claim) {
            return Ok(());
        }
        assert!(
            !self.is_read_by_caller(),
            "this thread holds a read guard, so its write would wait for ever; drop the read guard first"
        );
        self.lock.wait(claim, is_cancellable)
    }

    /// See [`RawLock::reacquire`].
    pub(super) fn reacquire_read(&self, claim: Claim) {
        if !self.try_read(claim) {
            self.lock.reacquire(claim);
            self.note_read();
        }
    }

    #[inline]
    pub(super) fn release_read(&self, claim: Claim) {
        ReadLocks::with(|locks| locks.remove(self.id()));
        self.lock.release(claim);
    }

    pub(super) fn downgrade(&self, exclusive: Claim, shared: Claim) {
        self.lock.downgrade(exclusive, shared);
        self.note_read();
    }

    #[inline]
    fn note_read(&self) {
        ReadLocks::with(|locks| locks.insert(self.id()));
    }

    #[cold]
    fn is_read_by_caller(&self) -> bool {
        ReadLocks::with(|locks| locks.contains(self.id()))
    }

    #[inline]
    fn id(&self) -> NonZeroU64 {
        NonZeroU64::new(self.id.load(Relaxed)).unwrap_or_else(|| self.choose_id())
    }

    #[cold]
    fn choose_id(&self) -> NonZeroU64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let new = NEXT.fetch_add(1, Relaxed);
        let id = self.id.compare_exchange(0, new, Relaxed, Relaxed).err().unwrap_or(new);
        NonZeroU64::new(id).expect("ids start at one")
    }
}

#[inline]
fn begin(is_cancellable: bool) -> Result<(), Cancelled> {
    if is_cancellable {
        return checkpoint();
    }
    checkpoint_shielded();
    Ok(())
}
