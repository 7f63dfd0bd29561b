//! Ways for threads to wait for each other, without holding a carrier.

mod condvar;
mod guarded;
mod latch;
mod mutex;
mod once;
mod pool;
mod rate_limiter;
mod raw_lock;
mod reentrant;
mod rwlock;
mod semaphore;
mod signal;
mod single_flight;

pub use condvar::Condvar;
pub use guarded::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
pub use latch::CountDownLatch;
pub use mutex::Mutex;
pub use once::OnceCell;
pub use pool::{Pool, Pooled};
pub use rate_limiter::RateLimiter;
pub use reentrant::{ReentrantMutex, ReentrantMutexGuard};
pub use rwlock::RwLock;
pub use semaphore::{OwnedPermit, Permit, Semaphore};
pub use single_flight::SingleFlight;
