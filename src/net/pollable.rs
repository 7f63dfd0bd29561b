//! A wrapper for any descriptor that can be polled.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::SockRef;

#[cfg(unix)]
use super::blocking_mode::{RestoreBlocking, make_nonblocking};
use super::os::AsDescriptor;
use super::poller::Poller;
use super::readiness::Direction;
use super::waits::{Call, Waits};

/// Makes calls on any descriptor that the OS can poll park instead of block: a pipe, a child's
/// output, a terminal, or a kind of socket that this module lacks. On Windows it takes only sockets.
///
/// It is [`Read`] and [`Write`] if what it wraps is, and [`wait_io`](Self::wait_io) serves for any
/// other call. Regular files cannot be polled: use [`fs`](crate::fs) for those.
///
/// What it wraps must keep the same descriptor open. After reconnecting, make a new `Pollable`.
///
/// ```
/// # #[cfg(unix)] {
/// use std::process::{Command, Stdio};
/// use loomlet::net::Pollable;
///
/// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
/// let output = Pollable::new(child.stdout.take().unwrap())?;
/// assert_eq!(std::io::read_to_string(output)?, "hello\n");
/// loomlet::blocking(|| child.wait())??;
/// # }
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// A read or write that fails for it has moved no bytes, and the descriptor stays usable.
#[doc(alias("AsyncFd", "SelectableChannel"))]
pub struct Pollable<T> {
    // The fields are dropped in this order, so the descriptor is closed last.
    waits: Waits,
    #[cfg(unix)]
    restore: Option<RestoreBlocking>,
    io: T,
}

impl<T: AsDescriptor> Pollable<T> {
    /// Wraps `io`, and makes it non-blocking. Duplicates of a descriptor share that mode, even in
    /// other processes, so it is restored when the last `Pollable` of them is dropped. Windows cannot
    /// tell a socket's mode, and there it stays non-blocking.
    pub fn new(io: T) -> io::Result<Self> {
        let mut pollable = Self::of_nonblocking(io)?;
        pollable.make_nonblocking()?;
        Ok(pollable)
    }

    #[cfg(unix)]
    fn make_nonblocking(&mut self) -> io::Result<()> {
        make_nonblocking(&self.io).map(|restore| self.restore = restore)
    }

    #[cfg(windows)]
    fn make_nonblocking(&mut self) -> io::Result<()> {
        SockRef::from(&self.io).set_nonblocking(true)
    }

    pub(super) fn of_nonblocking(io: T) -> io::Result<Self> {
        // Started now, so that no later wait fails for want of a descriptor.
        Poller::shared()?;
        Ok(Self {
            waits: Waits::default(),
            #[cfg(unix)]
            restore: None,
            io,
        })
    }

    /// What it wraps, whose own calls fail with `WouldBlock` where they would wait.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Gives back what it wraps, in blocking mode.
    pub fn into_inner(self) -> io::Result<T> {
        SockRef::from(&self.io).set_nonblocking(false)?;
        Ok(self.io)
    }

    /// Repeats `call` until it gives anything but `WouldBlock`, and parks in between until the
    /// descriptor is ready. Any number of threads may wait at once. `call` must not wait.
    ///
    /// # Cancellation
    ///
    /// Fails before the first attempt or between two, so a result is never lost.
    pub fn wait_io<R>(
        &self,
        direction: Direction,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.run(Call::from(direction), || None, call)
    }

    /// Tries `call`. If that gives `WouldBlock`, it is pending, and the context's waker is woken
    /// when the descriptor is ready, from an OS thread that is no carrier.
    ///
    /// This never parks, and ignores cancellation, so any executor can drive it. Each direction
    /// keeps only the latest waker; threads in [`wait_io`](Self::wait_io) are not affected.
    pub fn poll_io<R>(
        &self,
        context: &mut Context<'_>,
        direction: Direction,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.waits.poll(&self.io, direction, context.waker(), call)
    }

    /// Like `wait_io`, but gives `WouldBlock` once it has waited for `limit`.
    pub(super) fn run<R>(
        &self,
        kind: Call<impl Fn(&R) -> bool>,
        limit: impl Fn() -> Option<Duration>,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.waits.run(&mut &self.io, kind, limit, |io| call(io))
    }

    /// Has the waiting calls try again, where the OS gives no event for a shutdown.
    pub(super) fn note_shutdown(&self) -> io::Result<()> {
        self.waits.note_shutdown(&self.io)
    }

    fn run_mut<R>(
        &mut self,
        direction: Direction,
        call: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.waits.run(&mut self.io, Call::from(direction), || None, call)
    }
}

impl<T: AsDescriptor + Read> Read for Pollable<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.run_mut(Direction::Read, |io| io.read(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.run_mut(Direction::Read, |io| io.read_vectored(buffers))
    }
}

impl<T: AsDescriptor + Write> Write for Pollable<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.run_mut(Direction::Write, |io| io.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.run_mut(Direction::Write, |io| io.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.run_mut(Direction::Write, T::flush)
    }
}

impl<T: fmt::Debug> fmt::Debug for Pollable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pollable").field(&self.io).finish()
    }
}
