//! Making a parked thread runnable, from its own OS thread or another.

pub(crate) mod callbacks;
pub(crate) mod key;
pub(crate) mod os_threads;
pub(crate) mod ready_queue;
pub(crate) mod remote_queue;
pub(crate) mod spin;
pub(crate) mod stall_level;
pub(crate) mod waker;
