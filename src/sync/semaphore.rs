//! A fair counting semaphore.
//!
//! Whoever frees permits hands them to the longest waiters and takes those out of the line, under
//! the lock. A cancelled waiter takes the same lock: if it is still in line it has nothing, and
//! otherwise it has its permits and reports success. So no permit is lost.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::Waker;

use crate::error::Cancelled;
use crate::lowlevel::{Ticket, WaitKind, WaitQueue, checkpoint, park, waker};
use crate::shim::Ordering::{Acquire, Release};
use crate::shim::{AtomicU64, SpinLock, SpinLockGuard};

/// How many waiters are served before the lock is let go and they are woken.
const BATCH: usize = 32;

/// Limits how many threads do something at once. Waiters are served strictly in the order that they
/// came, and there may be any number of them.
///
/// ```
/// use loomlet::{Cancelled, sync::Semaphore};
///
/// static DOWNSTREAM: Semaphore = Semaphore::new(64);
///
/// fn call() -> Result<(), Cancelled> {
///     let _permit = DOWNSTREAM.acquire()?; // given back when dropped
///     assert!(DOWNSTREAM.available_permits() < 64);
///     Ok(())
/// }
/// # call().unwrap();
/// ```
pub struct Semaphore {
    state: SpinLock<State>,
    /// The last ticket served, so that a woken waiter need not take the lock.
    served: AtomicU64,
}

struct State {
    /// Negative after shrinking by more than was free.
    free: isize,
    /// Free and held permits together.
    total: isize,
    line: WaitQueue<Waiter>,
}

struct Waiter {
    wanted: isize,
    waker: Waker,
}

impl Semaphore {
    /// The most permits that a semaphore can count.
    pub const MAX_PERMITS: usize = isize::MAX as usize >> 1;

    /// A semaphore with this many permits free.
    ///
    /// # Panics
    ///
    /// If that is more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub const fn new(permits: usize) -> Self {
        let total = countable(permits);
        Self {
            state: SpinLock::new(State { free: total, total, line: WaitQueue::new() }),
            served: AtomicU64::new(0),
        }
    }

    /// Waits for a permit.
    ///
    /// # Cancellation
    ///
    /// Fails holding nothing, even if a permit is free. A permit that was granted before the
    /// cancel was noticed is returned as a success.
    #[inline]
    pub fn acquire(&self) -> Result<Permit<'_>, Cancelled> {
        self.acquire_many(1)
    }

    /// Waits for `count` permits, and takes them all at once. Later callers wait behind it. Asking
    /// for more than exist waits until enough are added.
    ///
    /// # Cancellation
    ///
    /// As for [`acquire`](Self::acquire).
    ///
    /// # Panics
    ///
    /// If `count` is more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[inline]
    #[track_caller]
    pub fn acquire_many(&self, count: usize) -> Result<Permit<'_>, Cancelled> {
        let wanted = countable(count);
        checkpoint()?;
        let waker = waker();
        let mut state = self.state.lock_patiently();
        if !state.take(wanted) {
            let ticket = state.line.push(Waiter { wanted, waker });
            drop(state);
            self.wait(ticket)?;
        }
        Ok(Permit { semaphore: self, count: wanted })
    }

    /// Waits for a permit that keeps the semaphore alive, and so can move to any thread.
    ///
    /// # Cancellation
    ///
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_owned(self: &Arc<Self>) -> Result<OwnedPermit, Cancelled> {
        self.acquire_many_owned(1)
    }

    /// Like [`acquire_many`](Self::acquire_many), for an owned permit.
    ///
    /// # Cancellation
    ///
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_many_owned(self: &Arc<Self>, count: usize) -> Result<OwnedPermit, Cancelled> {
        self.acquire_many(count).map(|permit| self.own(permit))
    }

    /// Takes a permit if one is free and nobody is waiting. For a timed attempt, put
    /// [`acquire`](Self::acquire) under a [`timeout`](crate::timeout).
    #[inline]
    #[doc(alias = "tryAcquire")]
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if that many are free and nobody is waiting.
    #[inline]
    pub fn try_acquire_many(&self, count: usize) -> Option<Permit<'_>> {
        let count = isize::try_from(count).ok()?;
        let taken = self.state.lock().take(count);
        taken.then(|| Permit { semaphore: self, count })
    }

    /// Like [`try_acquire`](Self::try_acquire), for an owned permit.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedPermit> {
        self.try_acquire().map(|permit| self.own(permit))
    }

    /// Adds permits, and serves the waiters that they suffice for.
    ///
    /// # Panics
    ///
    /// If there would be more than [`MAX_PERMITS`](Self::MAX_PERMITS), free and held together.
    #[track_caller]
    #[doc(alias = "release")]
    pub fn add_permits(&self, count: usize) {
        self.resize(countable(count));
    }

    /// Removes permits without waiting. If fewer are free, the rest are a debt, which is paid from
    /// permits that are given back or added before anyone else is served.
    ///
    /// # Panics
    ///
    /// If the debt would be more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    #[doc(alias = "reducePermits")]
    pub fn remove_permits(&self, count: usize) {
        self.resize(-countable(count));
    }

    /// Removes all the permits that are free, and says how many that was.
    #[doc(alias = "drainPermits")]
    pub fn drain_permits(&self) -> usize {
        let mut state = self.state.lock();
        let free = state.free.max(0);
        state.free -= free;
        state.total -= free;
        free.cast_unsigned()
    }

    /// How many permits are free.
    #[doc(alias = "availablePermits")]
    pub fn available_permits(&self) -> usize {
        self.state.lock().free.max(0).cast_unsigned()
    }

    /// How many threads are waiting.
    #[doc(alias("getQueueLength", "hasQueuedThreads"))]
    pub fn queue_length(&self) -> usize {
        self.state.lock().line.len()
    }

    #[inline]
    fn wait(&self, ticket: Ticket) -> Result<(), Cancelled> {
        loop {
            if let Err(cancelled) = park(WaitKind::Permit.wait()) {
                return self.withdraw(ticket, cancelled);
            }
            if self.served.load(Acquire) >= ticket.0 {
                return Ok(());
            }
        }
    }

    #[cold]
    fn withdraw(&self, ticket: Ticket, cancelled: Cancelled) -> Result<(), Cancelled> {
        let mut state = self.state.lock();
        if state.line.remove(ticket).is_none() {
            return Ok(());
        }
        self.serve(state);
        Err(cancelled)
    }

    #[track_caller]
    fn resize(&self, change: isize) {
        let mut state = self.state.lock();
        let (total, free) = (state.total + change, state.free + change);
        if total.max(-free) > Self::MAX_PERMITS.cast_signed() {
            drop(state);
            too_many();
        }
        (state.total, state.free) = (total, free);
        self.serve(state);
    }

    #[inline]
    fn release(&self, count: isize) {
        let mut state = self.state.lock_patiently();
        state.free += count;
        self.serve(state);
    }

    /// Hands out what is free. Waking happens outside the lock.
    #[inline]
    fn serve(&self, mut state: SpinLockGuard<'_, State>) {
        let Some(first) = self.serve_one(&mut state) else { return };
        if state.can_serve() {
            return self.serve_many(state, first);
        }
        drop(state);
        first.wake();
    }

    #[cold]
    fn serve_many<'a>(&'a self, mut state: SpinLockGuard<'a, State>, first: Waker) {
        let mut served = vec![first];
        loop {
            served.extend(std::iter::from_fn(|| self.serve_one(&mut state)).take(BATCH));
            let is_done = !state.can_serve();
            drop(state);
            served.drain(..).for_each(Waker::wake);
            if is_done {
                return;
            }
            state = self.state.lock();
        }
    }

    #[inline]
    fn serve_one(&self, state: &mut State) -> Option<Waker> {
        let (ticket, waiter) = state.can_serve().then(|| state.line.pop())??;
        state.free -= waiter.wanted;
        self.served.store(ticket.0, Release);
        Some(waiter.waker)
    }

    fn forget(&self, count: isize) {
        self.state.lock().total -= count;
    }

    fn own(self: &Arc<Self>, permit: Permit<'_>) -> OwnedPermit {
        OwnedPermit { semaphore: self.clone(), count: ManuallyDrop::new(permit).count }
    }
}

impl State {
    #[inline]
    fn take(&mut self, wanted: isize) -> bool {
        let can = self.line.is_empty() && self.free >= wanted;
        self.free -= if can { wanted } else { 0 };
        can
    }

    #[inline]
    fn can_serve(&self) -> bool {
        self.line.front().is_some_and(|waiter| waiter.wanted <= self.free)
    }
}

#[inline]
#[track_caller]
const fn countable(permits: usize) -> isize {
    if permits > Semaphore::MAX_PERMITS { too_many() } else { permits.cast_signed() }
}

#[cold]
#[track_caller]
const fn too_many() -> ! {
    panic!("more permits than a Semaphore can count; use Semaphore::MAX_PERMITS at most")
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("available_permits", &self.available_permits())
            .field("queue_length", &self.queue_length())
            .finish()
    }
}

/// Permits from a [`Semaphore`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "the permit is given back as soon as it is dropped"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    count: isize,
}

impl Permit<'_> {
    /// How many permits this holds.
    pub fn count(&self) -> usize {
        self.count.cast_unsigned()
    }

    /// Moves `count` of its permits to a guard of their own, if it holds that many.
    pub fn split(&mut self, count: usize) -> Option<Self> {
        let count = isize::try_from(count).ok().filter(|count| *count <= self.count)?;
        self.count -= count;
        Some(Self { semaphore: self.semaphore, count })
    }

    /// Removes the permits from the semaphore for good.
    #[inline]
    pub fn forget(self) {
        let permit = ManuallyDrop::new(self);
        permit.semaphore.forget(permit.count);
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.release(self.count);
    }
}

/// Like a [`Permit`], but it owns a reference to its semaphore.
#[derive(Debug)]
#[must_use = "the permit is given back as soon as it is dropped"]
pub struct OwnedPermit {
    semaphore: Arc<Semaphore>,
    count: isize,
}

impl OwnedPermit {
    /// How many permits this holds.
    pub fn count(&self) -> usize {
        self.count.cast_unsigned()
    }

    /// Removes the permits from the semaphore for good.
    pub fn forget(mut self) {
        self.semaphore.forget(std::mem::take(&mut self.count));
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.semaphore.release(self.count);
    }
}
