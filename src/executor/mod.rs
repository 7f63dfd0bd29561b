//! Executors: a thread for each task, with one place to shut them down, wait for them or shed load.

mod builder;
mod cgroup;
mod in_flight;
mod load;
mod monitor;
mod overload;
mod per_task;
mod shared;

pub use builder::ExecutorBuilder;
pub use load::{Load, ProcessSampler};
pub use monitor::{OverloadEvent, OverloadStatus};
pub use overload::{OverloadBuilder, OverloadRejectingExecutor};
pub use per_task::VirtualThreadPerTaskExecutor;
