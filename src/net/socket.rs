//! What all kinds of socket share: std's timeouts, modes, clones and conversions.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;

use super::os::AsDescriptor;
use super::pollable::Pollable;
use super::readiness::Direction;
use super::simulated::Simulated;
use crate::shim::SpinLock;

/// What std's sockets give when their timeout passes.
const TIMED_OUT: ErrorKind =
    if cfg!(windows) { ErrorKind::TimedOut } else { ErrorKind::WouldBlock };

const HAS_NO_OS_SOCKET: &str = "a simulated socket lives in memory, where the OS cannot reach it; \
    for a real one, bind it before `simulate`, or bind std's type and use `from_std`";

/// A socket that is non-blocking underneath, whatever it is to its user. Clones share it.
pub(super) struct Socket<T, S> {
    pub(super) backend: Backend<T, S>,
    pub(super) mode: SpinLock<Mode>,
}

pub(super) enum Backend<T, S> {
    Os(Pollable<T>),
    Simulated(Box<S>),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mode {
    pub(super) timeouts: [Option<Duration>; 2],
    pub(super) is_nonblocking: bool,
}

impl<T: AsDescriptor, S: Simulated<T>> Socket<T, S> {
    /// Wraps a new socket, which is already non-blocking.
    pub(super) fn new(io: impl Into<T>) -> io::Result<Arc<Self>> {
        Ok(Self::of(Backend::Os(Pollable::of_nonblocking(io.into())?)))
    }

    pub(super) fn simulated(socket: S) -> Arc<Self> {
        Self::of(Backend::Simulated(Box::new(socket)))
    }

    fn of(backend: Backend<T, S>) -> Arc<Self> {
        Arc::new(Self { backend, mode: SpinLock::default() })
    }

    pub(super) fn from_std(io: T) -> io::Result<Arc<Self>> {
        let options = SockRef::from(&io);
        let timeouts = [options.read_timeout()?, options.write_timeout()?];
        // Never restored: a process that takes over a listener relies on the mode that it found.
        options.set_nonblocking(true)?;
        Self::new(io).inspect(|socket| socket.mode.lock().timeouts = timeouts)
    }

    pub(super) fn into_std(self: Arc<Self>) -> io::Result<T> {
        let Self { backend, mode } = Arc::into_inner(self).ok_or_else(|| {
            let message = "the socket has clones, whose calls would block their carriers; drop \
                           them before converting it";
            io::Error::new(ErrorKind::ResourceBusy, message)
        })?;
        let Backend::Os(pollable) = backend else {
            return Err(io::Error::new(ErrorKind::Unsupported, HAS_NO_OS_SOCKET));
        };
        let io = pollable.into_inner()?;
        SockRef::from(&io).set_nonblocking(mode.into_inner().is_nonblocking)?;
        Ok(io)
    }

    #[track_caller]
    pub(super) fn pollable(&self) -> &Pollable<T> {
        let Backend::Os(pollable) = &self.backend else { panic!("{HAS_NO_OS_SOCKET}") };
        pollable
    }

    /// The OS's socket, or a simulated one's [stand-in](Simulated::stand_in).
    pub(super) fn os(&self) -> io::Result<&T> {
        match &self.backend {
            Backend::Os(pollable) => Ok(pollable.get_ref()),
            Backend::Simulated(socket) => socket.stand_in(),
        }
    }

    pub(super) fn descriptor(&self) -> &T {
        self.os().expect("no descriptor is left to stand in for a simulated socket")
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

pub(super) fn refuse_zero(timeout: Duration) -> io::Result<()> {
    if timeout.is_zero() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "a timeout must be above zero"));
    }
    Ok(())
}

// The OS's sockets and the simulated ones have methods of the same names. The next three macros
// compile the closure that they are given once for each.

/// Makes one attempt at a call.
macro_rules! attempt {
    ($socket:expr, |$io:pat_param| $call:expr) => {
        match &$socket.backend {
            super::socket::Backend::Os(pollable) => {
                let $io = pollable.get_ref();
                $call
            }
            super::socket::Backend::Simulated(socket) => {
                let $io = &**socket;
                $call
            }
        }
    };
}

/// Makes a call that waits as long as the socket's mode allows.
macro_rules! call {
    ($socket:expr, $kind:expr, |$io:pat_param| $call:expr) => {{
        let (socket, kind) = (&$socket, super::waits::Call::from($kind));
        let direction = kind.direction;
        let result = match &socket.backend {
            super::socket::Backend::Os(pollable) => {
                pollable.run(kind, || socket.limit(direction), |$io| $call)
            }
            super::socket::Backend::Simulated(simulated) => {
                let limit = socket.limit(direction);
                super::simulated::run(&**simulated, direction, limit, |$io| $call)
            }
        };
        result.map_err(|error| socket.name_timeout(error))
    }};
}

/// Makes a call for a future.
macro_rules! poll {
    ($socket:expr, $context:expr, $direction:expr, |$io:pat_param| $call:expr) => {
        match &$socket.backend {
            super::socket::Backend::Os(pollable) => {
                pollable.poll_io($context, $direction, |$io| $call)
            }
            super::socket::Backend::Simulated(simulated) => {
                super::simulated::poll(&**simulated, $direction, $context.waker(), |$io| $call)
            }
        }
    };
}

/// Methods that are std's own: `fn name(arguments) -> Output;` gives an `io::Result<Output>`.
macro_rules! forward {
    ($std:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($std), "::", stringify!($name), "`].")]
        pub fn $name(&self $(, $argument: $type)*) -> io::Result<$output> {
            super::socket::attempt!(self.0, |io| io.$name($($argument),*))
        }
    )*};
}

/// Like [`forward`], for methods that only the OS's socket has.
macro_rules! forward_to_os {
    ($std:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($std), "::", stringify!($name), "`].")]
        pub fn $name(&self $(, $argument: $type)*) -> io::Result<$output> {
            self.0.os()?.$name($($argument),*)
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
            /// While a [clone](Self::try_clone) of it exists, and if it is
            /// [simulated](crate::testing::network).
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
            ///
            /// # Panics
            ///
            /// If the socket is [simulated](crate::testing::network).
            #[track_caller]
            pub fn pollable(&self) -> &super::Pollable<$std> {
                self.0.pollable()
            }

            /// Takes the error that is pending on the socket, if any.
            pub fn take_error(&self) -> io::Result<Option<io::Error>> {
                match &self.0.backend {
                    super::socket::Backend::Os(pollable) => pollable.get_ref().take_error(),
                    super::socket::Backend::Simulated(socket) => {
                        Ok(super::simulated::Simulated::<$std>::take_error(&**socket))
                    }
                }
            }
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
                super::socket::attempt!(self.0, |io| std::fmt::Debug::fmt(io, f))
            }
        }

        // Like std's sockets, it has no state that a panic could leave broken.
        impl std::panic::UnwindSafe for $name {}
        impl std::panic::RefUnwindSafe for $name {}

        #[cfg(unix)]
        impl std::os::fd::AsFd for $name {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.0.descriptor().as_fd()
            }
        }

        #[cfg(unix)]
        impl std::os::fd::AsRawFd for $name {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.descriptor().as_raw_fd()
            }
        }

        #[cfg(windows)]
        impl std::os::windows::io::AsSocket for $name {
            fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
                self.0.descriptor().as_socket()
            }
        }

        #[cfg(windows)]
        impl std::os::windows::io::AsRawSocket for $name {
            fn as_raw_socket(&self) -> std::os::windows::io::RawSocket {
                self.0.descriptor().as_raw_socket()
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
            match &self.0.backend {
                super::socket::Backend::Os(pollable) => pollable.get_ref().$set(limit)?,
                _ => limit.map_or(Ok(()), super::socket::refuse_zero)?,
            }
            self.0.mode.lock().timeouts[Direction::$direction as usize] = limit;
            Ok(())
        }

        #[doc = concat!("How long each ", $verb, " may wait.")]
        pub fn $get(&self) -> io::Result<Option<std::time::Duration>> {
            Ok(self.0.mode.lock().timeouts[Direction::$direction as usize])
        }
    };
}

pub(super) use {attempt, call, forward, forward_to_os, poll, socket, timeouts};
