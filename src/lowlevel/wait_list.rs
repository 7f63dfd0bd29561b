//! The one loop in which threads queue for something: enlist, park, and withdraw.
//!
//! Whoever changes the state *serves* the list: it grants the first waiters what they asked for and
//! takes them out, under the lock. A waiter that gives up takes the same lock. If it is still queued
//! it has nothing, and otherwise it has its grant and reports success. So no grant is lost.
//!
//! # Stuck carriers
//!
//! A waiter whose carrier is stuck cannot use its turn, so it is *bypassed*: it is set aside and
//! woken, and any grant is revoked. When it runs it returns with its old ticket. If that happened at
//! every stall it could starve, so each time it also gains *patience*, and is then bypassed only by a
//! stall that reaches a higher level.

use std::fmt;
use std::time::Duration;

use super::resource::{Offer, Resource};
use super::wait_queue::Ticket;
use super::waiters::{Entry, Standing, Waiters};
use crate::engine::tuning::COLLISION_PAUSE;
use crate::engine::{self, Context, Wait, WakeKey, park, park_shielded};
use crate::error::Cancelled;
use crate::shim::Ordering::{Acquire, Relaxed, Release};
use crate::shim::{AtomicU64, SpinLock, SpinLockGuard};

/// How many waiters are served before the lock is released and they are woken.
const BATCH: usize = 32;

/// The patience of a waiter that holds its carrier, and so can run however stuck that looks.
const NEVER_BYPASSED: u8 = u8::MAX;

/// The threads that wait for a [`Resource`], and the state that decides which of them may go on.
///
/// Waiters are served in the order that they came, except that one whose carrier is stuck holds up
/// nobody. Cancellation, deadlines and panics lose no grant. See the [module](super) for an example.
pub struct WaitList<R: Resource> {
    resource: R,
    inner: SpinLock<Inner<R>>,
    /// The serials of the latest tickets that were granted and that were set aside. A waiter between
    /// the two has its grant, and need not take the lock to find out.
    last_granted: AtomicU64,
    last_set_aside: AtomicU64,
}

struct Inner<R: Resource> {
    state: R::State,
    waiters: Waiters<R::Request>,
}

type Locked<'a, R> = SpinLockGuard<'a, Inner<R>>;

impl<R: Resource> WaitList<R> {
    /// A list with no waiters.
    pub const fn new(resource: R, state: R::State) -> Self {
        Self {
            resource,
            inner: SpinLock::new(Inner { state, waiters: Waiters::new() }),
            last_granted: AtomicU64::new(0),
            last_set_aside: AtomicU64::new(0),
        }
    }

    /// The resource, which is outside the lock.
    #[inline]
    pub fn resource(&self) -> &R {
        &self.resource
    }

    /// How many threads are queued, not counting those that a stuck carrier has kept from their turn.
    pub fn queue_length(&self) -> usize {
        self.inner.lock().waiters.len()
    }

    /// Calls `f` under the lock, to read the state or to change it in a way that helps no waiter.
    /// `f` must be short, and must not wait or use the list.
    #[inline]
    pub fn with_state<T>(&self, f: impl FnOnce(&mut R::State) -> T) -> T {
        f(&mut self.lock().state)
    }

    /// Like [`with_state`](Self::with_state), and then serves every waiter that can be served. It
    /// never waits or switches threads.
    #[inline]
    pub fn update<T>(&self, f: impl FnOnce(&mut R::State) -> T) -> T {
        let mut inner = self.lock();
        let result = f(&mut inner.state);
        self.serve(inner, None);
        result
    }

    /// Grants `request` if nobody is queued and the resource agrees. It never waits.
    #[inline]
    #[must_use]
    pub fn try_acquire(&self, mut request: R::Request) -> bool {
        self.offer_on_arrival(&mut self.lock(), &mut request) == Offer::Grant
    }

    /// Waits until `request` is granted. `wait` describes the wait for thread dumps, and must have
    /// no time limit. Call [`checkpoint`](super::checkpoint) first.
    ///
    /// # Errors
    ///
    /// If the resource [refuses](Offer::Refuse) it.
    ///
    /// # Cancellation
    ///
    /// Fails with nothing granted. A grant that came before the cancel was noticed is a success.
    ///
    /// # Panics
    ///
    /// If [`park`] does. Nothing is granted then either.
    #[inline(always)]
    pub fn acquire(&self, request: R::Request, wait: Wait<'_>) -> Result<(), Cancelled> {
        self.acquire_with(request, wait, || ())
    }

    /// Like [`acquire`](Self::acquire), and calls `before_parking` once the request is queued, outside
    /// the lock. A condition variable unlocks its mutex there. The closure must not wait, and is not
    /// called if the request is settled on arrival.
    ///
    /// # Cancellation
    ///
    /// As for `acquire`.
    #[inline(always)]
    pub fn acquire_with(
        &self,
        request: R::Request,
        wait: Wait<'_>,
        before_parking: impl FnOnce(),
    ) -> Result<(), Cancelled> {
        self.wait(request, wait, before_parking, true)
    }

    /// Like [`acquire`](Self::acquire), but it fails only if the resource refuses.
    ///
    /// # Cancellation
    ///
    /// Ignored.
    #[inline]
    pub fn acquire_shielded(&self, request: R::Request, wait: Wait<'_>) -> Result<(), Cancelled> {
        self.wait(request, wait, || (), false)
    }

    #[inline(always)]
    fn wait(
        &self,
        mut request: R::Request,
        wait: Wait<'_>,
        before_parking: impl FnOnce(),
        is_cancellable: bool,
    ) -> Result<(), Cancelled> {
        let key = Context::with(|context| context.key);
        let patience = if engine::held().is_some() { NEVER_BYPASSED } else { 0 };
        let mut inner = self.lock();
        let pause = match self.offer_on_arrival(&mut inner, &mut request) {
            Offer::Grant => return Ok(()),
            Offer::Refuse(error) => return Err(error),
            Offer::Wait => Duration::MAX,
            Offer::Retry(pause) => pause,
        };
        let entry = Entry { request, key, patience };
        let ticket = inner.waiters.push(entry);
        drop(inner);

        let mut waiter = Waiter { list: self, ticket, entry };
        before_parking();
        let parked = waiter.park(wait.timeout(pause), is_cancellable);
        let result = match self.is_plainly_granted(ticket) {
            true => Ok(()),
            false => waiter.go_on_waiting(parked, wait, is_cancellable),
        };
        std::mem::forget(waiter);
        result
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_plainly_granted(&self, ticket: Ticket) -> bool {
        ticket.serial <= self.last_granted.load(Acquire)
            && ticket.serial > self.last_set_aside.load(Relaxed)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lock(&self) -> Locked<'_, R> {
        let prepare = self.resource.before_lock();
        let mut inner = self.inner.lock_patiently(COLLISION_PAUSE);
        prepare(&mut inner.state);
        inner
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn offer_on_arrival(&self, inner: &mut Inner<R>, request: &mut R::Request) -> Offer {
        match inner.waiters.len() {
            0 => self.resource.offer(&mut inner.state, request, true),
            _ => Offer::Wait,
        }
    }

    /// Serves waiters until one must go on waiting, and wakes them outside the lock. `running` is the
    /// caller's own ticket, and the result is how long that waiter is to park if it is still queued.
    #[inline(always)]
    fn serve<'a>(&'a self, mut inner: Locked<'a, R>, running: Option<Ticket>) -> Duration {
        let first = self.serve_first(&mut inner, running);
        let last = match first {
            Served::Stays { .. } => first,
            Served::Left { wake } => match self.serve_first(&mut inner, running) {
                Served::Stays { wake: None, pause } => Served::Stays { wake, pause },
                second => return self.serve_many(inner, running, wake, second),
            },
        };
        drop(inner);
        let Served::Stays { wake, pause } = last else { unreachable!() };
        if let Some(key) = wake {
            key.wake();
        }
        pause
    }

    #[cold]
    fn serve_many<'a>(
        &'a self,
        mut inner: Locked<'a, R>,
        running: Option<Ticket>,
        first: Option<WakeKey>,
        mut served: Served,
    ) -> Duration {
        let mut keys = Vec::with_capacity(BATCH);
        keys.extend(first);
        loop {
            let (Served::Left { wake } | Served::Stays { wake, .. }) = served;
            keys.extend(wake);
            if let Served::Stays { pause, .. } = served {
                drop(inner);
                WakeKey::wake_all(keys);
                return pause;
            }
            if keys.len() >= BATCH {
                drop(inner);
                WakeKey::wake_all(std::mem::replace(&mut keys, Vec::with_capacity(BATCH)));
                inner = self.lock();
            }
            served = self.serve_first(&mut inner, running);
        }
    }

    #[inline(always)]
    fn serve_first(&self, inner: &mut Inner<R>, running: Option<Ticket>) -> Served {
        let Inner { state, waiters } = inner;
        let Some((ticket, entry)) = waiters.first() else {
            self.resource.on_empty(state);
            return Served::Stays { wake: None, pause: Duration::MAX };
        };
        let is_running = running == Some(ticket);
        let wake = (!is_running).then_some(entry.key);
        let standing = match self.resource.offer(state, &mut entry.request, is_running) {
            Offer::Wait => return Served::Stays { wake: None, pause: Duration::MAX },
            Offer::Retry(pause) if is_running => return Served::Stays { wake, pause },
            Offer::Retry(_) if entry.is_stuck() => Standing::Bypassed(*entry),
            Offer::Retry(_) => return Served::Stays { wake, pause: Duration::MAX },
            Offer::Refuse(error) => Standing::Refused(error),
            Offer::Grant if !is_running && entry.is_stuck() => {
                self.resource.revoke(state, &mut entry.request);
                Standing::Bypassed(*entry)
            }
            Offer::Grant => {
                waiters.pop();
                self.last_granted
                    .store(ticket.serial.max(self.last_granted.load(Relaxed)), Release);
                return Served::Left { wake };
            }
        };
        waiters.pop();
        self.set_aside(waiters, ticket, standing);
        Served::Left { wake }
    }

    #[cold]
    fn set_aside(
        &self,
        waiters: &mut Waiters<R::Request>,
        ticket: Ticket,
        standing: Standing<R::Request>,
    ) {
        waiters.set_aside(ticket, standing);
        self.last_set_aside.fetch_max(ticket.serial, Relaxed);
    }
}

/// What became of the first waiter, and the thread to wake for it.
#[derive(Clone, Copy)]
enum Served {
    Left {
        wake: Option<WakeKey>,
    },
    /// It stays first, or the queue is empty. `pause` is for the caller's own waiter.
    Stays {
        wake: Option<WakeKey>,
        pause: Duration,
    },
}

/// A waiter, as its own thread sees it. It is dropped only if its wait panics.
struct Waiter<'a, R: Resource> {
    list: &'a WaitList<R>,
    ticket: Ticket,
    entry: Entry<R::Request>,
}

impl<R: Resource> Waiter<'_, R> {
    #[inline(always)]
    fn park(&mut self, wait: Wait<'_>, is_cancellable: bool) -> Result<(), Cancelled> {
        engine::with_stall_hook(
            self,
            #[inline(always)]
            || {
                if is_cancellable {
                    return park(wait);
                }
                park_shielded(wait);
                Ok(())
            },
        )
    }

    /// The rest of the wait, after a park that did not end in a plain grant.
    #[inline(never)]
    fn go_on_waiting(
        &mut self,
        mut parked: Result<(), Cancelled>,
        wait: Wait<'_>,
        is_cancellable: bool,
    ) -> Result<(), Cancelled> {
        let (list, ticket) = (self.list, self.ticket);
        while !list.is_plainly_granted(ticket) {
            if let Err(cancelled) = parked {
                return self.withdraw().unwrap_or(Err(cancelled));
            }
            let mut inner = list.lock();
            match inner.waiters.take_standing(ticket) {
                Standing::Granted => break,
                Standing::Refused(error) => return Err(error),
                Standing::Queued => {}
                Standing::Bypassed(entry) => {
                    let patience = (entry.patience + 1).min(NEVER_BYPASSED - 1);
                    self.entry = Entry { patience, ..entry };
                    inner.waiters.put_back(ticket, self.entry);
                }
            }
            // Serving wakes every waiter that it takes out except this one, which must look for itself.
            let pause = list.serve(inner, Some(ticket));
            if self.is_queued() {
                parked = self.park(wait.timeout(pause), is_cancellable);
            }
        }
        Ok(())
    }

    fn is_queued(&self) -> bool {
        if self.ticket.serial > self.list.last_set_aside.load(Relaxed) {
            return !self.list.is_plainly_granted(self.ticket);
        }
        self.list.lock().waiters.is_queued(self.ticket)
    }

    /// Leaves the list, and gives the grant or the refusal if one came first.
    #[cold]
    fn withdraw(&self) -> Option<Result<(), Cancelled>> {
        let mut inner = self.list.lock();
        match inner.waiters.take_standing(self.ticket) {
            Standing::Granted => Some(Ok(())),
            Standing::Refused(error) => Some(Err(error)),
            Standing::Bypassed(_) => None,
            Standing::Queued => {
                inner.waiters.remove(self.ticket);
                self.list.serve(inner, None);
                None
            }
        }
    }
}

impl<R: Resource> engine::StallHook for Waiter<'_, R> {
    fn on_stall(&mut self) -> bool {
        // Whoever granted without seeing the stall has finished by the time the lock is taken.
        let mut inner = self.list.lock();
        let Inner { state, waiters } = &mut *inner;
        if !self.entry.is_stuck() {
            return self.entry.patience != NEVER_BYPASSED;
        }
        if waiters.is_granted(self.ticket) {
            let mut entry = self.entry;
            self.list.resource.revoke(state, &mut entry.request);
            self.list.set_aside(waiters, self.ticket, Standing::Bypassed(entry));
        } else if waiters.first().is_none_or(|(first, _)| first != self.ticket) {
            return false;
        }
        self.list.serve(inner, None);
        false
    }
}

impl<R: Resource> Drop for Waiter<'_, R> {
    #[cold]
    fn drop(&mut self) {
        if self.withdraw() == Some(Ok(())) {
            self.list.update(|state| self.list.resource.revoke(state, &mut self.entry.request));
        }
    }
}

impl<R: Resource> fmt::Debug for WaitList<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue_length = self.queue_length();
        f.debug_struct("WaitList").field("queue_length", &queue_length).finish_non_exhaustive()
    }
}
