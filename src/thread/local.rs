//! Variables with one value for each thread, virtual or not.

use std::any::{Any, type_name};
use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::AtomicU8;

use crate::engine::{Context, HoldCause, Inherit, Lookup, hold};

/// Declares variables with one value for each thread, virtual or not.
///
/// It has the shape of [`thread_local!`], whose values all the virtual threads of a carrier share.
/// Each variable is a [`LocalKey`]. A value is made on first use, and dropped when its thread ends,
/// before a join returns.
///
/// ```
/// use std::cell::Cell;
///
/// loomlet::per_thread! {
///     static RETRIES: Cell<u32> = const { Cell::new(0) };
/// }
///
/// RETRIES.set(3);
/// assert_eq!(loomlet::spawn(|| RETRIES.get()).join()?, 0);
/// assert_eq!(RETRIES.get(), 3);
/// # Ok::<(), loomlet::Error>(())
/// ```
#[macro_export]
#[doc(alias("thread_local", "task_local", "ThreadLocal"))]
macro_rules! per_thread {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::thread::LocalKey<$type> =
            $crate::thread::LocalKey::new(|| $init);
    )*};
}

/// Like [`per_thread!`], but a new thread or subtask starts with a clone of its maker's value.
///
/// The clone is taken when the thread is made, not when it starts, so a `RefCell` must not be
/// mutably borrowed then. The type must be `Clone + Send`. A [`ScopedValue`](crate::ScopedValue) is
/// cheaper where subtasks only read.
///
/// ```
/// use std::cell::RefCell;
///
/// loomlet::inheritable_per_thread! {
///     static PATH: RefCell<Vec<&'static str>> = RefCell::default();
/// }
///
/// PATH.set(vec!["parent"]);
/// let child = loomlet::spawn(|| {
///     PATH.with_borrow_mut(|path| path.push("child"));
///     PATH.take()
/// });
/// assert_eq!(child.join()?, ["parent", "child"]);
/// assert_eq!(PATH.take(), ["parent"]);
/// # Ok::<(), loomlet::Error>(())
/// ```
#[macro_export]
#[doc(alias = "InheritableThreadLocal")]
macro_rules! inheritable_per_thread {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::thread::LocalKey<$type> =
            $crate::thread::LocalKey::inheritable(|| $init);
    )*};
}

/// A variable declared by [`per_thread!`] or [`inheritable_per_thread!`]. Its methods are those of
/// [`std::thread::LocalKey`], and their closures may wait.
///
/// A thread's values are dropped newest first. Their destructors may wait and use other variables,
/// but every method except [`try_with`](Self::try_with) panics for one that is already dropped.
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
    inherit: Option<Inherit>,
    /// Its address is the key. Being a cell, it keeps equal statics from being merged.
    identity: AtomicU8,
}

/// The ending thread has already dropped its value of a [`LocalKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the thread is ending, and has dropped this per-thread variable")]
#[non_exhaustive]
pub struct AccessError;

impl<T> LocalKey<T> {
    #[doc(hidden)]
    pub const fn new(init: fn() -> T) -> Self {
        Self { init, inherit: None, identity: AtomicU8::new(0) }
    }

    #[doc(hidden)]
    pub const fn inheritable(init: fn() -> T) -> Self
    where
        T: Clone + Send,
    {
        let inherit: Inherit = |value| {
            // Starting a thread never switches threads, whatever `clone` does.
            Box::new(hold(HoldCause::Callback, || Self::typed(value).clone()))
        };
        Self { inherit: Some(inherit), ..Self::new(init) }
    }

    /// Lends `f` this thread's value, which is made first if need be.
    #[inline]
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        f(Self::typed(&*self.value(self.init)))
    }

    /// Like [`with`](Self::with), for destructors.
    ///
    /// # Errors
    ///
    /// If the thread is ending, and has dropped or is dropping this value.
    #[inline]
    pub fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        self.try_value(self.init).map(|value| f(Self::typed(&*value)))
    }

    #[inline]
    #[track_caller]
    fn value(&'static self, init: impl FnOnce() -> T) -> Rc<dyn Any> {
        match self.try_value(init) {
            Ok(value) => value,
            Err(error) => panic!("{error} ({}); use `try_with` in destructors", type_name::<T>()),
        }
    }

    #[inline]
    fn try_value(&'static self, init: impl FnOnce() -> T) -> Result<Rc<dyn Any>, AccessError> {
        let key = self.identity.as_ptr().addr();
        Context::with(|context| match context.locals.get(key) {
            Lookup::Found(value) => Ok(value),
            Lookup::Dropped => Err(AccessError),
            Lookup::Unset => {
                let made: Rc<dyn Any> = Rc::new(init());
                // The initialiser may have set the variable itself.
                if let Lookup::Found(value) = context.locals.get(key) {
                    return Ok(value);
                }
                context.locals.insert(key, made.clone(), self.inherit);
                Ok(made)
            }
        })
    }

    /// Makes `new` the first value, or else has `assign` put it in the present one.
    #[track_caller]
    fn set_with(&'static self, new: T, assign: impl FnOnce(&T, T)) {
        let mut new = Some(new);
        let value = self.value(|| new.take().expect("it is called once"));
        if let Some(new) = new {
            assign(Self::typed(&*value), new);
        }
    }

    #[inline]
    fn typed(value: &dyn Any) -> &T {
        value.downcast_ref().expect("a key has one type")
    }
}

impl<T> LocalKey<Cell<T>> {
    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.set_with(Cell::new(value), |cell, new| cell.set(new.into_inner()));
    }

    /// A copy of the value.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Sets the value to what `f` makes of it.
    #[track_caller]
    pub fn update(&'static self, f: impl FnOnce(T) -> T)
    where
        T: Copy,
    {
        self.with(|cell| cell.update(f));
    }
}

/// Each of these also panics where its namesake on [`RefCell`] would.
impl<T> LocalKey<RefCell<T>> {
    /// Lends `f` the value.
    #[track_caller]
    pub fn with_borrow<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        f(&Self::typed(&*self.value(self.init)).borrow())
    }

    /// Lends `f` the value to change.
    #[track_caller]
    pub fn with_borrow_mut<R>(&'static self, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut Self::typed(&*self.value(self.init)).borrow_mut())
    }

    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.set_with(RefCell::new(value), |cell, new| drop(cell.replace(new.into_inner())));
    }

    /// Takes the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.replace(T::default())
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with_borrow_mut(|old| std::mem::replace(old, value))
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalKey<{}>", type_name::<T>())
    }
}
