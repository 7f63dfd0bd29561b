//! UDP.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::readiness::Direction;
use super::resolve::{ToSocketAddrs, first_that_works, lookup_host, no_address};
use super::simulated::{self, Network};
use super::socket::{Socket, attempt, call, forward, forward_to_os, socket, timeouts};

/// A UDP socket, like [`std::net::UdpSocket`].
///
/// ```
/// use loomlet::net::UdpSocket;
///
/// let (sender, receiver) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// sender.send_to(b"ping", receiver.local_addr()?)?;
/// assert_eq!(receiver.recv_from(&mut [0; 16])?, (4, sender.local_addr()?));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// It reaches every call that looks up a name, sends, receives or peeks. A call that fails for it
/// has moved no datagram, and the socket stays usable.
#[doc(alias = "DatagramSocket")]
pub struct UdpSocket(Arc<Socket<std::net::UdpSocket, simulated::Datagram>>);

socket!(UdpSocket, std::net::UdpSocket);

impl UdpSocket {
    /// Binds to the first address that works.
    #[track_caller]
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        first_that_works(address, |address| match Network::current() {
            Some(network) => {
                simulated::Datagram::bind(network, address).map(Socket::simulated).map(Self)
            }
            None => Socket::new(mio::net::UdpSocket::bind(address)?).map(Self),
        })
    }

    /// Sets the one peer that [`send`](Self::send) sends to, and that datagrams are taken from.
    #[track_caller]
    pub fn connect(&self, address: impl ToSocketAddrs) -> io::Result<()> {
        first_that_works(address, |address| attempt!(self.0, |io| io.connect(address)))
    }

    /// Sends a datagram to the first of the addresses.
    #[track_caller]
    pub fn send_to(&self, bytes: &[u8], address: impl ToSocketAddrs) -> io::Result<usize> {
        let address = lookup_host(address)?.next().ok_or_else(no_address)?;
        call!(self.0, Direction::Write, |io| io.send_to(bytes, address))
    }

    /// Sends a datagram to the connected peer.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        call!(self.0, Direction::Write, |io| io.send(bytes))
    }

    /// Waits for a datagram, and gives its length and sender. What does not fit is discarded.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        call!(self.0, Direction::Read, |io| io.recv_from(buffer))
    }

    /// Waits for a datagram from the connected peer.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        call!(self.0, Direction::Read, |io| io.recv(buffer))
    }

    /// Like [`recv_from`](Self::recv_from), but leaves the datagram in the queue.
    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        call!(self.0, Direction::Read, |io| io.peek_from(buffer))
    }

    /// Like [`recv`](Self::recv), but leaves the datagram in the queue.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        call!(self.0, Direction::Read, |io| io.peek(buffer))
    }

    timeouts!();

    forward! { std::net::UdpSocket:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
    }

    forward_to_os! { std::net::UdpSocket:
        fn broadcast() -> bool;
        fn set_broadcast(broadcast: bool) -> ();
        fn ttl() -> u32;
        fn set_ttl(ttl: u32) -> ();
        fn multicast_loop_v4() -> bool;
        fn set_multicast_loop_v4(is_looped: bool) -> ();
        fn multicast_loop_v6() -> bool;
        fn set_multicast_loop_v6(is_looped: bool) -> ();
        fn multicast_ttl_v4() -> u32;
        fn set_multicast_ttl_v4(ttl: u32) -> ();
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
    }
}
