//! A value that is made once, by code that may wait.

use std::convert::Infallible;
use std::fmt;
use std::sync::OnceLock;

use super::reentrant::ReentrantMutex;
use crate::error::Cancelled;

/// A cell that is filled once. Its initialiser may wait: other callers park meanwhile, where those
/// of std's `OnceLock` would block their carriers, and perhaps the initialiser's.
///
/// If the initialiser fails or panics the cell stays empty, and the next caller runs its own.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{Error, sleep, sync::OnceCell};
///
/// static CONFIG: OnceCell<String> = OnceCell::new();
///
/// let config = CONFIG.get_or_try_init(|| -> Result<_, Error> {
///     sleep(Duration::from_millis(1))?;
///     Ok("fetched".into())
/// })?;
/// assert_eq!(config, "fetched");
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("OnceLock", "StableValue", "LazyConstant"))]
pub struct OnceCell<T> {
    /// Set only under `lock`, and with a finished value, so it never blocks.
    value: OnceLock<T>,
    lock: ReentrantMutex<()>,
}

impl<T> OnceCell<T> {
    /// An empty cell.
    pub const fn new() -> Self {
        Self { value: OnceLock::new(), lock: ReentrantMutex::new(()) }
    }

    /// The value, if it has been made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, which `init` makes if nobody has.
    ///
    /// # Cancellation
    ///
    /// The wait for another thread's initialiser ignores it.
    ///
    /// # Panics
    ///
    /// If the cell's own initialiser calls it.
    #[inline]
    #[track_caller]
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init_uncancellable(|| Ok::<_, Infallible>(init()));
        value
    }

    /// Like [`get_or_init`](Self::get_or_init), for an initialiser that can fail.
    ///
    /// # Cancellation
    ///
    /// Fails if the cell is empty. A value that is already there is returned.
    ///
    /// # Panics
    ///
    /// If the cell's own initialiser calls it.
    #[inline]
    #[track_caller]
    pub fn get_or_try_init<E: From<Cancelled>>(
        &self,
        init: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        self.refuse_recursion();
        let _guard = self.lock.lock_cancellable()?;
        self.get().map_or_else(|| Ok(self.fill(init()?)), Ok)
    }

    /// Like [`get_or_try_init`](Self::get_or_try_init), for any error type.
    ///
    /// # Cancellation
    ///
    /// The wait for another thread's initialiser ignores it. `init` itself is not shielded.
    ///
    /// # Panics
    ///
    /// If the cell's own initialiser calls it.
    #[inline]
    #[track_caller]
    pub fn get_or_try_init_uncancellable<E>(
        &self,
        init: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        self.refuse_recursion();
        let _guard = self.lock.lock();
        self.get().map_or_else(|| Ok(self.fill(init()?)), Ok)
    }

    /// Fills the cell with `value`. If another thread's initialiser is running, it waits for that.
    ///
    /// # Errors
    ///
    /// Gives `value` back if the cell is full.
    ///
    /// # Cancellation
    ///
    /// Ignored.
    ///
    /// # Panics
    ///
    /// If the cell's own initialiser calls it.
    #[track_caller]
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut value = Some(value);
        self.get_or_init(|| value.take().expect("it is called once"));
        value.map_or(Ok(()), Err)
    }

    /// The value to change, if it has been made.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Takes the value out, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }

    /// The value, if it has been made.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    fn fill(&self, value: T) -> &T {
        self.value.get_or_init(|| value)
    }

    #[track_caller]
    fn refuse_recursion(&self) {
        assert!(
            self.lock.hold_count() == 0,
            "a OnceCell's initialiser asked for the value that it is making; break the cycle"
        );
    }
}

impl<T> Default for OnceCell<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceCell<T> {
    fn from(value: T) -> Self {
        Self { value: value.into(), lock: ReentrantMutex::new(()) }
    }
}

impl<T: fmt::Debug> fmt::Debug for OnceCell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OnceCell").field(&self.get()).finish()
    }
}
