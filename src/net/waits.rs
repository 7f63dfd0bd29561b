//! The loop behind every call on a descriptor: try it, and wait if it would block.

use std::io::{self, ErrorKind::WouldBlock};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::os::AsDescriptor;
use super::poller::{Local, Poller};
use super::readiness::{Direction, QueueId, Readiness, Snapshot};
use super::registrations::Registrations;
use crate::engine::{Moment, RealWait, carrier_id, held};
use crate::is_virtual;
use crate::lowlevel::{Ticket, WaitKind, checkpoint, park, waker};

/// What the loop needs to know of a call.
pub(super) struct Call<F> {
    pub(super) direction: Direction,
    /// For calls whose result can show that they took all there was. The next such call then waits
    /// first, which saves the attempt that would fail.
    pub(super) drained: Option<F>,
}

impl<R> From<Direction> for Call<fn(&R) -> bool> {
    fn from(direction: Direction) -> Self {
        Self { direction, drained: None }
    }
}

/// The waits for one descriptor.
#[derive(Default)]
pub(super) struct Waits(Registrations);

impl Waits {
    /// Repeats `call` until it would not block, or gives `WouldBlock` after waiting for `limit`.
    #[inline]
    pub(super) fn run<S: AsDescriptor, R>(
        &self,
        io: &mut S,
        Call { direction, drained }: Call<impl Fn(&R) -> bool>,
        limit: impl Fn() -> Option<Duration>,
        mut call: impl FnMut(&mut S) -> io::Result<R>,
    ) -> io::Result<R> {
        checkpoint()?;
        let local = Local::current();
        let (poller, carrier) = match &local {
            Some(local) => (&local.poller, None),
            // A held wait blocks its OS thread, so it must not queue behind a neighbour.
            None => (Poller::shared()?, carrier_id().filter(|_| is_virtual() && held().is_none())),
        };
        let queue = QueueId { direction, carrier };
        let mut pending =
            PendingCall { readiness: self.0.find(poller), queue, until: None, ticket: None };
        loop {
            let seen = snapshot(pending.readiness.as_deref(), direction);
            let waits_first = seen.is_drained && drained.is_some() && pending.until.is_none();
            if !waits_first && let Some(result) = unless_blocked(call(io)) {
                if let (Ok(value), Some(drained), Some(readiness)) =
                    (&result, &drained, &pending.readiness)
                    && drained(value)
                {
                    readiness.mark_drained(direction, seen);
                }
                return result;
            }
            let until =
                *pending.until.get_or_insert_with(|| limit().map_or(Moment::NEVER, Moment::after));
            if until.has_passed() {
                if waits_first {
                    continue;
                }
                return Err(WouldBlock.into());
            }
            let readiness = pending.readiness.insert(self.0.arm(io, poller)?);
            if let Some(ticket) = readiness.enqueue(queue, seen, waker()) {
                local.iter().for_each(|local| local.waiters.update(|count| count + 1));
                let _real = RealWait::begin();
                pending.ticket = Some(ticket);
                let parked = park(WaitKind::Io.wait().until(until));
                pending.ticket = None;
                local.iter().for_each(|local| local.waiters.update(|count| count - 1));
                readiness.dequeue(queue, ticket);
                parked?;
            }
        }
    }

    /// Tries `call`, and if it would block has the shared poller wake `task`.
    pub(super) fn poll<S: AsDescriptor, R>(
        &self,
        io: &S,
        direction: Direction,
        task: &Waker,
        mut call: impl FnMut(&S) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let poller = Poller::shared()?;
        let mut readiness = self.0.find(poller);
        loop {
            let seen = snapshot(readiness.as_deref(), direction);
            if let Some(result) = unless_blocked(call(io)) {
                return Poll::Ready(result);
            }
            if readiness.insert(self.0.arm(io, poller)?).subscribe(direction, seen, task) {
                return Poll::Pending;
            }
        }
    }

    /// Makes up an event in the shared poller. It joins that first, so that a call which is just about
    /// to wait sees the event too.
    pub(super) fn note_shutdown(&self, io: &impl AsDescriptor) -> io::Result<()> {
        let mut woken = Vec::new();
        self.0.arm(io, Poller::shared()?)?.count_event([true; 2], true, &mut woken);
        woken.into_iter().for_each(Waker::wake);
        Ok(())
    }
}

/// A thread's call in progress. If it has waited, it may have used up an event that was for others.
struct PendingCall {
    readiness: Option<Arc<Readiness>>,
    queue: QueueId,
    /// When to give up. It is set at the first wait.
    until: Option<Moment>,
    /// Its entry in the queue while it is parked, which a wait that panics must not leave behind.
    ticket: Option<Ticket>,
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        if let (Some(readiness), Some(_)) = (&self.readiness, self.until) {
            self.ticket.into_iter().for_each(|ticket| readiness.dequeue(self.queue, ticket));
            readiness.wake_next(self.queue);
        }
    }
}

fn snapshot(readiness: Option<&Readiness>, direction: Direction) -> Snapshot {
    readiness.map_or_else(Snapshot::default, |readiness| readiness.snapshot(direction))
}

pub(super) fn unless_blocked<R>(result: io::Result<R>) -> Option<io::Result<R>> {
    (!result.as_ref().is_err_and(|error| error.kind() == WouldBlock)).then_some(result)
}
