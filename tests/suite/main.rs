//! Tests of the public API, one module for each behaviour. They share a binary to build quickly.

mod common;
#[cfg(all(windows, feature = "signal"))]
mod console;

mod auto_traits;
mod backpressure;
mod batches;
mod blocking;
mod blocking_pool;
mod cancel_trees;
mod cancellation;
mod channels;
mod closing_failures;
mod continuations;
mod deadlines;
mod descriptors;
mod downstream;
mod dropping;
mod dumps;
mod errors;
mod executor;
#[cfg(target_os = "linux")]
mod forking;
mod future;
mod held_waits;
#[cfg(feature = "tokio")]
mod hosted_tokio;
mod hosts;
mod lock_guards;
mod locks;
mod metrics;
mod never_switches;
#[cfg(feature = "backtrace")]
mod observing;
mod on_cancel;
mod per_thread;
mod pipelines;
mod policies;
mod pool;
mod promises;
mod runtimes;
mod scoped_values;
mod scopes;
mod select_order;
mod semaphore;
#[cfg(feature = "signal")]
mod shutdown_signal;
mod simulated_network;
mod simulation;
mod single_flight;
mod sockets;
mod sockets_like_std;
mod soundness;
#[cfg(target_os = "linux")]
mod soundness_linux;
#[cfg(feature = "tracing")]
mod spans;
mod stacks;
mod stalls;
mod stuck_waiters;
#[cfg(target_os = "linux")]
mod thread_locals;
mod threads;
mod ticker;
#[cfg(feature = "tokio")]
mod tokio_workers;
mod virtual_clock;
mod wait_lists;
#[cfg(feature = "web")]
mod web_hang_ups;
