//! What protocols are built from, in one place so that a model checker can replace it. Each item
//! has a twin in `shim/loom.rs`.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use std::sync::{Mutex, MutexGuard};
pub(crate) use std::thread::{LocalKey, Thread, current as current_thread, park, park_timeout};
pub(crate) use std::thread_local;

pub(crate) use crossbeam_deque::Injector;

/// A time for a thread to spin, watching the clock, before it sleeps.
pub(crate) const fn spin_micros(micros: u64) -> std::time::Duration {
    std::time::Duration::from_micros(micros)
}

/// A lock for a few instructions' worth of work. No user code, and no wait, happens under it.
///
/// It spins because releasing it is then a plain store, which halves the cost of a short section.
#[derive(Debug, Default)]
pub(crate) struct SpinLock<T>(spin::mutex::SpinMutex<T>);

pub(crate) type SpinLockGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(spin::mutex::SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinLockGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    /// For a lock that busy carriers take over and over. Standing back at a collision lets the other
    /// take it many times in a row, while the cache line is its own.
    #[inline]
    pub(crate) fn lock_patiently(&self) -> SpinLockGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.stand_back_and_lock())
    }

    #[cold]
    fn stand_back_and_lock(&self) -> SpinLockGuard<'_, T> {
        let collided = std::time::Instant::now();
        while collided.elapsed() < std::time::Duration::from_micros(4) {
            std::hint::spin_loop();
        }
        self.lock()
    }

    /// Spins, then yields, then sleeps: the holder may have been preempted.
    #[cold]
    fn lock_contended(&self) -> SpinLockGuard<'_, T> {
        let backoff = crossbeam_utils::Backoff::new();
        let mut attempts = 0_u32;
        loop {
            attempts = attempts.saturating_add(1);
            if attempts < 100 {
                backoff.snooze();
            } else {
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
        }
    }
}
