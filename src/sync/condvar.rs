//! Waiting for guarded data to change.

use std::fmt;

use super::guarded::MutexGuard;
use super::reentrant::ReentrantMutexGuard;
use super::signal::Signal;
use crate::error::Cancelled;
use crate::lowlevel::{Ticket, checkpoint};

/// Lets a thread give up a lock until another says that the data has changed.
///
/// It takes the guard of a [`Mutex`](super::Mutex), or of a [`ReentrantMutex`](super::ReentrantMutex)
/// whose data is `Sync`. For a timed wait, use [`timeout`](crate::timeout).
///
/// ```
/// use loomlet::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// loomlet::spawn(|| {
///     *READY.lock() = true;
///     CHANGED.notify_all();
/// });
/// let mut ready = READY.lock();
/// CHANGED.wait_while(&mut ready, |ready| !**ready)?;
/// assert!(*ready);
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
#[derive(Default)]
#[doc(alias = "Condition")]
pub struct Condvar(Signal);

/// A guard that a [`Condvar`] can give up and take back.
pub trait Relock {
    /// Waits for `ticket` to be notified, without the lock.
    fn wait_unlocked(&mut self, condvar: &Condvar, ticket: Ticket) -> Result<(), Cancelled>;
}

impl<T: ?Sized> Relock for MutexGuard<'_, T> {
    fn wait_unlocked(&mut self, condvar: &Condvar, ticket: Ticket) -> Result<(), Cancelled> {
        Self::unlocked(self, || condvar.0.wait(ticket))
    }
}

impl<T: ?Sized + Sync> Relock for ReentrantMutexGuard<'_, T> {
    fn wait_unlocked(&mut self, condvar: &Condvar, ticket: Ticket) -> Result<(), Cancelled> {
        self.unlocked(|| condvar.0.wait(ticket))
    }
}

impl Condvar {
    /// A condition variable with no waiters.
    pub const fn new() -> Self {
        Self(Signal::new())
    }

    /// Gives up the lock, with every hold that this thread has on it, until notified. It has them
    /// back when this returns, with or without an error.
    ///
    /// Another thread may change the data again in between, so call it in a loop, or use
    /// [`wait_while`](Self::wait_while).
    ///
    /// # Cancellation
    ///
    /// Fails only if no notification was spent on this thread.
    #[doc(alias("await", "awaitNanos"))]
    pub fn wait(&self, guard: &mut impl Relock) -> Result<(), Cancelled> {
        checkpoint()?;
        guard.wait_unlocked(self, self.0.enlist())
    }

    /// [Waits](Self::wait) for as long as `condition` holds.
    ///
    /// # Cancellation
    ///
    /// Fails with the lock held, even if the condition does not hold to begin with.
    pub fn wait_while<G: Relock>(
        &self,
        guard: &mut G,
        mut condition: impl FnMut(&mut G) -> bool,
    ) -> Result<(), Cancelled> {
        checkpoint()?;
        while condition(guard) {
            self.wait(guard)?;
        }
        Ok(())
    }

    /// Wakes the longest waiter. With none, it does nothing, now or later.
    #[doc(alias("signal", "notify"))]
    pub fn notify_one(&self) {
        self.0.tell_one();
    }

    /// Wakes every thread that is waiting now.
    #[doc(alias("signalAll", "notifyAll"))]
    pub fn notify_all(&self) {
        self.0.tell_all();
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").field("waiters", &self.0.waiters()).finish()
    }
}
