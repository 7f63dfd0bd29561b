//! Ties [`RawLock`] to the data that it guards, through `lock_api`.
#![allow(unsafe_code)]

use lock_api::{GuardNoSend, RawMutex, RawRwLock};

use super::raw_lock::{Claim, RawLock};
use crate::error::Cancelled;

/// A claim that has been acquired. Ownership is by thread, so it stays on its own.
pub struct Held(Claim, GuardNoSend);

impl RawLock {
    #[inline]
    #[track_caller]
    fn hold(&self, claim: Claim) -> Held {
        self.acquire(claim);
        Held(claim, GuardNoSend::new())
    }

    #[inline]
    fn try_hold(&self, claim: Claim) -> Option<Held> {
        self.try_acquire(claim).then(|| Held(claim, GuardNoSend::new()))
    }

    #[inline]
    #[track_caller]
    fn hold_cancellable(&self, claim: Claim) -> Result<Held, Cancelled> {
        self.acquire_cancellable(claim).map(|()| Held(claim, GuardNoSend::new()))
    }
}

// SAFETY: an exclusive claim joins only a word that has no other.
unsafe impl RawMutex for RawLock {
    const INIT: Self = Self::new();
    type Guard = Held;

    #[inline]
    #[track_caller]
    fn lock(&self) -> Held {
        self.hold(Claim::exclusive())
    }

    #[inline]
    fn try_lock(&self) -> Option<Held> {
        self.try_hold(Claim::exclusive())
    }

    #[inline]
    unsafe fn unlock(&self, held: Held) {
        self.release(held.0);
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }
}

// SAFETY: as above, and a shared claim joins only a word that has no exclusive one.
unsafe impl RawRwLock for RawLock {
    const INIT: Self = Self::new();
    type SharedGuard = Held;
    type ExclusiveGuard = Held;

    #[inline]
    #[track_caller]
    fn lock_shared(&self) -> Held {
        self.hold(Claim::shared())
    }

    #[inline]
    fn try_lock_shared(&self) -> Option<Held> {
        self.try_hold(Claim::shared())
    }

    #[inline]
    unsafe fn unlock_shared(&self, held: Held) {
        self.release(held.0);
    }

    #[inline]
    #[track_caller]
    fn lock_exclusive(&self) -> Held {
        self.hold(Claim::exclusive())
    }

    #[inline]
    fn try_lock_exclusive(&self) -> Option<Held> {
        self.try_hold(Claim::exclusive())
    }

    #[inline]
    unsafe fn unlock_exclusive(&self, held: Held) {
        self.release(held.0);
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.is_held_exclusively()
    }
}

/// Access to the data of a [`Mutex`](super::Mutex), which is unlocked when this is dropped.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;

/// Shared access to the data of an [`RwLock`](super::RwLock), until this is dropped.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawLock, T>;

/// Sole access to the data of an [`RwLock`](super::RwLock), until this is dropped.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawLock, T>;

#[inline]
#[track_caller]
pub(super) fn lock_cancellable<T: ?Sized>(
    mutex: &lock_api::Mutex<RawLock, T>,
) -> Result<MutexGuard<'_, T>, Cancelled> {
    // SAFETY: the guard is made from an exclusive claim just acquired on this very lock.
    unsafe { Ok(mutex.make_guard_unchecked(mutex.raw().hold_cancellable(Claim::exclusive())?)) }
}

#[inline]
#[track_caller]
pub(super) fn read_cancellable<T: ?Sized>(
    lock: &lock_api::RwLock<RawLock, T>,
) -> Result<RwLockReadGuard<'_, T>, Cancelled> {
    // SAFETY: the guard is made from a shared claim just acquired on this very lock.
    unsafe { Ok(lock.make_read_guard_unchecked(lock.raw().hold_cancellable(Claim::shared())?)) }
}

#[inline]
#[track_caller]
pub(super) fn write_cancellable<T: ?Sized>(
    lock: &lock_api::RwLock<RawLock, T>,
) -> Result<RwLockWriteGuard<'_, T>, Cancelled> {
    // SAFETY: the guard is made from an exclusive claim just acquired on this very lock.
    unsafe { Ok(lock.make_write_guard_unchecked(lock.raw().hold_cancellable(Claim::exclusive())?)) }
}
