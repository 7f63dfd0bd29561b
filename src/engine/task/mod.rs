//! One virtual thread: its allocation, its state while it runs, and how it waits.

pub(crate) mod cancel_count;
pub(crate) mod context;
pub(crate) mod deferred;
pub(crate) mod executor_tag;
pub(crate) mod failure_order;
pub(crate) mod foreign_waker;
pub(crate) mod hold;
pub(crate) mod locals;
pub(crate) mod park;
pub(crate) mod raw;
pub(crate) mod read_locks;
pub(crate) mod region;
pub(crate) mod scope_data;
pub(crate) mod scoped_values;
pub(crate) mod spans;
pub(crate) mod stall_hook;
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "thread_locals/unsupported.rs"
)]
pub(crate) mod thread_locals;
pub(super) mod wait_listener;
