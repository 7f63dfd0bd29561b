//! What all kinds of socket share: std's timeouts, modes, clones and conversions.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;

use super::os::AsDescriptor;
use super::pollable::Pollable;
use super::readiness::Direction;
use super::waits::Call;
use crate::shim::SpinLock;

/// What std's sockets give when their timeout passes.
const TIMED_OUT: ErrorKind =
    if cfg!(windows) { ErrorKind::TimedOut } else { ErrorKind::WouldBlock };

/// A socket that is non-blocking to the OS, whatever it is to its user. Clones share it.
pub(super) struct Socket<T> {
    pub(super) pollable: Pollable<T>,
    pub(super) mode: SpinLock<Mode>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mode {
    pub(super) timeouts: [Option<Duration>; 2],
    pub(super) is_nonblocking: bool,
}

impl<T: AsDescriptor> Socket<T> {
    /// Wraps a new socket, which is already non-blocking.
    pub(super) fn new(io: impl Into<T>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            pollable: Pollable::of_nonblocking(io.into())?,
            mode: SpinLock::default(),
        }))
    }

    pub(super) fn from_std(io: T) -> io::Result<Arc<Self>> {
        let socket = SockRef::from(&io);
        let timeouts = [socket.read_timeout()?, socket.write_timeout()?];
        let mode = SpinLock::new(Mode { timeouts, is_nonblocking: false });
        // Never restored: a process that takes over a listener relies on the mode that it found.
        socket.set_nonblocking(true)?;
        Ok(Arc::new(Self { pollable: Pollable::of_nonblocking(io)?, mode }))
    }

    pub(super) fn into_std(self: Arc<Self>) -> io::Result<T> {
        let Self { pollable, mode } = Arc::into_inner(self).ok_or_else(|| {
            let message = "the socket has clones, whose calls would block their carriers; drop \
                           them before converting it";
            io::Error::new(ErrorKind::ResourceBusy, message)
        })?;
        let io = pollable.into_inner()?;
        SockRef::from(&io).set_nonblocking(mode.into_inner().is_nonblocking)?;
        Ok(io)
    }

    pub(super) fn io(&self) -> &T {
        self.pollable.get_ref()
    }

    /// Makes a call that waits as long as the socket's mode allows.
    #[inline]
    pub(super) fn call<R>(
        &self,
        direction: Direction,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.run(Call::plain(direction), call)
    }

    #[inline]
    pub(super) fn run<R>(
        &self,
        kind: Call<impl Fn(&R) -> bool>,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let direction = kind.direction;
        let result = self.pollable.run(kind, || self.limit(direction), call);
        result.map_err(|error| self.name_timeout(error))
    }

    /// How long a call may wait.
    pub(super) fn limit(&self, direction: Direction) -> Option<Duration> {
        let mode = self.mode.lock();
        if mode.is_nonblocking { Some(Duration::ZERO) } else { mode.timeouts[direction as usize] }
    }

    /// Turns the `WouldBlock` of a call that has reached its limit into the error that std gives.
    pub(super) fn name_timeout(&self, error: io::Error) -> io::Error {
        if error.kind() == ErrorKind::WouldBlock && !self.mode.lock().is_nonblocking {
            return io::Error::new(TIMED_OUT, "the socket's timeout passed");
        }
        error
    }
}

/// Methods that are std's own: `fn name(arguments) -> Output;` gives an `io::Result<Output>`.
macro_rules! forward {
    ($std:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($std), "::", stringify!($name), "`].")]
        pub fn $name(&self $(, $argument: $type)*) -> io::Result<$output> {
            self.0.io().$name($($argument),*)
        }
    )*};
}

/// The methods and traits of every socket.
macro_rules! socket {
    ($name:ident, $std:ty) => {
        impl $name {
            /// Takes over one of std's sockets, with its timeouts. The OS sees it as non-blocking
            /// from now on, and so do any duplicates of it.
            pub fn from_std(socket: $std) -> io::Result<Self> {
                Socket::from_std(socket).map(Self)
            }

            /// Turns it into std's type, whose calls block their OS thread.
            ///
            /// # Errors
            ///
            /// While a [clone](Self::try_clone) of it exists.
            pub fn into_std(self) -> io::Result<$std> {
                self.0.into_std()
            }

            /// Another handle to the same socket. It takes no descriptor, and so never fails.
            pub fn try_clone(&self) -> io::Result<Self> {
                Ok(Self(self.0.clone()))
            }

            /// Makes calls fail with `WouldBlock` where they would park.
            pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
                self.0.mode.lock().is_nonblocking = nonblocking;
                Ok(())
            }

            /// The socket as a [`Pollable`](super::Pollable), for waker-based readiness and for
            /// calls that have no method here. Those ignore the socket's timeouts.
            pub fn pollable(&self) -> &super::Pollable<$std> {
                &self.0.pollable
            }

            super::socket::forward!($std: fn take_error() -> Option<io::Error>;);
        }

        impl TryFrom<$std> for $name {
            type Error = io::Error;

            fn try_from(socket: $std) -> io::Result<Self> {
                Self::from_std(socket)
            }
        }

        impl TryFrom<$name> for $std {
            type Error = io::Error;

            fn try_from(socket: $name) -> io::Result<Self> {
                socket.into_std()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.io().fmt(f)
            }
        }

        // Like std's sockets, it has no state that a panic could leave broken.
        impl std::panic::UnwindSafe for $name {}
        impl std::panic::RefUnwindSafe for $name {}

        #[cfg(unix)]
        impl std::os::fd::AsFd for $name {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.0.io().as_fd()
            }
        }

        #[cfg(unix)]
        impl std::os::fd::AsRawFd for $name {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.io().as_raw_fd()
            }
        }

        #[cfg(windows)]
        impl std::os::windows::io::AsSocket for $name {
            fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
                self.0.io().as_socket()
            }
        }

        #[cfg(windows)]
        impl std::os::windows::io::AsRawSocket for $name {
            fn as_raw_socket(&self) -> std::os::windows::io::RawSocket {
                self.0.io().as_raw_socket()
            }
        }
    };
}

/// std's read and write timeouts. The OS is told too, so that they survive `into_std`.
macro_rules! timeouts {
    () => {
        super::socket::timeouts!(Read, "read", read_timeout, set_read_timeout);
        super::socket::timeouts!(Write, "write", write_timeout, set_write_timeout);
    };
    ($direction:ident, $verb:literal, $get:ident, $set:ident) => {
        #[doc = concat!("Limits how long each ", $verb, " waits. As in std, it then fails with")]
        /// `WouldBlock` on Unix and `TimedOut` on Windows, and zero is refused. To limit a whole
        /// exchange, use [`timeout`](crate::timeout).
        pub fn $set(&self, limit: Option<std::time::Duration>) -> io::Result<()> {
            self.0.io().$set(limit)?;
            self.0.mode.lock().timeouts[Direction::$direction as usize] = limit;
            Ok(())
        }

        #[doc = concat!("How long each ", $verb, " may wait.")]
        pub fn $get(&self) -> io::Result<Option<std::time::Duration>> {
            Ok(self.0.mode.lock().timeouts[Direction::$direction as usize])
        }
    };
}

pub(super) use {forward, socket, timeouts};
