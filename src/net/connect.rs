//! Connecting to whichever of several addresses answers, in the manner of RFC 8305.
//!
//! Attempts start one after another, and the earlier ones go on. So a silent address costs little
//! time, and one that is only slow still has the whole deadline.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use super::resolve::no_address;
use super::tcp::TcpStream;
use crate::engine::Moment;
use crate::lowlevel::{WaitKind, park, waker};
use crate::time;

/// The longest that an attempt runs before the next one starts beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Gives the first connection that is made, or the last error.
pub(super) fn to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    if let [only] = addresses {
        return TcpStream::connect_timeout(only, Duration::MAX);
    }
    let (mut untried, mut attempts, mut last_error) = (addresses.iter(), Vec::new(), None);
    while untried.len() + attempts.len() > 0 {
        let started = untried.next().map(TcpStream::start_connecting).transpose();
        let ended = match started {
            Ok(attempt) => {
                attempts.extend(attempt);
                first_to_end(&mut attempts, next_start(untried.len()))?
            }
            Err(error) => Some(Err(error)),
        };
        match ended {
            Some(Ok(stream)) => return Ok(stream),
            Some(Err(error)) => last_error = Some(error),
            None => {}
        }
    }
    Err(last_error.unwrap_or_else(no_address))
}

/// When to start the next attempt, so that every address has its share of the caller's deadline.
fn next_start(untried: usize) -> Moment {
    if untried == 0 {
        return Moment::NEVER;
    }
    let share = time::remaining().map(|left| left.div_f64(untried as f64 + 1.0));
    Moment::after(share.map_or(ATTEMPT_DELAY, |share| share.min(ATTEMPT_DELAY)))
}

/// Waits for one of the attempts to end, and takes it out. `None` means that `until` came first.
fn first_to_end(
    attempts: &mut Vec<TcpStream>,
    until: Moment,
) -> io::Result<Option<io::Result<TcpStream>>> {
    let waker = waker();
    loop {
        for (index, attempt) in attempts.iter().enumerate() {
            if let Poll::Ready(outcome) = attempt.poll_connected(&mut Context::from_waker(&waker)) {
                let stream = attempts.remove(index);
                return Ok(Some(outcome.map(|()| stream)));
            }
        }
        if until.has_passed() {
            crate::check_cancelled()?;
            return Ok(None);
        }
        park(WaitKind::Io.wait().until(until))?;
    }
}
