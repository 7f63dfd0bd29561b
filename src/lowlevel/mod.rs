//! The pieces that loomlet's own locks, permits and channels wait with, for building more.
//!
//! A primitive that is built from these works on virtual and OS threads, obeys cancellation and
//! deadlines, and shows in thread dumps.
//!
//! # Queueing for something
//!
//! If several threads may wait, use a [`WaitList`]. You say who may have what by implementing
//! [`Resource`], and the list does the queueing, parking, waking and withdrawing.
//!
//! ```
//! use loomlet::Cancelled;
//! use loomlet::lowlevel::{Offer, Resource, WaitKind, WaitList, checkpoint};
//!
//! /// An event that lets one thread through each time that it is set.
//! struct Event(WaitList<IsSet>);
//!
//! struct IsSet;
//!
//! impl Resource for IsSet {
//!     type State = bool;
//!     type Request = ();
//!
//!     fn offer(&self, is_set: &mut bool, _: &mut (), _: bool) -> Offer {
//!         if std::mem::take(is_set) { Offer::Grant } else { Offer::Wait }
//!     }
//!
//!     fn revoke(&self, is_set: &mut bool, _: &mut ()) {
//!         *is_set = true;
//!     }
//! }
//!
//! impl Event {
//!     fn set(&self) {
//!         self.0.update(|is_set| *is_set = true);
//!     }
//!
//!     fn wait(&self) -> Result<(), Cancelled> {
//!         checkpoint()?;
//!         self.0.acquire((), WaitKind::Condition.wait())
//!     }
//! }
//!
//! let event = Event(WaitList::new(IsSet, false));
//! loomlet::scope(|s| {
//!     s.fork(|| Ok(event.set()));
//!     event.wait()
//! })?;
//! # Ok::<(), Cancelled>(())
//! ```
//!
//! # Waiting for one event
//!
//! Underneath there is one way to wait: leave the thread's [`waker`] where the event will find it,
//! check for the event, and [`park`]. [`wait_for`] is that loop.
//!
//! ```
//! use std::sync::Mutex;
//! use std::task::{Poll, Waker};
//! use loomlet::Cancelled;
//! use loomlet::lowlevel::{WaitKind, checkpoint, wait_for};
//!
//! /// A flag for one thread to wait on.
//! #[derive(Default)]
//! struct Flag(Mutex<(bool, Option<Waker>)>);
//!
//! impl Flag {
//!     fn raise(&self) {
//!         let (_, waiter) = std::mem::replace(&mut *self.0.lock().unwrap(), (true, None));
//!         waiter.map(Waker::wake);
//!     }
//!
//!     fn wait(&self) -> Result<(), Cancelled> {
//!         checkpoint()?;
//!         wait_for(WaitKind::Condition.wait(), |waker| {
//!             let (raised, waiter) = &mut *self.0.lock().unwrap();
//!             *waiter = Some(waker.clone());
//!             if *raised { Poll::Ready(()) } else { Poll::Pending }
//!         })
//!     }
//! }
//!
//! let flag = Flag::default();
//! loomlet::scope(|s| {
//!     s.fork(|| Ok(flag.raise()));
//!     flag.wait()
//! })?;
//! # Ok::<(), Cancelled>(())
//! ```

mod resource;
mod wait_list;
mod wait_queue;
mod waiters;

pub(crate) use crate::engine::ReadLocks;
pub use crate::engine::{
    Bindings, Region, Wait, WaitKind, checkpoint, checkpoint_shielded, park, park_shielded,
    wait_for, wake, wake_may_wait, waker,
};
pub use resource::{Offer, Resource};
pub use wait_list::WaitList;
pub use wait_queue::{Ticket, WaitQueue};
