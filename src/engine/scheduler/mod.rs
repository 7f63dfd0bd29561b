//! The loop that each carrier runs. Start reading at [`run`].

pub(crate) mod idle;
pub(crate) mod io_driver;
pub(crate) mod launch;
pub(crate) mod run;
pub(crate) mod simulation;
pub(crate) mod steal;
