//! Ways for threads to wait for each other, without holding a carrier.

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
