//! The engine: carriers, stacks, parking and cancellation. `docs/architecture.md` has the map.
//!
//! The modules are listed from the bottom up. Each imports only from those before it.

mod alloc;

mod id;

pub(crate) mod tuning;

pub(crate) mod tls_guard;

mod time;

mod observe;

mod config;

mod wake;

mod simulation;

mod task;

mod carrier;

mod fiber;

mod scheduler;

mod diagnostics;

mod monitor;

mod spawn;

mod continuation;

#[cfg(all(test, loomlet_loom))]
mod models;

#[cfg(all(test, not(loomlet_loom)))]
mod tests;

pub(crate) use alloc::boxed::CachedBox;
pub(crate) use alloc::{any_box::AnyBox, arc::CachedArc};
pub(crate) use carrier::local::{carrier_id, carrier_index};
pub use config::{InvalidSetting, TracePinned};
pub(crate) use config::{Settings, checked_stack_size};
pub(crate) use continuation::raw::{BadYield, RawContinuation, Refusal, SuspendPoint};
pub use diagnostics::{BlockingMetrics, CarrierMetrics, Metrics, ThreadDump, ThreadInfo, WaitInfo};
pub(crate) use diagnostics::{dump_all, dump_one};
pub use observe::pin_event::{HoldCause, PinEvent};
pub(crate) use observe::status::Site;
pub use observe::status::WaitKind;
#[cfg(feature = "web")]
pub(crate) use observe::tokio_worker::is_held_up as holds_up_tokio_worker;
pub(crate) use observe::violation;
pub use observe::wait_times::WaitTimes;
pub(crate) use scheduler::io_driver;
pub(crate) use simulation::{EventKey, RealWait, Simulation, Stuck};
pub(crate) use spawn::detached_region::DetachedRegion;
pub(crate) use spawn::handle::{MakeAsyncRuntime, RuntimeHandle};
pub(crate) use spawn::options::{SpawnOptions, Unstarted};
pub(crate) use spawn::scoped::{RawScope, ScopedJoinHandle};
pub(crate) use task::cancel_count::note_cancel;
pub(crate) use task::context::Context;
pub(crate) use task::deferred::{Deferred, DeferredJob};
pub(crate) use task::executor_tag::ExecutorTag;
pub(crate) use task::failure_order::FailureOrder;
pub use task::foreign_waker::{wake, wake_may_wait};
pub(crate) use task::hold::{
    blocking_waits, held, hold, is_async_task, must_not_wait, take_wake_up,
};
pub(crate) use task::locals::{Inherit, Lookup};
pub use task::park::{Wait, checkpoint, checkpoint_shielded, park, park_shielded, wait_for, waker};
pub(crate) use task::park::{check, deadline, yield_now};
pub(crate) use task::raw::{Cancellable, RawJoinHandle, Start, TaskRef};
pub(crate) use task::read_locks::ReadLocks;
pub use task::region::Region;
pub(crate) use task::region::{Canceller, Pinned};
pub use task::scoped_values::Bindings;
pub(crate) use task::spans;
pub(crate) use task::stall_hook::{StallHook, stall_level, with_stall_hook};
pub(crate) use task::thread_locals::changes as thread_local_changes;
pub(crate) use task::wait_listener::{WaitListener, listen_to_waits};
pub(crate) use time::clock::{Moment, instant_now, is_simulated};
pub(crate) use wake::key::WakeKey;
#[cfg(feature = "tokio")]
pub(crate) use {
    carrier::async_runtime::{AsyncRuntime, TaskDriver},
    carrier::runtime_state::RuntimeState,
    scheduler::async_tasks,
};
#[cfg(feature = "metrics")]
pub(crate) use {diagnostics::all_runtimes, id::next as next_id};
