//! The loop behind every call on a descriptor: try it, and wait if it would block.

use std::io::{self, ErrorKind::WouldBlock};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::os::AsDescriptor;
use super::poller::{Local, Poller};
use super::readiness::{Direction, Readiness, Seen};
use super::registrations::Registrations;
use crate::engine::{Moment, RealWait};
use crate::lowlevel::{WaitKind, checkpoint, park, waker};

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
    /// Repeats `call` until it would not block, or gives `WouldBlock` after waiting for `patience`.
    #[inline]
    pub(super) fn run<S: AsDescriptor, R>(
        &self,
        io: &mut S,
        Call { direction, drained }: Call<impl Fn(&R) -> bool>,
        patience: impl Fn() -> Option<Duration>,
        mut call: impl FnMut(&mut S) -> io::Result<R>,
    ) -> io::Result<R> {
        checkpoint()?;
        let local = Local::current();
        let poller = match &local {
            Some(local) => &local.poller,
            None => Poller::shared()?,
        };
        let mut turn = Turn { watch: self.0.find(poller), direction, until: None };
        loop {
            let seen = look(turn.watch.as_deref(), direction);
            let skips = seen.is_drained && drained.is_some() && turn.until.is_none();
            if !skips && let Some(result) = unless_blocked(call(io)) {
                if let (Ok(value), Some(drained), Some(watch)) = (&result, &drained, &turn.watch)
                    && drained(value)
                {
                    watch.mark_drained(direction, seen);
                }
                return result;
            }
            let until =
                *turn.until.get_or_insert_with(|| patience().map_or(Moment::NEVER, Moment::after));
            if until.has_passed() {
                if skips {
                    continue;
                }
                return Err(WouldBlock.into());
            }
            let watch = turn.watch.insert(self.0.arm(io, poller)?);
            if let Some(ticket) = watch.enlist(direction, seen, waker()) {
                local.iter().for_each(|local| local.waiters.update(|count| count + 1));
                let _real = RealWait::begin();
                let parked = park(WaitKind::Io.wait().until(until));
                local.iter().for_each(|local| local.waiters.update(|count| count - 1));
                watch.withdraw(direction, ticket);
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
        let mut watch = self.0.find(poller);
        loop {
            let seen = look(watch.as_deref(), direction);
            if let Some(result) = unless_blocked(call(io)) {
                return Poll::Ready(result);
            }
            if watch.insert(self.0.arm(io, poller)?).subscribe(direction, seen, task) {
                return Poll::Pending;
            }
        }
    }
}

/// A thread's call in progress. If it has waited, it may have used up an event that was for others.
struct Turn {
    watch: Option<Arc<Readiness>>,
    direction: Direction,
    /// When to give up. It is set at the first wait.
    until: Option<Moment>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let (Some(watch), Some(_)) = (&self.watch, self.until) {
            watch.wake_next(self.direction);
        }
    }
}

fn look(watch: Option<&Readiness>, direction: Direction) -> Seen {
    watch.map_or_else(Seen::default, |watch| watch.look(direction))
}

pub(super) fn unless_blocked<R>(result: io::Result<R>) -> Option<io::Result<R>> {
    (!result.as_ref().is_err_and(|error| error.kind() == WouldBlock)).then_some(result)
}
