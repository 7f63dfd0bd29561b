//! Waiting for a simulated socket.

use std::io::{self, ErrorKind};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::engine::Moment;
use crate::lowlevel::{WaitKind, checkpoint, park, waker};
use crate::net::readiness::Direction;
use crate::net::waits::unless_blocked;

pub(crate) trait Subscribe {
    /// Has `waker` woken at the next change in `direction`.
    fn subscribe(&self, direction: Direction, waker: &Waker);
}

/// Repeats `call` until it would not block, or gives `WouldBlock` after waiting for `limit`.
#[cold]
pub(crate) fn run<S: Subscribe, R>(
    socket: &S,
    direction: Direction,
    limit: Option<Duration>,
    mut call: impl FnMut(&S) -> io::Result<R>,
) -> io::Result<R> {
    checkpoint()?;
    let (until, waker) = (limit.map_or(Moment::NEVER, Moment::after), waker());
    loop {
        if let Poll::Ready(result) = poll(socket, direction, &waker, &mut call) {
            return result;
        }
        if until.has_passed() {
            return Err(ErrorKind::WouldBlock.into());
        }
        // A held wait with no limit of its own must fail the test, not run into a deadline.
        let wait = WaitKind::Io.wait();
        park(if until == Moment::NEVER { wait } else { wait.until(until) })?;
    }
}

/// Tries `call`, and if it would block has `waker` woken when that may have changed.
#[cold]
pub(crate) fn poll<S: Subscribe, R>(
    socket: &S,
    direction: Direction,
    waker: &Waker,
    mut call: impl FnMut(&S) -> io::Result<R>,
) -> Poll<io::Result<R>> {
    let result = unless_blocked(call(socket)).or_else(|| {
        socket.subscribe(direction, waker);
        unless_blocked(call(socket))
    });
    result.map_or(Poll::Pending, Poll::Ready)
}
