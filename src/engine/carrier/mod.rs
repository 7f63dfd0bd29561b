//! The scheduler's data: what each carrier owns, and what carriers share.

pub(crate) mod async_runtime;
pub(crate) mod backlog;
pub(crate) mod fiber_cache;
pub(crate) mod idle_set;
pub(crate) mod local;
pub(crate) mod placement;
pub(crate) mod profile;
pub(crate) mod remote;
pub(crate) mod runtime_state;
pub(crate) mod steal;
pub(crate) mod time_share;
