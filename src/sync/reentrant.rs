//! A lock that its holder can take again.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use super::guard::{NotSend, format_as_data, unlocking};
use super::raw_lock::{Claim, RawLock};
use crate::error::Cancelled;
use crate::lowlevel::{checkpoint, checkpoint_shielded};
use crate::shim::AtomicUsize;
use crate::shim::Ordering::Relaxed;

/// Like a [`Mutex`](super::Mutex), but its holder may lock it again. It is free once every guard is
/// dropped. Guards can coexist, so they give shared access: put a `RefCell` inside to mutate.
///
/// ```
/// use std::cell::RefCell;
///
/// let log = loomlet::sync::ReentrantMutex::new(RefCell::new(Vec::new()));
/// let outer = log.lock();
/// log.lock().borrow_mut().push("inner");
/// assert_eq!(*outer.borrow(), ["inner"]);
/// ```
#[doc(alias = "ReentrantLock")]
pub struct ReentrantMutex<T: ?Sized> {
    raw: RawLock,
    /// Only the holder touches it.
    holds: AtomicUsize,
    value: T,
}

// SAFETY: only the holder reaches the value, through guards that stay on its OS thread. `unlocking`
// lets another thread in while guards exist, and so asks for `T: Sync`.
unsafe impl<T: ?Sized + Send> Sync for ReentrantMutex<T> {}

impl<T> ReentrantMutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self { raw: RawLock::new(), holds: AtomicUsize::new(0), value }
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T: ?Sized> ReentrantMutex<T> {
    /// Waits for the lock, unless this thread holds it.
    ///
    /// # Cancellation
    ///
    /// Ignored. See [`lock_cancellable`](Self::lock_cancellable).
    #[inline]
    pub fn lock(&self) -> ReentrantMutexGuard<'_, T> {
        checkpoint_shielded();
        self.try_lock().unwrap_or_else(|| {
            let claim = Claim::exclusive();
            self.raw.acquire(claim);
            self.guard(claim)
        })
    }

    /// Like [`lock`](Self::lock), but it can be cancelled.
    ///
    /// # Cancellation
    ///
    /// As for [`Mutex::lock_cancellable`](super::Mutex::lock_cancellable).
    #[doc(alias = "lockInterruptibly")]
    pub fn lock_cancellable(&self) -> Result<ReentrantMutexGuard<'_, T>, Cancelled> {
        checkpoint()?;
        if let Some(guard) = self.try_lock() {
            return Ok(guard);
        }
        let claim = Claim::exclusive();
        self.raw.acquire_cancellable(claim).map(|()| self.guard(claim))
    }

    /// Takes the lock if that needs no waiting.
    #[inline]
    #[doc(alias = "tryLock")]
    pub fn try_lock(&self) -> Option<ReentrantMutexGuard<'_, T>> {
        let claim = Claim::exclusive();
        (self.raw.is_held_by(claim) || self.raw.try_acquire(claim)).then(|| self.guard(claim))
    }

    /// How many guards this thread has.
    #[doc(alias("getHoldCount", "isHeldByCurrentThread"))]
    pub fn hold_count(&self) -> usize {
        if self.raw.is_held_by(Claim::exclusive()) { self.holds.load(Relaxed) } else { 0 }
    }

    /// The data, which needs no locking while the mutex is borrowed mutably.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.value
    }

    #[inline]
    fn guard(&self, claim: Claim) -> ReentrantMutexGuard<'_, T> {
        self.holds.store(self.holds.load(Relaxed) + 1, Relaxed);
        ReentrantMutexGuard { mutex: self, claim, _access: PhantomData }
    }
}

impl<T: Default> Default for ReentrantMutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for ReentrantMutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.try_lock() {
            Some(guard) => f.debug_struct("ReentrantMutex").field("data", &guard).finish(),
            None => f.write_str("ReentrantMutex { data: <locked> }"),
        }
    }
}

/// One hold on a [`ReentrantMutex`], which ends when this is dropped.
///
/// Another thread can borrow it only if it could borrow the data:
///
/// ```compile_fail,E0277
/// let mutex = loomlet::sync::ReentrantMutex::new(std::cell::Cell::new(0));
/// let guard = mutex.lock();
/// std::thread::scope(|s| drop(s.spawn(|| guard.set(1))));
/// ```
#[must_use = "the hold ends as soon as the guard is dropped"]
pub struct ReentrantMutexGuard<'a, T: ?Sized> {
    mutex: &'a ReentrantMutex<T>,
    claim: Claim,
    _access: PhantomData<(&'a T, NotSend)>,
}

impl<T: ?Sized + Sync> ReentrantMutexGuard<'_, T> {
    /// Calls `f` with a function that gives up all the holder's holds. If `f` calls that, this takes
    /// them back when `f` ends.
    pub(super) fn unlocking<R>(&mut self, f: impl FnOnce(&mut dyn FnMut()) -> R) -> R {
        let ReentrantMutex { raw, holds, .. } = self.mutex;
        let count = holds.load(Relaxed);
        let unlock = || {
            holds.store(0, Relaxed);
            raw.release(self.claim);
        };
        let relock = || {
            raw.reacquire(self.claim);
            holds.store(count, Relaxed);
        };
        unlocking(unlock, relock, f)
    }
}

impl<T: ?Sized> Deref for ReentrantMutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.mutex.value
    }
}

impl<T: ?Sized> Drop for ReentrantMutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let left = self.mutex.holds.load(Relaxed) - 1;
        self.mutex.holds.store(left, Relaxed);
        if left == 0 {
            self.mutex.raw.release(self.claim);
        }
    }
}

format_as_data!(ReentrantMutexGuard);
