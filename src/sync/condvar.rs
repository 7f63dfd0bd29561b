//! Waiting for guarded data to change.

use std::fmt;

use super::mutex::MutexGuard;
use super::reentrant::ReentrantMutexGuard;
use crate::error::Cancelled;
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList, checkpoint};
use crate::shim::AtomicU64;
use crate::shim::Ordering::Relaxed;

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
#[doc(alias = "Condition")]
pub struct Condvar(WaitList<Notifications>);

/// The state is the number of `notify_one`s that are being given out.
struct Notifications {
    /// How many times `notify_all` has been called.
    broadcasts: AtomicU64,
}

#[derive(Clone, Copy)]
struct Request {
    /// The count of broadcasts when the wait began.
    broadcasts: u64,
    /// Whether it was notified while its carrier was stuck. The notification is passed on, but this
    /// waiter returns too, as there may have been no other.
    was_notified: bool,
}

impl Resource for Notifications {
    type State = usize;
    type Request = Request;

    #[inline]
    fn offer(&self, pending: &mut usize, request: &mut Request, _: bool) -> Offer {
        if self.needs_no_notification(request) {
            return Offer::Grant;
        }
        let Some(left) = pending.checked_sub(1) else { return Offer::Wait };
        *pending = left;
        Offer::Grant
    }

    fn revoke(&self, pending: &mut usize, request: &mut Request) {
        *pending += usize::from(!self.needs_no_notification(request));
        request.was_notified = true;
    }

    #[inline]
    fn on_empty(&self, pending: &mut usize) {
        *pending = 0;
    }
}

impl Notifications {
    #[inline]
    fn needs_no_notification(&self, request: &Request) -> bool {
        request.was_notified || request.broadcasts != self.broadcasts.load(Relaxed)
    }
}

/// A guard that a [`Condvar`] can give up and take back: a [`MutexGuard`], or a
/// [`ReentrantMutexGuard`] whose data is `Sync`. It cannot be implemented outside loomlet.
pub trait Relock: sealed::Unlock {}

impl<T: ?Sized> Relock for MutexGuard<'_, T> {}
impl<T: ?Sized + Sync> Relock for ReentrantMutexGuard<'_, T> {}

#[expect(unnameable_types, reason = "they seal `Relock`")]
mod sealed {
    pub trait Unlock {
        /// Calls `f` with a function that unlocks, and has the lock again when `f` has ended.
        fn unlocking<R>(&mut self, _: Private, f: impl FnOnce(&mut dyn FnMut()) -> R) -> R;
    }

    /// Keeps code that is generic over `Relock` from calling the method.
    pub struct Private;
}

impl<T: ?Sized> sealed::Unlock for MutexGuard<'_, T> {
    fn unlocking<R>(&mut self, _: sealed::Private, f: impl FnOnce(&mut dyn FnMut()) -> R) -> R {
        self.held.unlocking(f)
    }
}

impl<T: ?Sized + Sync> sealed::Unlock for ReentrantMutexGuard<'_, T> {
    fn unlocking<R>(&mut self, _: sealed::Private, f: impl FnOnce(&mut dyn FnMut()) -> R) -> R {
        Self::unlocking(self, f)
    }
}

impl Condvar {
    /// A condition variable with no waiters.
    pub const fn new() -> Self {
        Self(WaitList::new(Notifications { broadcasts: AtomicU64::new(0) }, 0))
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
        let broadcasts = self.0.resource().broadcasts.load(Relaxed);
        let request = Request { broadcasts, was_notified: false };
        guard.unlocking(sealed::Private, |unlock| {
            self.0.acquire_with(request, WaitKind::Condition.wait(), unlock)
        })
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
    ///
    /// If that waiter's carrier is stuck, the next waiter is woken as well.
    #[doc(alias("signal", "notify"))]
    pub fn notify_one(&self) {
        self.0.update(|pending| *pending += 1);
    }

    /// Wakes every thread that is waiting now.
    #[doc(alias("signalAll", "notifyAll"))]
    pub fn notify_all(&self) {
        self.0.update(|_| self.0.resource().broadcasts.fetch_add(1, Relaxed));
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").field("waiters", &self.0.queue_length()).finish()
    }
}
