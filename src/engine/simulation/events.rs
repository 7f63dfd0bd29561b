//! Callbacks that run when a simulation's clock reaches them.

use std::collections::BTreeMap;

use crate::engine::time::clock::Moment;
use crate::error::{CancelReason, Cancelled, catch, discard_panic};
use crate::platform::OsMutex;

/// It is given an error if the simulation ends before it is due.
type Callback = Box<dyn FnOnce(Result<(), Cancelled>) + Send>;

/// Events that are due together run in the order that they were added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventKey(Moment, u64);

#[derive(Default)]
pub(crate) struct Events(OsMutex<Queue>);

#[derive(Default)]
struct Queue {
    callbacks: BTreeMap<EventKey, Callback>,
    added: u64,
}

impl Events {
    pub(crate) fn add(
        &self,
        due: Moment,
        callback: impl FnOnce(Result<(), Cancelled>) + Send + 'static,
    ) -> EventKey {
        let mut queue = self.0.lock();
        queue.added += 1;
        let key = EventKey(due, queue.added);
        queue.callbacks.insert(key, Box::new(callback));
        key
    }

    pub(crate) fn remove(&self, key: EventKey) {
        let callback = self.0.lock().callbacks.remove(&key);
        catch(|| drop(callback)).unwrap_or_else(discard_panic);
    }

    pub(crate) fn next(&self) -> Moment {
        self.0.lock().callbacks.first_key_value().map_or(Moment::NEVER, |(key, _)| key.0)
    }

    /// Runs the events that are due, and says how many there were.
    pub(crate) fn fire(&self, now: Moment) -> usize {
        self.run_until(now, Ok(()))
    }

    /// Tells every event that it will never be due.
    pub(crate) fn cancel_all(&self) {
        self.run_until(Moment::NEVER, Err(CancelReason::Shutdown.into()));
    }

    fn run_until(&self, limit: Moment, outcome: Result<(), Cancelled>) -> usize {
        let take = || {
            let mut queue = self.0.lock();
            queue
                .callbacks
                .first_entry()
                .filter(|first| first.key().0 <= limit)
                .map(|it| it.remove())
        };
        let run = |callback: Callback| catch(|| callback(outcome)).unwrap_or_else(discard_panic);
        std::iter::from_fn(take).map(run).count()
    }
}
