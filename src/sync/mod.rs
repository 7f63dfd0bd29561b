//! Ways for threads to wait for each other, without holding a carrier.
//!
//! # Calls that never wait
//!
//! No other virtual thread runs on your carrier during these calls, so you may hold a std lock across
//! them:
//!
//! - `try_send`, `try_recv`, `Select::try_now`, a send on an unbounded channel, and closing a
//!   channel.
//! - `try_lock`, `try_read`, `try_write` and `try_acquire`, and dropping a guard or a permit.
//! - `notify_one`, `notify_all`, `count_down`, `add_permits`, and cancelling a thread or a token.
//! - `spawn`, and `fork` in a scope that has no limit.
//!
//! Dropping a value is not on this list if its own destructor waits. That includes the items in a
//! channel whose last receiver you drop.
//!
//! # Waiters on a stuck carrier
//!
//! A carrier is *stuck* when one thread has blocked it or computed on it for 10 ms. Its other threads
//! cannot run, so their turn at a lock, a permit, a rate limiter or a `notify_one` passes to a waiter
//! on another carrier. They keep their position in the queue. One that has lost two turns is passed
//! over only in ever longer stalls, so it cannot starve.
//!
//! An item that a channel has already handed to a receiver is never taken back, so that item waits
//! for the receiver's carrier.

mod condvar;
mod guard;
mod latch;
mod mutex;
mod once;
mod pool;
mod rate_limiter;
mod raw_lock;
mod raw_rwlock;
mod reentrant;
mod rwlock;
mod semaphore;
mod single_flight;

pub use condvar::{Condvar, Relock};
pub use latch::CountDownLatch;
pub use mutex::{MappedMutexGuard, Mutex, MutexGuard};
pub use once::OnceCell;
pub use pool::{Pool, Pooled};
pub use rate_limiter::RateLimiter;
pub use reentrant::{ReentrantMutex, ReentrantMutexGuard};
pub use rwlock::{
    MappedRwLockReadGuard, MappedRwLockWriteGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
pub use semaphore::{OwnedPermit, Permit, Semaphore};
pub use single_flight::SingleFlight;
