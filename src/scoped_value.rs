//! Values that a call shares with all the code and subtasks below it.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use crate::lowlevel::Bindings;

/// A value that is bound for the length of a call, and seen by everything that the call runs.
///
/// Bindings reach forks, `blocking` and every stage of a future; [`spawn`](crate::spawn) inherits
/// none. They cannot be changed, only shadowed by an inner binding. Declare each one as a `static`,
/// whose address is its identity, and not as a `const`.
///
/// ```
/// use loomlet::{Error, ScopedValue, scope};
///
/// static REQUEST_ID: ScopedValue<u64> = ScopedValue::new();
///
/// let seen = REQUEST_ID.run(7, || {
///     scope(|s| -> Result<_, Error> { Ok(s.fork(|| Ok(REQUEST_ID.get())).join()?) })
/// })?;
/// assert_eq!(seen, 7);
/// assert!(!REQUEST_ID.is_bound());
/// # Ok::<(), Error>(())
/// ```
pub struct ScopedValue<T> {
    /// Takes up room, so that each `static` has an address of its own. Being a cell, it also makes
    /// the compiler refuse a `const`, whose uses could share an address or differ.
    identity: std::sync::atomic::AtomicU8,
    _value: PhantomData<fn(T) -> T>,
}

impl<T: Send + Sync + 'static> ScopedValue<T> {
    /// A key that is not bound anywhere yet.
    #[doc(alias = "newInstance")]
    pub const fn new() -> Self {
        Self { identity: std::sync::atomic::AtomicU8::new(0), _value: PhantomData }
    }

    /// Runs `f` on this thread with the key bound to `value`. Nest calls to bind several keys.
    #[inline]
    #[doc(alias("where", "call", "runWhere", "callWhere", "getWhere"))]
    pub fn run<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        Bindings::with_current(|outer| outer.with(self.key(), value)).run(f)
    }

    /// A clone of the bound value.
    ///
    /// # Panics
    ///
    /// If the key is not bound.
    #[inline]
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Clone,
    {
        self.with(T::clone)
    }

    /// A clone of the bound value, if there is one.
    #[inline]
    #[doc(alias("orElse", "orElseThrow"))]
    pub fn try_get(&'static self) -> Option<T>
    where
        T: Clone,
    {
        self.try_with(T::clone)
    }

    /// Lends `f` the bound value.
    ///
    /// # Panics
    ///
    /// If the key is not bound.
    #[inline]
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        match self.try_with(f) {
            Some(result) => result,
            None => unbound(type_name::<T>()),
        }
    }

    /// Whether the key is bound here.
    #[doc(alias = "isBound")]
    pub fn is_bound(&'static self) -> bool {
        self.try_with(|_| ()).is_some()
    }

    #[inline]
    fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Option<R> {
        Bindings::with_current(|bindings| bindings.get(self.key()).map(f))
    }

    #[inline]
    fn key(&'static self) -> usize {
        self.identity.as_ptr().addr()
    }
}

#[cold]
#[track_caller]
fn unbound(type_name: &str) -> ! {
    panic!(
        "this ScopedValue<{type_name}> is not bound here; read it inside its `run`, or use `try_get` \
         (forks and futures inherit bindings, but `spawn` does not)"
    )
}

impl<T: Send + Sync + 'static> Default for ScopedValue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for ScopedValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScopedValue<{}>", type_name::<T>())
    }
}
