//! Unix domain sockets.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self as os_net, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::os::AsDescriptor;
use super::readiness::Direction;
use super::simulated::Never;
use super::socket::{Socket, forward_to_os, socket, timeouts};
use super::stream::{Accept, listener, stream};
use super::waits::Call;
use crate::engine::Moment;
use crate::lowlevel::checkpoint;
use crate::sleep;

/// The shortest and longest pause between attempts at a call whose peer has no room.
const RETRY: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(50)];

/// A Unix domain server's socket, like [`std::os::unix::net::UnixListener`].
pub struct UnixListener(Arc<Socket<os_net::UnixListener, Never>>);

socket!(UnixListener, std::os::unix::net::UnixListener);
listener!(UnixListener, UnixStream);

impl Accept<UnixStream, SocketAddr> for Never {
    fn try_accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        match *self {}
    }
}

impl UnixListener {
    /// Listens at `path`, which must not exist yet.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Listens at `address`.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Self::from_std(os_net::UnixListener::bind_addr(address)?)
    }

    forward_to_os!(std::os::unix::net::UnixListener: fn local_addr() -> SocketAddr;);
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
pub struct UnixStream(Arc<Socket<os_net::UnixStream, Never>>);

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
        let connect = || mio::net::UnixStream::connect_addr(address);
        Socket::new(retry_while_full(None, connect)?).map(Self)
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

    forward_to_os! { std::os::unix::net::UnixStream:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn shutdown(how: Shutdown) -> ();
    }
}

/// A Unix domain datagram socket, like [`std::os::unix::net::UnixDatagram`].
///
/// ```
/// let (near, far) = loomlet::net::UnixDatagram::pair()?;
/// near.send(b"ping")?;
/// assert_eq!(far.recv(&mut [0; 16])?, 4);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// It reaches every call that sends or receives. A call that fails for it has moved no datagram,
/// and the socket stays usable.
pub struct UnixDatagram(Arc<Socket<os_net::UnixDatagram, Never>>);

socket!(UnixDatagram, std::os::unix::net::UnixDatagram);

impl UnixDatagram {
    /// Binds to `path`, which must not exist yet.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Binds to `address`.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Self::from_std(os_net::UnixDatagram::bind_addr(address)?)
    }

    /// A socket that has no address.
    pub fn unbound() -> io::Result<Self> {
        Socket::new(mio::net::UnixDatagram::unbound()?).map(Self)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (near, far) = mio::net::UnixDatagram::pair()?;
        Ok((Self(Socket::new(near)?), Self(Socket::new(far)?)))
    }

    /// Sets the one peer that [`send`](Self::send) sends to, and that datagrams are taken from.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Sends a datagram to the socket at `path`, and waits while that has no room.
    pub fn send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        self.send_to_addr(bytes, &SocketAddr::from_pathname(path)?)
    }

    /// Sends a datagram to the socket at `address`, and waits while that has no room.
    pub fn send_to_addr(&self, bytes: &[u8], address: &SocketAddr) -> io::Result<usize> {
        let send = || self.0.os()?.send_to_addr(bytes, address);
        let sent = retry_while_full(self.0.limit(Direction::Write), send);
        sent.map_err(|error| self.0.name_timeout(error))
    }

    /// Sends a datagram to the connected peer, and waits while that has no room.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.call(Direction::Write, |io| io.send(bytes))
    }

    /// Waits for a datagram, and gives its length and sender. What does not fit is discarded.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.call(Direction::Read, |io| io.recv_from(buffer))
    }

    /// Waits for a datagram from the connected peer.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.call(Direction::Read, |io| io.recv(buffer))
    }

    timeouts!();

    forward_to_os! { std::os::unix::net::UnixDatagram:
        fn connect_addr(address: &SocketAddr) -> ();
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn shutdown(how: Shutdown) -> ();
    }
}

impl<T: AsDescriptor> Socket<T, Never> {
    /// Makes a call that waits as long as the socket's mode allows.
    fn call<R>(
        &self,
        direction: Direction,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let result = self.pollable().run(Call::from(direction), || self.limit(direction), call);
        result.map_err(|error| self.name_timeout(error))
    }
}

/// Repeats `call` until it would not block, for `limit` at most. The OS has no event for room in a
/// listener's backlog, or in the queue of a socket that the sender is not connected to.
fn retry_while_full<R>(
    limit: Option<Duration>,
    mut call: impl FnMut() -> io::Result<R>,
) -> io::Result<R> {
    checkpoint()?;
    let (until, mut pause) = (limit.map_or(Moment::NEVER, Moment::after), RETRY[0]);
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !until.has_passed() => {
                sleep(until.remaining().map_or(pause, |left| left.min(pause)))?;
            }
            ended => return ended,
        }
        pause = RETRY[1].min(2 * pause);
    }
}
