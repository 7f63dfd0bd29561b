//! A lock for many readers or one writer.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::guard::{Exclusive, Shared, format_as_data, map_functions, unlocked_function};
use super::raw_lock::Claim;
use super::raw_rwlock::RawRwLock;
use crate::error::Cancelled;

/// Like a [`Mutex`](super::Mutex), but readers share it.
///
/// New readers wait behind a waiting writer, and writers behind waiting readers, so neither starves.
/// A thread that is reading already may read again at once, since a waiting writer waits for it.
///
/// ```
/// let routes = loomlet::sync::RwLock::new(vec!["/"]);
/// routes.write().push("/health");
/// let reading = routes.read();
/// assert_eq!(reading.len(), 2);
/// assert!(routes.try_read().is_some() && routes.try_write().is_none());
/// ```
#[doc(alias("ReadWriteLock", "ReentrantReadWriteLock"))]
pub struct RwLock<T: ?Sized> {
    raw: RawRwLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is used by one writer at a time, or shared among readers.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// An unlocked lock.
    pub const fn new(value: T) -> Self {
        Self { raw: RawRwLock::new(), value: UnsafeCell::new(value) }
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access.
    ///
    /// # Cancellation
    ///
    /// Ignored. See [`read_cancellable`](Self::read_cancellable).
    ///
    /// # Panics
    ///
    /// If this thread is the writer.
    #[inline]
    #[track_caller]
    #[doc(alias = "readLock")]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        let claim = Claim::shared();
        self.raw.read(claim, false).expect("a shielded wait cannot fail");
        self.read_guard(claim)
    }

    /// Waits for sole access.
    ///
    /// # Cancellation
    ///
    /// Ignored. See [`write_cancellable`](Self::write_cancellable).
    ///
    /// # Panics
    ///
    /// If this thread is the writer, or one of the readers.
    #[inline]
    #[track_caller]
    #[doc(alias = "writeLock")]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        let claim = Claim::exclusive();
        self.raw.write(claim, false).expect("a shielded wait cannot fail");
        self.write_guard(claim)
    }

    /// Like [`read`](Self::read), but it can be cancelled.
    ///
    /// # Cancellation
    ///
    /// As for [`Mutex::lock_cancellable`](super::Mutex::lock_cancellable).
    #[inline]
    #[track_caller]
    pub fn read_cancellable(&self) -> Result<RwLockReadGuard<'_, T>, Cancelled> {
        let claim = Claim::shared();
        self.raw.read(claim, true).map(|()| self.read_guard(claim))
    }

    /// Like [`write`](Self::write), but it can be cancelled.
    ///
    /// # Cancellation
    ///
    /// As for [`Mutex::lock_cancellable`](super::Mutex::lock_cancellable).
    #[inline]
    #[track_caller]
    pub fn write_cancellable(&self) -> Result<RwLockWriteGuard<'_, T>, Cancelled> {
        let claim = Claim::exclusive();
        self.raw.write(claim, true).map(|()| self.write_guard(claim))
    }

    /// Takes shared access if that needs no waiting.
    #[inline]
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        let claim = Claim::shared();
        self.raw.try_read(claim).then(|| self.read_guard(claim))
    }

    /// Takes sole access if that needs no waiting.
    #[inline]
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        let claim = Claim::exclusive();
        self.raw.exclusive().try_acquire(claim).then(|| self.write_guard(claim))
    }

    /// The data, which needs no locking while the lock is borrowed mutably.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline]
    fn read_guard(&self, claim: Claim) -> RwLockReadGuard<'_, T> {
        let data = NonNull::new(self.value.get()).expect("it points into this lock");
        RwLockReadGuard { held: Shared::new(&self.raw, claim), data, _access: PhantomData }
    }

    #[inline]
    fn write_guard(&self, claim: Claim) -> RwLockWriteGuard<'_, T> {
        RwLockWriteGuard { lock: self, held: Exclusive::new(self.raw.exclusive(), claim) }
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.try_read() {
            Some(guard) => f.debug_struct("RwLock").field("data", &guard).finish(),
            None => f.write_str("RwLock { data: <locked> }"),
        }
    }
}

/// Shared access to the data of an [`RwLock`], until this is dropped. Like `&T`, it is covariant.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    held: Shared<'a>,
    data: NonNull<T>,
    _access: PhantomData<&'a T>,
}

// SAFETY: it gives only shared access to the data.
unsafe impl<T: ?Sized + Sync> Sync for RwLockReadGuard<'_, T> {}

impl<'a, T: ?Sized> RwLockReadGuard<'a, T> {
    map_functions!(MappedRwLockReadGuard,);
    unlocked_function!();
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `held` has a shared claim whenever it is not borrowed mutably.
        unsafe { self.data.as_ref() }
    }
}

/// Sole access to the data of an [`RwLock`], until this is dropped.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    lock: &'a RwLock<T>,
    held: Exclusive<'a>,
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// The lock that `guard` has locked.
    pub fn rwlock(guard: &Self) -> &'a RwLock<T> {
        guard.lock
    }

    /// Turns sole access into shared access, with no writer in between. Readers at the front of the
    /// queue get in at once. It never waits.
    ///
    /// ```
    /// use loomlet::sync::{RwLock, RwLockWriteGuard};
    ///
    /// let cache = RwLock::new(None);
    /// let mut filling = cache.write();
    /// *filling = Some(7);
    /// let filled = RwLockWriteGuard::downgrade(filling);
    /// assert_eq!(*filled, Some(7));
    /// assert!(cache.try_read().is_some() && cache.try_write().is_none());
    /// ```
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        let shared = Claim::shared();
        guard.lock.raw.downgrade(guard.held.into_claim(), shared);
        guard.lock.read_guard(shared)
    }

    map_functions!(MappedRwLockWriteGuard, mut);
    unlocked_function!();
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `held` has the exclusive claim whenever it is not borrowed mutably.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

/// An [`RwLockReadGuard`] that has been [narrowed](RwLockReadGuard::map) to a part of the data.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct MappedRwLockReadGuard<'a, T: ?Sized> {
    held: Shared<'a>,
    data: NonNull<T>,
    _access: PhantomData<&'a T>,
}

// SAFETY: a shared guard gives only shared access to the data.
unsafe impl<T: ?Sized + Sync> Sync for MappedRwLockReadGuard<'_, T> {}

impl<'a, T: ?Sized> MappedRwLockReadGuard<'a, T> {
    map_functions!(MappedRwLockReadGuard,);
}

impl<T: ?Sized> Deref for MappedRwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the pointer was borrowed from the locked data, and `held` has kept the lock since.
        unsafe { self.data.as_ref() }
    }
}

/// An [`RwLockWriteGuard`] that has been [narrowed](RwLockWriteGuard::map) to a part of the data.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct MappedRwLockWriteGuard<'a, T: ?Sized> {
    held: Exclusive<'a>,
    data: NonNull<T>,
    _access: PhantomData<&'a mut T>,
}

// SAFETY: a shared guard gives only shared access to the data.
unsafe impl<T: ?Sized + Sync> Sync for MappedRwLockWriteGuard<'_, T> {}

impl<'a, T: ?Sized> MappedRwLockWriteGuard<'a, T> {
    map_functions!(MappedRwLockWriteGuard, mut);
}

impl<T: ?Sized> Deref for MappedRwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the pointer was borrowed from the locked data, and `held` has kept the lock since.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for MappedRwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed mutably.
        unsafe { self.data.as_mut() }
    }
}

format_as_data!(RwLockReadGuard, RwLockWriteGuard, MappedRwLockReadGuard, MappedRwLockWriteGuard);
