//! The loop that each carrier runs. Start reading at [`run`].

pub(crate) mod async_tasks;
mod idle;
pub(crate) mod io_driver;
pub(crate) mod launch;
mod maintenance;
pub(crate) mod run;
pub(crate) mod simulation;
mod sweep;
