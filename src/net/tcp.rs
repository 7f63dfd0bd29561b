//! TCP.

use std::io::{self, ErrorKind};
use std::net::{self as os_net, Shutdown, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{Domain, Type};

use super::readiness::Direction;
use super::resolve::{ToSocketAddrs, first_that_works, lookup_host};
use super::simulated::{self, Network};
use super::socket::{Backend, Socket, attempt, call, forward, forward_to_os, refuse_zero, socket};
use super::stream::{Accept, listener, stream};
use super::waits::Call;
use super::{connect, os};
use crate::lowlevel::checkpoint;

/// A TCP server's socket, like [`std::net::TcpListener`]. The [module](super) has an example.
#[doc(alias = "ServerSocket")]
pub struct TcpListener(Arc<Socket<os_net::TcpListener, simulated::Listener>>);

socket!(TcpListener, std::net::TcpListener);
listener!(TcpListener, TcpStream);

impl TcpListener {
    /// Listens on the first address that works, with the longest backlog that the OS allows.
    ///
    /// # Cancellation
    ///
    /// Fails in a cancelled region, and while it looks up a name.
    #[track_caller]
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        first_that_works(address, |address| {
            if let Some(network) = Network::current() {
                return simulated::Listener::bind(network, address)
                    .map(Socket::simulated)
                    .map(Self);
            }
            let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            // On Windows this would let another program take over the port.
            socket.set_reuse_address(cfg!(unix))?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(i32::MAX)?;
            Socket::new(socket).map(Self)
        })
    }

    forward!(std::net::TcpListener: fn local_addr() -> SocketAddr;);

    forward_to_os! { std::net::TcpListener:
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
    }
}

impl Accept<TcpStream, SocketAddr> for simulated::Listener {
    fn try_accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.accept().map(|(stream, peer)| (TcpStream(Socket::simulated(stream)), peer))
    }
}

/// A TCP connection, like [`std::net::TcpStream`]. The [module](super) has an example.
///
/// # Cancellation
///
/// A read or write that fails for it has moved no bytes, and the connection stays usable.
#[doc(alias("Socket", "SocketChannel"))]
pub struct TcpStream(Arc<Socket<os_net::TcpStream, simulated::Stream>>);

socket!(TcpStream, std::net::TcpStream);
stream!(TcpStream, short_read_drains: true);

impl TcpStream {
    /// Connects to the first address that answers.
    ///
    /// Addresses are tried in order. The next attempt starts as soon as one fails, or else after
    /// 250 ms, or sooner if it would otherwise miss its share of the caller's deadline. Earlier
    /// attempts go on meanwhile. If all fail, the error is that of the last to fail.
    ///
    /// # Cancellation
    ///
    /// Gives up the lookup or the attempts, and tries no further address.
    #[track_caller]
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        connect::to_any(&lookup_host(address)?.collect::<Vec<_>>())
    }

    /// Connects, or fails with `TimedOut` after `limit`. As in std, zero is refused.
    ///
    /// # Cancellation
    ///
    /// Gives up the attempt.
    pub fn connect_timeout(address: &SocketAddr, limit: Duration) -> io::Result<Self> {
        refuse_zero(limit)?;
        checkpoint()?;
        let stream = Self::start_connecting(address)?;
        let connected = match &stream.0.backend {
            Backend::Os(pollable) => {
                pollable.run(Call::from(Direction::Write), || Some(limit), is_connected)
            }
            Backend::Simulated(socket) => simulated::run(
                &**socket,
                Direction::Write,
                Some(limit),
                simulated::Stream::check_connected,
            ),
        };
        match connected {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            connected => connected.map(|()| stream),
        }
    }

    pub(super) fn start_connecting(&address: &SocketAddr) -> io::Result<Self> {
        if let Some(network) = Network::current()
            && let Some(stream) = simulated::Stream::connect(network, address)?
        {
            return Ok(Self(Socket::simulated(stream)));
        }
        Socket::new(mio::net::TcpStream::connect(address)?).map(Self)
    }

    pub(super) fn poll_connected(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &self.0.backend {
            Backend::Os(pollable) => pollable.poll_io(context, Direction::Write, is_connected),
            Backend::Simulated(socket) => simulated::poll(
                &**socket,
                Direction::Write,
                context.waker(),
                simulated::Stream::check_connected,
            ),
        }
    }

    /// Waits for bytes, and copies them without taking them.
    ///
    /// # Cancellation
    ///
    /// As for a read.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        call!(self.0, Direction::Read, |io| io.peek(buffer))
    }

    /// As [`std::net::TcpStream::shutdown`]. It ends the calls that are waiting in that direction,
    /// on Windows too.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        attempt!(self.0, |io| io.shutdown(how))?;
        match &self.0.backend {
            Backend::Os(pollable) if !os::REPORTS_OWN_SHUTDOWN => pollable.note_shutdown(),
            _ => Ok(()),
        }
    }

    forward! { std::net::TcpStream:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn nodelay() -> bool;
        fn set_nodelay(nodelay: bool) -> ();
    }

    forward_to_os! { std::net::TcpStream:
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
    }
}

/// Gives `WouldBlock` while the connection is being made. The checks are in the order that mio asks.
fn is_connected(stream: &os_net::TcpStream) -> io::Result<()> {
    let may_be_connected = os::may_be_connected(stream)?;
    if let Some(failure) = stream.take_error()? {
        return Err(failure);
    }
    match stream.peer_addr() {
        Ok(_) if may_be_connected => Ok(()),
        Err(error) if may_be_connected && error.kind() != ErrorKind::NotConnected => {
            // It failed just now, and macOS then calls the socket invalid.
            Err(stream.take_error()?.unwrap_or(error))
        }
        _ => Err(ErrorKind::WouldBlock.into()),
    }
}
