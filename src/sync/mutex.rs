//! A lock for one thread at a time.

use std::fmt;

use super::guarded::{self, MutexGuard};
use super::raw_lock::RawLock;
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
#[derive(Default)]
#[doc(alias("Lock", "synchronized"))]
pub struct Mutex<T: ?Sized>(lock_api::Mutex<RawLock, T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(lock_api::Mutex::new(value))
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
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
        self.0.lock()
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
        guarded::lock_cancellable(&self.0)
    }

    /// Takes the lock if that needs no waiting.
    #[inline]
    #[doc(alias = "tryLock")]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    /// Whether any thread holds the lock.
    #[doc(alias = "isLocked")]
    pub fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    /// The data, which needs no locking while the mutex is borrowed mutably.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
