//! Unix domain sockets.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self as os_net, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::readiness::Direction;
use super::socket::{Socket, forward, socket};
use super::stream::{listener, stream};
use crate::lowlevel::checkpoint;
use crate::sleep;

/// The shortest and longest pause between attempts to connect to a listener whose backlog is full.
const RETRY: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(50)];

/// A Unix domain server's socket, like [`std::os::unix::net::UnixListener`].
pub struct UnixListener(Arc<Socket<os_net::UnixListener>>);

socket!(UnixListener, std::os::unix::net::UnixListener);
listener!(UnixListener, UnixStream);

impl UnixListener {
    /// Listens at `path`, which must not exist yet.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Listens at `address`.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Self::from_std(os_net::UnixListener::bind_addr(address)?)
    }

    forward!(std::os::unix::net::UnixListener: fn local_addr() -> SocketAddr;);
}

/// A Unix domain connection, like [`std::os::unix::net::UnixStream`].
///
/// ```
/// use std::io::{Write, read_to_string};
///
/// let (mut near, far) = loomlet::net::UnixStream::pair()?;
/// let reader = loomlet::spawn(move || read_to_string(far));
/// near.write_all(b"hello")?;
/// drop(near);
/// assert_eq!(reader.join()??, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// A read or write that fails for it has moved no bytes, and the connection stays usable.
pub struct UnixStream(Arc<Socket<os_net::UnixStream>>);

socket!(UnixStream, std::os::unix::net::UnixStream);
// A read also stops at a message that carries descriptors or credentials.
stream!(UnixStream, short_read_drains: false);

impl UnixStream {
    /// Connects to the listener at `path`, and waits while its backlog is full.
    ///
    /// # Cancellation
    ///
    /// Gives up the attempt.
    pub fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Connects to the listener at `address`, and waits while its backlog is full.
    ///
    /// # Cancellation
    ///
    /// Gives up the attempt.
    pub fn connect_addr(address: &SocketAddr) -> io::Result<Self> {
        checkpoint()?;
        let mut pause = RETRY[0];
        loop {
            match mio::net::UnixStream::connect_addr(address) {
                // The OS has no event for room in a backlog.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(pause)?,
                connected => return Socket::new(connected?).map(Self),
            }
            pause = RETRY[1].min(2 * pause);
        }
    }

    /// Two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (near, far) = mio::net::UnixStream::pair()?;
        Ok((Self(Socket::new(near)?), Self(Socket::new(far)?)))
    }

    /// Waits for bytes, and copies them without taking them.
    ///
    /// # Cancellation
    ///
    /// As for a read.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.call(Direction::Read, |io| super::os::peek(io, buffer))
    }

    forward! { std::os::unix::net::UnixStream:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn shutdown(how: Shutdown) -> ();
    }
}
