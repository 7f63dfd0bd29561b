//! The pieces that loomlet's own locks, channels, futures and sockets are built from.
//!
//! There is one way to wait: leave the thread's [`waker`] where the event will find it, check for
//! the event, and [`park`]. Built that way, a primitive works on virtual and OS threads, obeys
//! cancellation and deadlines, and shows in thread dumps.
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

pub(crate) mod slot;
mod wait_queue;

pub use crate::engine::{
    Bindings, Region, Wait, WaitKind, checkpoint, checkpoint_shielded, park, park_shielded,
    wait_for, wake, wake_may_wait, waker,
};
pub use wait_queue::{Ticket, WaitQueue};
