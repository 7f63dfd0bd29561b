//! Delays, partitions and resets on the network inside a [simulation](super::simulate).
//!
//! A TCP or UDP socket that is bound in a simulation lives in memory, and so do connections to it.
//! Any address can be bound there. Until it is told otherwise, the network delivers at once.
//!
//! ```
//! use std::io::{self, ErrorKind, Read, Write};
//! use std::time::Duration;
//! use loomlet::net::{TcpListener, TcpStream};
//! use loomlet::testing::{network, simulate};
//! use loomlet::{spawn, time, timeout};
//!
//! simulate(1, || -> io::Result<()> {
//!     let listener = TcpListener::bind("10.0.0.1:7")?;
//!     let address = listener.local_addr()?;
//!     spawn(move || listener.accept().and_then(|(peer, _)| io::copy(&mut &peer, &mut &peer)));
//!     network::host("echo.test", [address.ip()]);
//!     network::delay(address, Duration::from_millis(40));
//!
//!     let start = time::now();
//!     let mut stream = TcpStream::connect("echo.test:7")?;
//!     assert_eq!(time::now() - start, Duration::from_millis(80));
//!
//!     network::partition(address);
//!     stream.write_all(b"ping")?;
//!     let silence = timeout(Duration::from_secs(30), || stream.read(&mut [0; 4]));
//!     assert_eq!(silence.unwrap_err().kind(), ErrorKind::TimedOut);
//!     network::heal(address);
//!     stream.read_exact(&mut [0; 4])
//! })?;
//! # Ok::<(), io::Error>(())
//! ```
//!
//! Each `address` is that of a listener or a UDP socket, which need not be bound yet. A setting
//! applies in both directions, to present connections and future ones. A datagram is subject to the
//! settings of its sender and of its receiver.
//!
//! A read often gives only part of what has arrived, which finds code that takes one `read` for one
//! message. A connection holds 4 MiB of unread bytes, and then its writer waits. A UDP socket holds
//! 1,024 unread datagrams, and drops any more.
//!
//! Traffic to an address that the simulation does not know uses the real network, unless you call
//! [`isolate`]. Unix sockets are always real, and so is a listener that you bind before the
//! simulation.
//!
//! # Panics
//!
//! Every function here panics outside a simulation.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::net::Network;

/// Makes everything that is sent to or from `address` take `one_way` to arrive. Connecting takes
/// twice that. What is on its way already keeps its time.
#[track_caller]
#[doc(alias = "latency")]
pub fn delay(address: SocketAddr, one_way: Duration) {
    current().change_link(address, |link| link.delay = one_way);
}

/// Adds up to `most` to the delay of each packet, as the seed picks. Datagrams may then overtake
/// each other, while the bytes of a connection stay in order.
#[track_caller]
pub fn jitter(address: SocketAddr, most: Duration) {
    current().change_link(address, |link| link.jitter = most);
}

/// Limits the rate of each direction, which all of the address's connections share. `u64::MAX`
/// lifts the limit.
///
/// # Panics
///
/// If `bytes_per_second` is zero.
#[track_caller]
pub fn bandwidth(address: SocketAddr, bytes_per_second: u64) {
    assert!(
        bytes_per_second > 0,
        "a bandwidth of 0 would deliver nothing; use `partition` for that"
    );
    let limit = (bytes_per_second != u64::MAX).then_some(bytes_per_second);
    current().change_link(address, |link| link.bytes_per_second = limit);
}

/// Cuts `address` off until it is [healed](heal).
///
/// No call fails because of it. Connecting and reading wait, as does writing once 4 MiB are
/// outstanding, and datagrams are lost. So only the timeouts of your own code end such a wait.
#[track_caller]
pub fn partition(address: SocketAddr) {
    current().change_link(address, |link| link.is_partitioned = true);
}

/// Ends a [partition]. What connections have sent in the meantime arrives now, in order, or as fast
/// as any [bandwidth] allows. The delay, jitter and bandwidth stay as they were.
#[track_caller]
pub fn heal(address: SocketAddr) {
    current().change_link(address, |link| link.is_partitioned = false);
}

/// Resets both ends of every connection to `address`, at once. What has arrived can still be read,
/// and then a call fails with `ConnectionReset`. The listener goes on accepting.
#[track_caller]
pub fn reset(address: SocketAddr) {
    current().reset(address);
}

/// Makes `name` stand for these addresses, in place of any that it had. With none, looking it up
/// fails. Apart from loopback, traffic to these addresses stays in the simulation.
#[track_caller]
#[doc(alias = "dns")]
pub fn host(name: &str, addresses: impl IntoIterator<Item = IpAddr>) {
    current().set_host(name, addresses.into_iter().collect());
}

/// Keeps the rest of this simulation off the real network. Connections to addresses that nothing is
/// bound to are refused, and looking up a name fails unless it is a [`host`] or `localhost`.
#[track_caller]
pub fn isolate() {
    current().isolate();
}

#[track_caller]
fn current() -> Arc<Network> {
    Network::current()
        .expect("there is no simulated network here; call this inside `testing::simulate`")
}
