//! A pool of resources, such as connections.
//!
//! A resource is either idle or in the hands of a thread that holds a permit, and a thread makes one
//! only when it holds a permit and has found none idle. So there are never more resources than
//! permits. Resources are made, checked and dropped outside the lock.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::semaphore::{OwnedPermit, Semaphore};
use crate::cancel::check_cancelled;
use crate::error::{BoxError, Error};
use crate::shim::SpinLock;
use crate::time::{self, ClockId};

/// Lends out resources that are costly to make, such as connections, and takes them back for reuse.
///
/// Resources are made on demand, up to a maximum. Beyond that, callers wait, and are served in the
/// order that they came. Share a pool by reference, in an `Arc`, or from a `static` `LazyLock`.
///
/// Inside [`Downstream::call`](crate::Downstream::call), the wait for a resource counts against the
/// attempt's timeout. So keep the downstream's concurrency limit at or below the pool's size.
///
/// ```
/// use std::time::Duration;
/// use loomlet::net::{TcpListener, TcpStream};
/// use loomlet::sync::Pool;
///
/// let server = TcpListener::bind("127.0.0.1:0")?;
/// let address = server.local_addr()?;
/// let pool = Pool::new(8, move || Ok(TcpStream::connect(address)?))
///     .idle_timeout(Duration::from_secs(60));
///
/// let first = pool.get()?.local_addr()?; // the connection goes back when its guard is dropped
/// assert_eq!(pool.get()?.local_addr()?, first);
/// # Ok::<(), loomlet::Error>(())
/// ```
pub struct Pool<T> {
    max: usize,
    make: Box<dyn Fn() -> Result<T, BoxError> + Send + Sync>,
    check: Option<Check<T>>,
    idle_timeout: Option<Duration>,
    max_lifetime: Option<Duration>,
    permits: Arc<Semaphore>,
    idle: Arc<Idle<T>>,
}

type Check<T> = Box<dyn Fn(&mut T) -> bool + Send + Sync>;

/// The longest unused is at the front. Taking from the back lets a surplus expire.
type Idle<T> = SpinLock<VecDeque<Box<Entry<T>>>>;

struct Entry<T> {
    resource: T,
    made: Timestamp,
    /// Kept only if the pool has an idle timeout.
    last_used: Option<Timestamp>,
}

#[derive(Clone)]
struct Timestamp(Instant, ClockId);

impl Timestamp {
    fn now() -> Self {
        Self(time::now(), ClockId::current())
    }

    /// A time from another clock, such as an earlier simulation's, counts as long ago.
    fn since(&self, earlier: &Self) -> Duration {
        if self.1 == earlier.1 { self.0 - earlier.0 } else { Duration::MAX }
    }
}

impl<T> Pool<T> {
    /// An empty pool that has at most `max` resources at once. `make` runs on the thread that needs
    /// a resource, under that thread's deadline, and may wait.
    ///
    /// # Panics
    ///
    /// If `max` is zero.
    #[track_caller]
    pub fn new(max: usize, make: impl Fn() -> Result<T, BoxError> + Send + Sync + 'static) -> Self {
        assert!(max > 0, "a pool of 0 resources would lend nothing; use 1 or more");
        Self {
            max,
            make: Box::new(make),
            check: None,
            idle_timeout: None,
            max_lifetime: None,
            permits: Arc::new(Semaphore::new(max.min(Semaphore::MAX_PERMITS))),
            idle: Arc::default(),
        }
    }

    /// Tests each idle resource before it is lent again, and drops one that fails. `is_healthy`
    /// runs on the caller's thread, and may wait.
    #[must_use]
    #[doc(alias("recycle", "validate", "test_on_check_out"))]
    pub fn check(self, is_healthy: impl Fn(&mut T) -> bool + Send + Sync + 'static) -> Self {
        Self { check: Some(Box::new(is_healthy)), ..self }
    }

    /// Never lends a resource that has been unused for this long.
    #[must_use]
    pub fn idle_timeout(self, limit: Duration) -> Self {
        Self { idle_timeout: Some(limit), ..self }
    }

    /// Never lends an idle resource that was made this long ago.
    #[must_use]
    pub fn max_lifetime(self, limit: Duration) -> Self {
        Self { max_lifetime: Some(limit), ..self }
    }

    /// Lends an idle resource, or makes one, or waits until one comes back. To limit the wait, put
    /// the call under a [`timeout`](crate::timeout).
    ///
    /// # Errors
    ///
    /// The error of `make`. Only this caller gets it, and the next one tries again.
    ///
    /// # Cancellation
    ///
    /// Fails holding nothing, even if a resource is idle.
    #[inline]
    #[doc(alias("acquire", "checkout"))]
    pub fn get(&self) -> Result<Pooled<T>, Error> {
        let permit = self.permits.acquire_owned()?;
        self.drop_expired();
        let entry = loop {
            let Some(mut entry) = self.idle.lock().pop_back() else { break self.make_entry()? };
            let is_expired = self.now().is_some_and(|now| self.is_expired(&entry, &now));
            if !is_expired && self.check.as_ref().is_none_or(|check| check(&mut entry.resource)) {
                break entry;
            }
            // A check fails once its caller is cancelled, which must not empty the whole pool.
            check_cancelled()?;
        };
        Ok(Pooled { entry: Some(entry), idle: self.idle.clone(), _permit: permit })
    }

    /// Drops the idle resources that have expired.
    ///
    /// A pool has no thread of its own, and [`get`](Self::get) drops expired resources as it meets
    /// them. Call this now and then if an unused pool should close its connections too.
    pub fn remove_expired(&self) {
        let Some(now) = self.now() else { return };
        while let Some(_permit) = self.permits.try_acquire() {
            let mut idle = self.idle.lock();
            let index = idle.iter().position(|entry| self.is_expired(entry, &now));
            let expired = index.and_then(|index| idle.remove(index));
            drop(idle);
            if expired.is_none() {
                return;
            }
        }
    }

    /// How many resources are idle.
    pub fn idle(&self) -> usize {
        self.idle.lock().len()
    }

    /// How many resources are lent out, or are being made or checked.
    pub fn in_use(&self) -> usize {
        self.max.min(Semaphore::MAX_PERMITS) - self.permits.available_permits()
    }

    /// How many threads are waiting for a resource.
    pub fn queue_length(&self) -> usize {
        self.permits.queue_length()
    }

    #[cold]
    fn make_entry(&self) -> Result<Box<Entry<T>>, BoxError> {
        let (resource, made) = ((self.make)()?, Timestamp::now());
        Ok(Box::new(Entry { resource, last_used: self.idle_timeout.map(|_| made.clone()), made }))
    }

    /// The time, if resources can expire.
    #[inline]
    fn now(&self) -> Option<Timestamp> {
        self.idle_timeout.or(self.max_lifetime).map(|_| Timestamp::now())
    }

    fn is_expired(&self, entry: &Entry<T>, now: &Timestamp) -> bool {
        let idle_for = entry.last_used.as_ref().map(|last_used| now.since(last_used));
        self.max_lifetime.is_some_and(|limit| now.since(&entry.made) >= limit)
            || self.idle_timeout.zip(idle_for).is_some_and(|(limit, idle_for)| idle_for >= limit)
    }

    /// Drops expired resources from the end that `get` does not take from. The caller has a permit.
    #[inline]
    fn drop_expired(&self) {
        let Some(now) = self.now() else { return };
        let pop = || self.idle.lock().pop_front_if(|entry| self.is_expired(entry, &now));
        std::iter::from_fn(pop).for_each(drop);
    }
}

impl<T> fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("max", &self.max)
            .field("in_use", &self.in_use())
            .field("idle", &self.idle())
            .field("queue_length", &self.queue_length())
            .finish_non_exhaustive()
    }
}

/// A resource on loan from a [`Pool`]. It goes back to the pool when this is dropped, on any thread.
///
/// If a panic drops it, the resource may be half used, so it is dropped too. Rust does not say which
/// virtual thread on a carrier is panicking. So this also happens while a neighbour waits in a
/// destructor during its own panic, and the pool then makes a new resource that it did not need.
#[must_use = "the resource goes back to the pool as soon as this is dropped"]
pub struct Pooled<T> {
    entry: Option<Box<Entry<T>>>,
    idle: Arc<Idle<T>>,
    /// Released after the resource is back or gone.
    _permit: OwnedPermit,
}

impl<T> Pooled<T> {
    /// Drops the resource instead of giving it back, so that the pool can make another.
    ///
    /// Call it after an error that may have broken the resource. That includes a cancel or a
    /// timeout between a request and its reply, which the next user would otherwise read. It is an
    /// associated function so as not to hide a method of `T`.
    ///
    /// ```
    /// use loomlet::sync::{Pool, Pooled};
    ///
    /// let pool = Pool::new(1, || Ok(String::new()));
    /// let mut buffer = pool.get()?;
    /// buffer.push_str("half a reply");
    /// Pooled::discard(buffer);
    /// assert_eq!(*pool.get()?, "");
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    pub fn discard(mut this: Self) {
        this.entry = None;
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.entry.as_ref().expect("it is taken only at the end").resource
    }
}

impl<T> DerefMut for Pooled<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.entry.as_mut().expect("it is taken only at the end").resource
    }
}

impl<T> Drop for Pooled<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut entry) = self.entry.take_if(|_| !std::thread::panicking()) {
            if let Some(last_used) = &mut entry.last_used {
                *last_used = Timestamp::now();
            }
            self.idle.lock().push_back(entry);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Pooled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
