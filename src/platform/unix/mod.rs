//! Linux and macOS.

#[cfg(all(target_os = "linux", feature = "backtrace"))]
#[path = "linux/blocked_stack.rs"]
mod blocked_stack;
pub(super) mod clock;
#[cfg_attr(target_os = "linux", path = "linux/core_dump.rs")]
#[cfg_attr(target_os = "macos", path = "macos/core_dump.rs")]
mod core_dump;
pub(super) mod fault;
#[cfg_attr(target_os = "linux", path = "linux/footprint.rs")]
#[cfg_attr(target_os = "macos", path = "macos/footprint.rs")]
pub(super) mod footprint;
#[cfg_attr(target_os = "linux", path = "linux/guards.rs")]
#[cfg_attr(target_os = "macos", path = "macos/guards.rs")]
mod guards;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "linux/introspect/mod.rs"]
pub(crate) mod introspect;
#[cfg(target_os = "linux")]
#[path = "linux/loaded.rs"]
mod loaded;
mod memory;
#[cfg_attr(target_os = "linux", path = "linux/pages.rs")]
#[cfg_attr(target_os = "macos", path = "macos/pages.rs")]
mod pages;
#[cfg_attr(target_os = "linux", path = "linux/probe.rs")]
#[cfg_attr(target_os = "macos", path = "macos/probe.rs")]
pub(super) mod probe;
pub(super) mod signal;
mod signal_stack;
pub(super) mod stack;
pub(super) mod thread_exit;

pub(super) use memory::check_room_for_thread;
pub(crate) use signal_stack::SignalStack;
#[cfg(feature = "signal")]
pub(super) mod termination;
#[cfg(all(target_os = "linux", feature = "tokio"))]
#[path = "linux/timer_fd.rs"]
pub(super) mod timer_fd;
