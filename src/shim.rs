//! What protocols are built from, in one place so that a model checker can replace it. Each item
//! has a twin in `shim/loom.rs`.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use std::sync::{Mutex, MutexGuard};
pub(crate) use std::thread::{LocalKey, Thread, current as current_thread, park, park_timeout};
pub(crate) use std::thread_local;
use std::time::{Duration, Instant};

pub(crate) use crossbeam_deque::Injector;

/// A time for a thread to spin, watching the clock, before it sleeps.
pub(crate) const fn spin_micros(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

/// Waits for another OS thread to finish a few instructions. It spins, then yields, then sleeps,
/// since that thread may have been preempted.
pub(crate) struct Backoff(u32);

impl Backoff {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self(0)
    }

    #[cold]
    pub(crate) fn pause(&mut self) {
        match self.0 {
            0..=6 => (0..1 << self.0).for_each(|_| std::hint::spin_loop()),
            7..100 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
        self.0 = self.0.saturating_add(1);
    }
}

/// A lock for a few instructions' worth of work. It never covers a wait, user code, a walk, a sort,
/// or a system call other than the allocator's.
///
/// It spins because releasing it is then a plain store, which halves the cost of a short section.
/// It has no `Debug` of its data, as the writer would run under the lock.
#[derive(Default)]
pub(crate) struct SpinLock<T>(spin::mutex::SpinMutex<T>);

// Nothing under the lock panics, so its data is never seen half changed.
impl<T> UnwindSafe for SpinLock<T> {}
impl<T> RefUnwindSafe for SpinLock<T> {}

pub(crate) struct SpinLockGuard<'a, T> {
    guard: spin::mutex::SpinMutexGuard<'a, T>,
    _counted: Counted,
}

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(spin::mutex::SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinLockGuard<'_, T> {
        let guard = self.0.try_lock().unwrap_or_else(|| self.lock_contended());
        SpinLockGuard { guard, _counted: Counted::new() }
    }

    /// For a lock that busy carriers take over and over. After a collision it stays away for `pause`.
    #[inline]
    pub(crate) fn lock_patiently(&self, pause: Duration) -> SpinLockGuard<'_, T> {
        let guard = self.0.try_lock().unwrap_or_else(|| self.pause_and_lock(pause));
        SpinLockGuard { guard, _counted: Counted::new() }
    }

    #[cold]
    fn pause_and_lock(&self, pause: Duration) -> spin::mutex::SpinMutexGuard<'_, T> {
        let collided = Instant::now();
        while collided.elapsed() < pause {
            std::hint::spin_loop();
        }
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

    #[cold]
    fn lock_contended(&self) -> spin::mutex::SpinMutexGuard<'_, T> {
        let mut backoff = Backoff::new();
        loop {
            backoff.pause();
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
        }
    }
}

impl<T> fmt::Debug for SpinLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpinLock").finish_non_exhaustive()
    }
}

impl<T> Deref for SpinLockGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for SpinLockGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

thread_local! {
    /// How many spin locks this OS thread holds. Only debug builds count them.
    static SPIN_LOCKS_HELD: Cell<u32> = const { Cell::new(0) };
}

/// One of the locks in `SPIN_LOCKS_HELD`.
struct Counted;

impl Counted {
    #[inline(always)]
    fn new() -> Self {
        if cfg!(debug_assertions) {
            SPIN_LOCKS_HELD.set(SPIN_LOCKS_HELD.get() + 1);
        }
        Self
    }
}

#[cfg(debug_assertions)]
impl Drop for Counted {
    fn drop(&mut self) {
        SPIN_LOCKS_HELD.set(SPIN_LOCKS_HELD.get() - 1);
    }
}

/// In a debug build, panics if this OS thread holds a spin lock. `action` says what it is about to do.
#[inline(always)]
#[track_caller]
pub(crate) fn debug_assert_unlocked(action: &str) {
    debug_assert!(
        SPIN_LOCKS_HELD.get() == 0,
        "one of loomlet's spin locks is held by a thread that is about to {action}; code that a \
         `WaitList` runs under its lock must not do that"
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tuning::COLLISION_PAUSE;

    /// Otherwise the quickest of these would take some tens of nanoseconds.
    #[test]
    fn a_thread_that_has_collided_stays_away_even_from_a_free_lock() {
        let lock = SpinLock::new(());
        for _ in 0..100 {
            let collided = Instant::now();
            drop(lock.pause_and_lock(COLLISION_PAUSE));
            assert!(collided.elapsed() >= Duration::from_micros(4));
        }
    }
}
