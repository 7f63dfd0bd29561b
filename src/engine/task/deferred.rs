//! Work that a thread has put off, so that its stack stays shallow.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

pub(crate) type DeferredJob = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Deferred {
    /// How many calls that may put work off are in progress.
    pub(crate) depth: Cell<usize>,
    /// What was put off at each depth, oldest first.
    pub(crate) queues: RefCell<Vec<VecDeque<DeferredJob>>>,
    /// Called once, before the thread next waits or yields: it may be waiting for that work.
    pub(crate) before_wait: Cell<Option<fn(&Self)>>,
}

impl Deferred {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn prepare_to_wait(&self) {
        if let Some(hook) = self.before_wait.get() {
            std::hint::cold_path();
            self.before_wait.set(None);
            hook(self);
        }
    }
}
