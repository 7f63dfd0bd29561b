//! What the engine needs from an async runtime that its threads use. `src/tokio` implements it.

use std::any::Any;
use std::task::{Poll, Waker};

use crate::engine::observe::status::Site;
use crate::engine::time::clock::Moment;

/// The async side of one loomlet runtime. Carriers are named by their index.
pub(crate) trait AsyncRuntime: Any + Send + Sync {
    /// Runs `f` with the async runtime of `carrier` as the current one.
    fn enter(&self, carrier: usize, f: &mut dyn FnMut());

    /// The driver of the tasks that `carrier` runs itself, if it runs any. Called on that carrier.
    fn driver(&self, _carrier: usize) -> Option<Box<dyn TaskDriver>> {
        None
    }

    /// Has another OS thread run the tasks of `carrier`, until that next runs them itself.
    fn stand_in_for(&self, _carrier: usize) {}

    /// Called once the last carrier has left.
    fn shut_down(&self) {}

    /// The line that set it up, for reports.
    fn site(&self) -> Site;
}

/// Runs one carrier's async tasks, and polls for their I/O and for the carrier's own.
pub(crate) trait TaskDriver {
    /// Runs tasks until `is_done` is ready. It is also woken when `until` comes.
    ///
    /// Around each sleep of the OS thread, the driver calls [`before_sleep`] and [`after_sleep`].
    ///
    /// [`before_sleep`]: crate::engine::scheduler::async_tasks::before_sleep
    /// [`after_sleep`]: crate::engine::scheduler::async_tasks::after_sleep
    fn run(&mut self, until: Moment, is_done: &mut dyn FnMut(&Waker) -> Poll<()>);
}
