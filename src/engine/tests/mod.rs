//! Tests of the engine's rules that the public API cannot reach, or not without a race.

mod backlog;
mod callbacks;
pub(crate) mod fixture;
mod idling;
mod maintenance;
mod placement;
mod prefetching;
mod stealing;
mod turns;
