//! What differs between operating systems, behind one set of names. Polling is in `net::os`.

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("loomlet supports Linux, macOS and Windows");

mod before_main;
mod bounds;
#[cfg_attr(target_os = "linux", path = "unix/linux/child_threads.rs")]
#[cfg_attr(not(target_os = "linux"), path = "no_child_threads.rs")]
mod child_threads;
mod fork;
mod heap;
mod os_mutex;
#[cfg_attr(target_os = "linux", path = "unix/linux/scheduling.rs")]
#[cfg_attr(not(target_os = "linux"), path = "plain_scheduling.rs")]
mod scheduling;
mod thread;
mod usage;
mod walk;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

pub(crate) use before_main::before_main;
pub(crate) use bounds::{AtomicBounds, Bounds};
pub(crate) use child_threads::ChildThreads;
pub(crate) use fork::{PerProcess, Process};
pub(crate) use heap::grow_heap_ahead;
#[cfg(feature = "web")]
pub(crate) use heap::keep_large_buffers;
pub(crate) use os::SignalStack;
pub(crate) use os::clock::{coarse_nanos, monotonic_nanos, process_cpu_nanos};
pub(crate) use os::fault::{on_fault, write_and_abort};
pub(crate) use os::footprint::{memory_share, page_faults};
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) use os::introspect;
pub(crate) use os::probe::Probe;
pub(crate) use os::signal::Signal;
pub(crate) use os::stack::{Stack, StackId, StackPool};
#[cfg(feature = "signal")]
pub(crate) use os::termination::on_termination;
pub(crate) use os::thread_exit::{is_in_exit_callback, is_process_exiting};
#[cfg(all(target_os = "linux", feature = "tokio"))]
pub(crate) use os::timer_fd::TimerFd;
pub(crate) use os_mutex::OsMutex;
pub(crate) use scheduling::{process_cpu_count, sleep_punctually, with_process_cpus};
pub(crate) use thread::{start_runtime_thread, start_thread};
pub(crate) use usage::{Trim, Usage};
pub(crate) use walk::{on_new_stack, walk_stack};

/// What the handlers of faults ask of the engine. Both must be safe in a signal handler.
#[derive(Clone, Copy)]
pub(crate) struct FaultHooks {
    /// Sees the address of each memory fault, on the faulting thread. If it returns, the fault goes
    /// to the handler that was there before.
    pub(crate) inspect: fn(usize),
    /// Names the stacks that a core file needs.
    #[cfg_attr(windows, expect(dead_code))]
    pub(crate) for_each_running_stack: fn(fn(Bounds)),
}
