//! What the guards of all locks have in common.

use std::marker::PhantomData;

use super::raw_lock::{Claim, RawLock};
use super::raw_rwlock::RawRwLock;

/// Makes a type `Sync` but not `Send`: a lock belongs to the thread that took it.
pub(super) type NotSend = PhantomData<std::sync::MutexGuard<'static, ()>>;

/// An exclusive claim that has been acquired, and is released when this is dropped.
pub(super) struct Exclusive<'a>(&'a RawLock, Claim, NotSend);

/// The same for a shared claim.
pub(super) struct Shared<'a>(&'a RawRwLock, Claim, NotSend);

impl<'a> Exclusive<'a> {
    /// `claim` has just been acquired on `lock`.
    #[inline]
    pub(super) fn new(lock: &'a RawLock, claim: Claim) -> Self {
        Self(lock, claim, PhantomData)
    }

    /// Gives up the duty to release the claim.
    pub(super) fn into_claim(self) -> Claim {
        std::mem::ManuallyDrop::new(self).1
    }

    /// Calls `f` with a function that unlocks. If `f` calls that, this locks again when `f` ends.
    pub(super) fn unlocking<R>(&mut self, f: impl FnOnce(&mut dyn FnMut()) -> R) -> R {
        unlocking(|| self.0.release(self.1), || self.0.reacquire(self.1), f)
    }
}

impl Drop for Exclusive<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}

impl<'a> Shared<'a> {
    /// `claim` has just been acquired on `lock`.
    #[inline]
    pub(super) fn new(lock: &'a RawRwLock, claim: Claim) -> Self {
        Self(lock, claim, PhantomData)
    }

    /// As [`Exclusive::unlocking`].
    pub(super) fn unlocking<R>(&mut self, f: impl FnOnce(&mut dyn FnMut()) -> R) -> R {
        unlocking(|| self.0.release_read(self.1), || self.0.reacquire_read(self.1), f)
    }
}

impl Drop for Shared<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release_read(self.1);
    }
}

/// Calls `f` with a function that calls `unlock` once. If it did, `relock` is called when `f`
/// returns or unwinds.
pub(super) fn unlocking<R>(
    unlock: impl Fn(),
    relock: impl Fn(),
    f: impl FnOnce(&mut dyn FnMut()) -> R,
) -> R {
    struct Relock<F: Fn()> {
        relock: F,
        is_unlocked: bool,
    }
    impl<F: Fn()> Drop for Relock<F> {
        fn drop(&mut self) {
            if self.is_unlocked {
                (self.relock)();
            }
        }
    }
    let mut guard = Relock { relock, is_unlocked: false };
    f(&mut || {
        if !std::mem::replace(&mut guard.is_unlocked, true) {
            unlock();
        }
    })
}

/// Implements `Debug` and `Display` for guards, by those of their data.
macro_rules! format_as_data {
    ($($guard:ident),*) => {$(
        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }

        impl<T: ?Sized + std::fmt::Display> std::fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }
    )*};
}
pub(super) use format_as_data;

/// Gives a guard, whose field `held` has its claim, the functions that narrow it to `$mapped`.
macro_rules! map_functions {
    ($mapped:ident, $($mut:ident)?) => {
        /// Narrows the guard to the part of the data that `f` picks.
        ///
        /// It is not a method, so that it cannot hide one of the data's.
        #[inline]
        pub fn map<U: ?Sized, F>(guard: Self, f: F) -> $mapped<'a, U>
        where
            F: FnOnce(&$($mut)? T) -> &$($mut)? U,
        {
            let Ok(mapped) = Self::try_map_or_err(guard, |it| Ok::<_, std::convert::Infallible>(f(it)));
            mapped
        }

        /// Like [`map`](Self::map), but gives the guard back if `f` picks nothing.
        #[inline]
        pub fn try_map<U: ?Sized, F>(guard: Self, f: F) -> Result<$mapped<'a, U>, Self>
        where
            F: FnOnce(&$($mut)? T) -> Option<&$($mut)? U>,
        {
            Self::try_map_or_err(guard, |it| f(it).ok_or(())).map_err(|(guard, ())| guard)
        }

        /// Like [`map`](Self::map), but gives the guard back with the error if `f` fails.
        #[inline]
        pub fn try_map_or_err<U: ?Sized, F, E>(
            $($mut)? guard: Self,
            f: F,
        ) -> Result<$mapped<'a, U>, (Self, E)>
        where
            F: FnOnce(&$($mut)? T) -> Result<&$($mut)? U, E>,
        {
            match f(&$($mut)? guard).map(std::ptr::NonNull::from) {
                Ok(data) => Ok($mapped { held: guard.held, data, _access: std::marker::PhantomData }),
                Err(error) => Err((guard, error)),
            }
        }
    };
}
pub(super) use map_functions;

/// Gives a guard, whose field `held` has its claim, the function `unlocked`.
macro_rules! unlocked_function {
    () => {
        /// Unlocks while `f` runs, and locks again when it returns or panics.
        ///
        /// If this thread still holds the lock by another guard at that point, it could neither
        /// wait nor unwind safely, so the process aborts with a message.
        ///
        /// # Cancellation
        ///
        /// The wait to lock again ignores it.
        pub fn unlocked<F: FnOnce() -> U, U>(guard: &mut Self, f: F) -> U {
            let result = guard.held.unlocking(|unlock| {
                unlock();
                f()
            });
            crate::lowlevel::checkpoint_shielded();
            result
        }
    };
}
pub(super) use unlocked_function;
