//! Ways for threads to wait for each other, without holding a carrier.

mod semaphore;

pub use semaphore::{OwnedPermit, Permit, Semaphore};
