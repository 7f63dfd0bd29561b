//! What one poller has seen of one descriptor, and who waits for more.
//!
//! Events mark changes, not states. So a caller notes the count of events, tries its call, and
//! waits only if the count is still the same.
//!
//! An event wakes only the first waiting thread. If that finds nothing, there is nothing for the others
//! either. Otherwise it wakes the next when its call ends, whether by success, error or cancellation.
//! A thread on a stuck carrier would break that chain, so where carriers share a poller, each has a
//! queue of its own.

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
pub(super) struct Readiness(SpinLock<[OneWay; 2]>);

#[derive(Default)]
struct OneWay {
    events: u64,
    /// The count of events before a call that took all there was.
    drained_at: Option<u64>,
    /// Whether an end, an error or urgent data has been seen. These cut a read short and then
    /// bring no further event, so a short read no longer shows that nothing is left.
    has_exception: bool,
    threads: WaitQueue<Waker>,
    /// In the shared poller, the threads that must wait for their carrier to run them, by its id.
    by_carrier: Vec<(u32, WaitQueue<Waker>)>,
    task: Option<Waker>,
}

impl OneWay {
    fn queue(&mut self, carrier: Option<u32>) -> &mut WaitQueue<Waker> {
        let Some(carrier) = carrier else { return &mut self.threads };
        let index =
            self.by_carrier.iter().position(|(id, _)| *id == carrier).unwrap_or_else(|| {
                self.by_carrier.push((carrier, WaitQueue::new()));
                self.by_carrier.len() - 1
            });
        &mut self.by_carrier[index].1
    }
}

/// The queue that a thread waits in.
#[derive(Clone, Copy)]
pub(super) struct QueueId {
    pub(super) direction: Direction,
    pub(super) carrier: Option<u32>,
}

/// One direction of a descriptor, as a caller found it.
#[derive(Clone, Copy, Default)]
pub(super) struct Snapshot {
    events: u64,
    /// Whether a call is sure to find nothing, or else to be followed by an event.
    pub(super) is_drained: bool,
}

impl Readiness {
    fn with<R>(&self, direction: Direction, f: impl FnOnce(&mut OneWay) -> R) -> R {
        f(&mut self.0.lock()[direction as usize])
    }

    /// Counts an event, and adds those whom it wakes to `woken`.
    pub(super) fn record(&self, event: &Event, woken: &mut Vec<Waker>) {
        let has_exception = event.is_error() || event.is_read_closed() || event.is_priority();
        let concerns = [
            event.is_readable() || has_exception,
            event.is_writable() || event.is_write_closed() || event.is_error(),
        ];
        self.count_event(concerns, has_exception, woken);
    }

    /// Like `record`, for an event that `concerns` reading, writing or both.
    pub(super) fn count_event(
        &self,
        concerns: [bool; 2],
        has_exception: bool,
        woken: &mut Vec<Waker>,
    ) {
        for (way, _) in self.0.lock().iter_mut().zip(concerns).filter(|(_, concerns)| *concerns) {
            way.events += 1;
            way.has_exception |= has_exception;
            let queues =
                way.by_carrier.iter_mut().map(|(_, queue)| queue).chain([&mut way.threads]);
            woken.extend(queues.filter_map(WaitQueue::pop).map(|(_, thread)| thread));
            woken.extend(way.task.take());
        }
    }

    pub(super) fn snapshot(&self, direction: Direction) -> Snapshot {
        self.with(direction, |way| Snapshot {
            events: way.events,
            is_drained: way.drained_at == Some(way.events) && !way.has_exception,
        })
    }

    /// Notes that a call which began at `seen` took all there was.
    pub(super) fn mark_drained(&self, direction: Direction, seen: Snapshot) {
        self.with(direction, |way| way.drained_at = Some(seen.events));
    }

    /// Queues a thread, unless there has been an event since `seen`.
    pub(super) fn enqueue(
        &self,
        QueueId { direction, carrier }: QueueId,
        seen: Snapshot,
        thread: Waker,
    ) -> Option<Ticket> {
        self.with(direction, |way| {
            (way.events == seen.events).then(|| way.queue(carrier).push(thread))
        })
    }

    pub(super) fn dequeue(&self, QueueId { direction, carrier }: QueueId, ticket: Ticket) {
        self.with(direction, |way| way.queue(carrier).remove(ticket));
    }

    pub(super) fn wake_next(&self, QueueId { direction, carrier }: QueueId) {
        if let Some((_, thread)) = self.with(direction, |way| way.queue(carrier).pop()) {
            thread.wake();
        }
    }

    /// Makes `task` the one to wake, and returns false if there has been an event since `seen`.
    pub(super) fn subscribe(&self, direction: Direction, seen: Snapshot, task: &Waker) -> bool {
        // Cloned and dropped outside the lock, as it may run any code.
        let mut task = Some(RealWait::waker(task));
        self.with(direction, |way| {
            let is_unchanged = way.events == seen.events;
            if is_unchanged {
                std::mem::swap(&mut way.task, &mut task);
            }
            is_unchanged
        })
    }

    pub(super) fn has_task(&self) -> bool {
        self.0.lock().iter().any(|way| way.task.is_some())
    }
}
