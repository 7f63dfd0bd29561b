//! What one poller has seen of one descriptor, and who waits for more.
//!
//! Events mark changes, not states. So a caller notes the count of events, tries its call, and
//! waits only if the count is still the same.
//!
//! An event wakes one thread, not a herd. That thread either finds nothing, and then there is
//! nothing for the others, or wakes the next as it leaves, however it leaves.

use std::task::Waker;

use mio::event::Event;

use crate::engine::RealWait;
use crate::lowlevel::{Ticket, WaitQueue};
use crate::shim::SpinLock;

/// Which way a call moves data, and so what it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Reading, receiving or accepting.
    Read,
    /// Writing, sending or connecting.
    Write,
}

#[derive(Default)]
pub(super) struct Readiness(SpinLock<[Side; 2]>);

#[derive(Default)]
struct Side {
    events: u64,
    /// The count of events before a call that took all there was.
    drained_at: Option<u64>,
    /// Whether an end, an error or urgent data has been seen. These cut a read short and then
    /// bring no further event, so a short read no longer shows that nothing is left.
    is_irregular: bool,
    threads: WaitQueue<Waker>,
    task: Option<Waker>,
}

/// One side of a watch, as a caller found it.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    events: u64,
    /// Whether a call is sure to find nothing, or else to be followed by an event.
    pub(super) is_drained: bool,
}

impl Readiness {
    fn with<R>(&self, direction: Direction, f: impl FnOnce(&mut Side) -> R) -> R {
        f(&mut self.0.lock()[direction as usize])
    }

    /// Counts an event, and adds those whom it wakes to `woken`.
    pub(super) fn record(&self, event: &Event, woken: &mut Vec<Waker>) {
        let is_irregular = event.is_error() || event.is_read_closed() || event.is_priority();
        let concerns = [
            event.is_readable() || is_irregular,
            event.is_writable() || event.is_write_closed() || event.is_error(),
        ];
        for (side, _) in self.0.lock().iter_mut().zip(concerns).filter(|(_, concerns)| *concerns) {
            side.events += 1;
            side.is_irregular |= is_irregular;
            woken.extend(side.threads.pop().map(|(_, thread)| thread));
            woken.extend(side.task.take());
        }
    }

    pub(super) fn look(&self, direction: Direction) -> Seen {
        self.with(direction, |side| Seen {
            events: side.events,
            is_drained: side.drained_at == Some(side.events) && !side.is_irregular,
        })
    }

    /// Notes that a call which began at `seen` took all there was.
    pub(super) fn mark_drained(&self, direction: Direction, seen: Seen) {
        self.with(direction, |side| side.drained_at = Some(seen.events));
    }

    /// Puts a thread in line, unless there has been an event since `seen`.
    pub(super) fn enlist(&self, direction: Direction, seen: Seen, thread: Waker) -> Option<Ticket> {
        self.with(direction, |side| (side.events == seen.events).then(|| side.threads.push(thread)))
    }

    pub(super) fn withdraw(&self, direction: Direction, ticket: Ticket) {
        self.with(direction, |side| side.threads.remove(ticket));
    }

    pub(super) fn wake_next(&self, direction: Direction) {
        if let Some((_, thread)) = self.with(direction, |side| side.threads.pop()) {
            thread.wake();
        }
    }

    /// Makes `task` the one to wake, and returns false if there has been an event since `seen`.
    pub(super) fn subscribe(&self, direction: Direction, seen: Seen, task: &Waker) -> bool {
        // Cloned and dropped outside the lock, as it may run any code.
        let mut task = Some(RealWait::waker(task));
        self.with(direction, |side| {
            let is_quiet = side.events == seen.events;
            if is_quiet {
                std::mem::swap(&mut side.task, &mut task);
            }
            is_quiet
        })
    }

    pub(super) fn has_task(&self) -> bool {
        self.0.lock().iter().any(|side| side.task.is_some())
    }
}
