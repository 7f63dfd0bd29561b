//! A lock for one thread at a time.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::guard::{Exclusive, format_as_data, map_functions, unlocked_function};
use super::raw_lock::{Claim, RawLock};
use crate::error::Cancelled;

/// A lock that parks its waiters, so it may be held across any wait. A panic does not poison it.
///
/// Waiters are served in the order that they came. A running thread may get in ahead of one that has
/// yet to wake, but a waiter that wakes to find the lock taken is the next to have it.
///
/// ```
/// use loomlet::{Cancelled, scope, sync::Mutex, yield_now};
///
/// static COUNT: Mutex<u32> = Mutex::new(0);
///
/// scope(|s| -> Result<(), Cancelled> {
///     for _ in 0..10 {
///         s.fork(|| {
///             let mut count = COUNT.lock();
///             yield_now()?; // with std's Mutex, this could deadlock the carrier
///             *count += 1;
///             Ok(())
///         });
///     }
///     Ok(())
/// })?;
/// assert_eq!(*COUNT.lock(), 10);
/// # Ok::<(), Cancelled>(())
/// ```
///
/// Only the thread that locked it can unlock it:
///
/// ```compile_fail,E0277
/// static COUNT: loomlet::sync::Mutex<u32> = loomlet::sync::Mutex::new(0);
/// let guard = COUNT.lock();
/// loomlet::spawn(move || drop(guard));
/// ```
#[doc(alias("Lock", "synchronized"))]
pub struct Mutex<T: ?Sized> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the exclusive claim reaches the value, so threads use it in turns.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self { raw: RawLock::new(), value: UnsafeCell::new(value) }
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    ///
    /// # Cancellation
    ///
    /// Ignored, so that clean-up can lock. See [`lock_cancellable`](Self::lock_cancellable).
    ///
    /// # Panics
    ///
    /// If this thread holds it already.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let claim = Claim::exclusive();
        self.raw.acquire(claim);
        self.guard(claim)
    }

    /// Like [`lock`](Self::lock), but it can be cancelled or put under a [`timeout`](crate::timeout).
    ///
    /// # Cancellation
    ///
    /// Fails without the lock, even if that is free. A lock that was granted before the cancel was
    /// noticed is returned as a success.
    #[inline]
    #[track_caller]
    #[doc(alias = "lockInterruptibly")]
    pub fn lock_cancellable(&self) -> Result<MutexGuard<'_, T>, Cancelled> {
        let claim = Claim::exclusive();
        self.raw.acquire_cancellable(claim).map(|()| self.guard(claim))
    }

    /// Takes the lock if that needs no waiting.
    #[inline]
    #[doc(alias = "tryLock")]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let claim = Claim::exclusive();
        self.raw.try_acquire(claim).then(|| self.guard(claim))
    }

    /// Whether any thread holds the lock.
    #[doc(alias = "isLocked")]
    pub fn is_locked(&self) -> bool {
        self.raw.is_held()
    }

    /// The data, which needs no locking while the mutex is borrowed mutably.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline]
    fn guard(&self, claim: Claim) -> MutexGuard<'_, T> {
        MutexGuard { mutex: self, held: Exclusive::new(&self.raw, claim), _access: PhantomData }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.try_lock() {
            Some(guard) => f.debug_struct("Mutex").field("data", &guard).finish(),
            None => f.write_str("Mutex { data: <locked> }"),
        }
    }
}

/// Access to the data of a [`Mutex`], which is unlocked when this is dropped.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct MutexGuard<'a, T: ?Sized> {
    mutex: &'a Mutex<T>,
    pub(super) held: Exclusive<'a>,
    _access: PhantomData<&'a mut T>,
}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// The mutex that `guard` has locked.
    pub fn mutex(guard: &Self) -> &'a Mutex<T> {
        guard.mutex
    }

    /// Leaves the mutex locked for good, and gives the data for as long as the mutex is borrowed.
    pub fn leak(guard: Self) -> &'a mut T {
        guard.held.into_claim();
        // SAFETY: the exclusive claim is never released.
        unsafe { &mut *guard.mutex.value.get() }
    }

    map_functions!(MappedMutexGuard, mut);
    unlocked_function!();
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `held` has the exclusive claim whenever it is not borrowed mutably.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed mutably.
        unsafe { &mut *self.mutex.value.get() }
    }
}

/// A [`MutexGuard`] that has been [narrowed](MutexGuard::map) to a part of the data.
///
/// ```
/// use loomlet::sync::{MappedMutexGuard, Mutex, MutexGuard};
///
/// fn name(user: &Mutex<(u32, String)>) -> MappedMutexGuard<'_, String> {
///     MutexGuard::map(user.lock(), |(_, name)| name)
/// }
/// let user = Mutex::new((1, String::from("ad")));
/// name(&user).push('a');
/// assert_eq!(*name(&user), "ada");
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct MappedMutexGuard<'a, T: ?Sized> {
    held: Exclusive<'a>,
    data: NonNull<T>,
    _access: PhantomData<&'a mut T>,
}

// SAFETY: a shared guard gives only shared access to the data.
unsafe impl<T: ?Sized + Sync> Sync for MappedMutexGuard<'_, T> {}

impl<'a, T: ?Sized> MappedMutexGuard<'a, T> {
    map_functions!(MappedMutexGuard, mut);
}

impl<T: ?Sized> Deref for MappedMutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the pointer was borrowed from the locked data, and `held` has kept the lock since.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for MappedMutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed mutably.
        unsafe { self.data.as_mut() }
    }
}

format_as_data!(MutexGuard, MappedMutexGuard);
