//! The engine: carriers, stacks, parking and cancellation. `docs/architecture.md` has the map.
//!
//! The groups below are listed from the bottom up, and no two modules import each other.

// Plain data.
mod address;
mod bindings;
mod clock;
mod config;
mod errands;
mod id;
mod locals;
mod parcel;
mod pin_event;
mod record;
mod recycler;
pub(crate) mod spans;
pub(crate) mod thread_end;

// Waking.
mod host;
mod inspect;
mod mailbox;
mod run_queue;
mod timers;
mod wake;

// Threads.
mod container;
mod context;
mod crew;
mod region;
mod task;
mod token;
mod wait;

// Carriers.
mod carrier;
pub(crate) mod driver;
mod enclave;
mod fiber;
mod fibers;
mod idle;
mod idlers;
mod placement;
mod pool;
mod quarantine;
mod scheduler;
mod simulation;
mod staff;
mod standby;
mod station;
mod thief;

// Watching.
mod relief;
mod report;
mod watchdog;

// Making threads.
mod group;
mod spawn;
mod spawner;

// Stacks within a thread.
mod continuation;
mod side_stacks;

#[cfg(all(test, loomlet_loom))]
mod models;

pub use bindings::Bindings;
pub(crate) use clock::{Moment, is_simulated};
pub use config::{InvalidSetting, TracePinned};
pub(crate) use config::{Settings, checked_stack_size};
pub(crate) use container::Container;
pub(crate) use context::Context;
pub(crate) use continuation::{Core, Hook, Refusal};
pub(crate) use enclave::Enclave;
pub(crate) use errands::{Errand, Errands};
pub(crate) use group::{Group, Member};
pub(crate) use locals::{Inherit, Lookup};
pub(crate) use parcel::{Counted, Parcel};
pub use pin_event::PinEvent;
pub(crate) use record::Site;
pub use record::WaitKind;
pub use region::Region;
pub use report::{CarrierMetrics, Metrics, ThreadDump, ThreadInfo, WaitInfo};
pub(crate) use report::{dump_all, dump_one};
pub(crate) use simulation::Standstill;
pub(crate) use spawn::{Plan, Unstarted};
pub(crate) use spawner::Spawner;
pub(crate) use task::{Handle, Start, TaskRef};
pub use token::CancelToken;
pub use wait::{Wait, checkpoint, checkpoint_shielded, park, park_shielded, wait_for, waker};
pub(crate) use wait::{check, deadline, yield_now};
pub(crate) use wake::wake;
