//! A value that is made once, by code that may wait.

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
    /// Set only under `turn`, and with a finished value, so it never blocks.
    value: OnceLock<T>,
    turn: ReentrantMutex<()>,
}

impl<T> OnceCell<T> {
    /// An empty cell.
    pub const fn new() -> Self {
        Self { value: OnceLock::new(), turn: ReentrantMutex::new(()) }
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
        if let Some(value) = self.get() {
            return value;
        }
        self.refuse_recursion();
        let _turn = self.turn.lock();
        self.get().unwrap_or_else(|| self.fill(init()))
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
        let _turn = self.turn.lock_cancellable()?;
        self.get().map_or_else(|| Ok(self.fill(init()?)), Ok)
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
            self.turn.hold_count() == 0,
            "a OnceCell's initialiser asked for the value that it is making; break the cycle"
        );
    }
}

impl<T> Default for OnceCell<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug> fmt::Debug for OnceCell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OnceCell").field(&self.get()).finish()
    }
}
