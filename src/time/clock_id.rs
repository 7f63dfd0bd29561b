//! Telling clocks apart, so that a value in a `static` never compares the times of two of them.

use std::sync::{Arc, Weak};

use crate::engine::is_simulated;
use crate::shim::SpinLock;

thread_local! {
    /// A simulation has one OS thread of its own, so this lives as long as the simulation.
    static SIMULATION: Arc<()> = Arc::new(());
}

/// The real clock, or the virtual clock of one simulation.
#[derive(Clone, Debug)]
pub(crate) struct ClockId(Option<Weak<()>>);

impl ClockId {
    /// The clock that [`now`](super::now) reads for the caller.
    #[inline]
    pub(crate) fn current() -> Self {
        Self(is_simulated().then(|| SIMULATION.try_with(Arc::downgrade).unwrap_or_default()))
    }

    fn has_ended(&self) -> bool {
        self.0.as_ref().is_some_and(|simulation| simulation.strong_count() == 0)
    }
}

impl PartialEq for ClockId {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Weak::as_ptr) == other.0.as_ref().map(Weak::as_ptr)
    }
}

/// A separate value for each simulation that asks for one.
pub(crate) struct PerSimulation<T>(SpinLock<Vec<(ClockId, Arc<T>)>>);

impl<T> PerSimulation<T> {
    pub(crate) const fn new() -> Self {
        Self(SpinLock::new(Vec::new()))
    }

    /// The value of the caller's simulation, or `None` outside one.
    #[inline]
    pub(crate) fn get_or_init(&self, init: impl FnOnce() -> T) -> Option<Arc<T>> {
        is_simulated().then(|| self.find_or_insert(init))
    }

    #[cold]
    fn find_or_insert(&self, init: impl FnOnce() -> T) -> Arc<T> {
        let clock = ClockId::current();
        if let Some((_, value)) = self.0.lock().iter().find(|(owner, _)| *owner == clock) {
            return value.clone();
        }
        // Only this OS thread inserts for this clock, so nobody can do so in between.
        let value = Arc::new(init());
        let mut values = self.0.lock();
        let ended = Vec::from_iter(values.extract_if(.., |(owner, _)| owner.has_ended()));
        values.push((clock, value.clone()));
        drop(values);
        drop(ended);
        value
    }
}
