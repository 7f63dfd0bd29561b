//! A lock whose waiters sleep.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For sections too long for a spin lock. No user code runs under it, so poisoning is ignored.
#[derive(Debug, Default)]
pub(crate) struct OsMutex<T>(Mutex<T>);

impl<T> OsMutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Gives `None` if it is locked, or poisoned.
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
