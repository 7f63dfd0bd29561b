//! A fair counting semaphore.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::error::{CancelReason, Cancelled};
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList, checkpoint};

/// Limits how many threads do something at once. Waiters are served in the order that they came,
/// except that one whose carrier is stuck holds up nobody. There may be any number of them.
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
pub struct Semaphore(WaitList<Permits>);

struct Permits;

struct State {
    /// Negative after shrinking by more than was free.
    free: isize,
    /// Free and held permits together.
    total: isize,
    is_closed: bool,
}

impl Resource for Permits {
    type State = State;
    /// The number of permits.
    type Request = isize;

    #[inline]
    fn offer(&self, state: &mut State, wanted: &mut isize, _: bool) -> Offer {
        if state.is_closed {
            Offer::Refuse(CancelReason::Closed.into())
        } else if state.free < *wanted {
            Offer::Wait
        } else {
            state.free -= *wanted;
            Offer::Grant
        }
    }

    fn revoke(&self, state: &mut State, granted: &mut isize) {
        state.free += *granted;
    }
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
        Self(WaitList::new(Permits, State { free: total, total, is_closed: false }))
    }

    /// Waits for a permit.
    ///
    /// # Errors
    ///
    /// With [`CancelReason::Closed`] if the semaphore is [closed](Self::close).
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
        self.0.acquire(wanted, WaitKind::Permit.wait())?;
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
        self.0.try_acquire(count).then(|| Permit { semaphore: self, count })
    }

    /// Like [`try_acquire`](Self::try_acquire), for an owned permit.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedPermit> {
        self.try_acquire_many_owned(1)
    }

    /// Like [`try_acquire_many`](Self::try_acquire_many), for an owned permit.
    pub fn try_acquire_many_owned(self: &Arc<Self>, count: usize) -> Option<OwnedPermit> {
        self.try_acquire_many(count).map(|permit| self.own(permit))
    }

    /// Refuses every waiter, now and from now on: `acquire` fails with [`CancelReason::Closed`], and
    /// `try_acquire` gives `None`. Permits that are held stay valid.
    ///
    /// ```
    /// use loomlet::{CancelReason, sync::Semaphore};
    ///
    /// let intake = Semaphore::new(8);
    /// intake.close();
    /// assert_eq!(intake.acquire().unwrap_err().reason(), CancelReason::Closed);
    /// ```
    pub fn close(&self) {
        self.0.update(|state| state.is_closed = true);
    }

    /// Whether it has been [closed](Self::close).
    pub fn is_closed(&self) -> bool {
        self.0.with_state(|state| state.is_closed)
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
        self.0.with_state(|state| {
            let free = state.free.max(0);
            state.free -= free;
            state.total -= free;
            free.cast_unsigned()
        })
    }

    /// How many permits are free.
    #[doc(alias = "availablePermits")]
    pub fn available_permits(&self) -> usize {
        self.0.with_state(|state| state.free.max(0).cast_unsigned())
    }

    /// How many threads are waiting.
    #[doc(alias("getQueueLength", "hasQueuedThreads"))]
    pub fn queue_length(&self) -> usize {
        self.0.queue_length()
    }

    #[track_caller]
    fn resize(&self, change: isize) {
        let fits = self.0.update(|state| {
            let (total, free) = (state.total + change, state.free + change);
            let fits = total.max(-free) <= Self::MAX_PERMITS.cast_signed();
            if fits {
                (state.total, state.free) = (total, free);
            }
            fits
        });
        if !fits {
            too_many();
        }
    }

    #[inline]
    fn release(&self, count: isize) {
        self.0.update(|state| state.free += count);
    }

    fn forget(&self, count: isize) {
        self.0.with_state(|state| state.total -= count);
    }

    fn own(self: &Arc<Self>, permit: Permit<'_>) -> OwnedPermit {
        OwnedPermit { semaphore: self.clone(), count: ManuallyDrop::new(permit).count }
    }
}

/// Takes `wanted` out of a guard's `count`, if that holds enough.
fn split(count: &mut isize, wanted: usize) -> Option<isize> {
    let wanted = isize::try_from(wanted).ok().filter(|wanted| wanted <= count)?;
    *count -= wanted;
    Some(wanted)
}

#[track_caller]
fn assert_same(ours: &Semaphore, theirs: &Semaphore) {
    assert!(
        std::ptr::eq(ours, theirs),
        "these permits are from different semaphores, so they cannot be merged; keep both guards"
    );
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
        Some(Self { semaphore: self.semaphore, count: split(&mut self.count, count)? })
    }

    /// Takes over the permits of `other`.
    ///
    /// # Panics
    ///
    /// If they are from another semaphore.
    #[track_caller]
    pub fn merge(&mut self, other: Self) {
        assert_same(self.semaphore, other.semaphore);
        self.count += ManuallyDrop::new(other).count;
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

    /// The semaphore that the permits are from.
    pub fn semaphore(&self) -> &Arc<Semaphore> {
        &self.semaphore
    }

    /// Moves `count` of its permits to a guard of their own, if it holds that many.
    pub fn split(&mut self, count: usize) -> Option<Self> {
        let count = split(&mut self.count, count)?;
        Some(Self { semaphore: self.semaphore.clone(), count })
    }

    /// Takes over the permits of `other`.
    ///
    /// # Panics
    ///
    /// If they are from another semaphore.
    #[track_caller]
    pub fn merge(&mut self, mut other: Self) {
        assert_same(&self.semaphore, &other.semaphore);
        self.count += std::mem::take(&mut other.count);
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
