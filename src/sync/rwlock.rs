//! A lock for many readers or one writer.

use std::fmt;

use super::guarded::{self, RwLockReadGuard, RwLockWriteGuard};
use super::raw_lock::RawLock;
use crate::error::Cancelled;

/// Like a [`Mutex`](super::Mutex), but readers share it.
///
/// New readers wait behind a waiting writer, and writers behind waiting readers, so neither starves.
/// For that reason a thread must not read twice at once: a writer that came in between would wait
/// for the first read, and the second for the writer.
///
/// ```
/// let routes = loomlet::sync::RwLock::new(vec!["/"]);
/// routes.write().push("/health");
/// let reading = routes.read();
/// assert_eq!(reading.len(), 2);
/// assert!(routes.try_read().is_some() && routes.try_write().is_none());
/// ```
#[derive(Default)]
#[doc(alias("ReadWriteLock", "ReentrantReadWriteLock"))]
pub struct RwLock<T: ?Sized>(lock_api::RwLock<RawLock, T>);

impl<T> RwLock<T> {
    /// An unlocked lock.
    pub const fn new(value: T) -> Self {
        Self(lock_api::RwLock::new(value))
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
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
        self.0.read()
    }

    /// Waits for sole access.
    ///
    /// # Cancellation
    ///
    /// Ignored. See [`write_cancellable`](Self::write_cancellable).
    ///
    /// # Panics
    ///
    /// If this thread is the writer, or the only reader.
    #[inline]
    #[track_caller]
    #[doc(alias = "writeLock")]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write()
    }

    /// Like [`read`](Self::read), but it can be cancelled.
    ///
    /// # Cancellation
    ///
    /// As for [`Mutex::lock_cancellable`](super::Mutex::lock_cancellable).
    #[inline]
    #[track_caller]
    pub fn read_cancellable(&self) -> Result<RwLockReadGuard<'_, T>, Cancelled> {
        guarded::read_cancellable(&self.0)
    }

    /// Like [`write`](Self::write), but it can be cancelled.
    ///
    /// # Cancellation
    ///
    /// As for [`Mutex::lock_cancellable`](super::Mutex::lock_cancellable).
    #[inline]
    #[track_caller]
    pub fn write_cancellable(&self) -> Result<RwLockWriteGuard<'_, T>, Cancelled> {
        guarded::write_cancellable(&self.0)
    }

    /// Takes shared access if that needs no waiting.
    #[inline]
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.0.try_read()
    }

    /// Takes sole access if that needs no waiting.
    #[inline]
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        self.0.try_write()
    }

    /// The data, which needs no locking while the lock is borrowed mutably.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
