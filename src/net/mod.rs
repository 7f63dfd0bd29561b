//! Sockets with std's methods, whose calls park the thread and free its carrier.
//!
//! They are [`Read`](std::io::Read) and [`Write`](std::io::Write), so libraries that take any
//! stream, such as rustls, work on them unchanged. A socket may move between threads, virtual or
//! not, and any number may wait on one at once.
//!
//! ```
//! use std::io::{self, Write};
//! use std::net::Shutdown;
//! use loomlet::net::{TcpListener, TcpStream};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let reply = loomlet::scope(|s| {
//!     s.fork(|| {
//!         let (stream, _) = listener.accept()?;
//!         io::copy(&mut &stream, &mut &stream)
//!     });
//!     let mut stream = TcpStream::connect(listener.local_addr()?)?;
//!     stream.write_all(b"hello")?;
//!     stream.shutdown(Shutdown::Write)?;
//!     io::read_to_string(stream)
//! })?;
//! assert_eq!(reply, "hello");
//! # Ok::<(), io::Error>(())
//! ```
//!
//! Inside a [simulation](crate::testing::network), the same types use a network in memory.
//!
//! Async code can use these sockets through `poll_read`, `poll_write` and `poll_accept`, and through
//! `pollable().poll_io(..)` for any other call.
//!
//! # Differences from std
//!
//! - If a name has several addresses, `connect` starts on the next one after at most 250 ms, and
//!   takes the first that answers.
//! - `try_clone` shares the descriptor, so `into_std` fails while a clone exists.
//! - Listeners ask for the longest backlog that the OS allows.
//! - You cannot implement [`ToSocketAddrs`]. To look names up in your own way, use [`with_resolver`].
//!
//! # Cancellation
//!
//! It reaches every call that can wait, and leaves the socket usable. The error's kind is
//! `TimedOut` for a deadline and `Other` otherwise. It encloses the [`Cancelled`](crate::Cancelled),
//! which [`Error::from`](crate::Error) unwraps, so it can be told from a fault of the network.
//!
//! `set_read_timeout` and `set_write_timeout` work as in std, and their errors do not count as
//! cancels.

// Each module imports only from its own group and those listed before it.
mod os;
mod readiness;

#[cfg(unix)]
mod blocking_mode;
mod poller;
mod registrations;
mod waits;

mod pollable;

mod simulated;

mod resolve;
mod socket;
mod stream;

mod connect;
mod tcp;
mod udp;
#[cfg(unix)]
mod unix;

pub use os::AsDescriptor;
pub use pollable::Pollable;
pub use readiness::Direction;
pub use resolve::{ToSocketAddrs, lookup_host, with_resolver};
pub(crate) use simulated::Network;
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;
#[cfg(unix)]
pub use unix::{UnixDatagram, UnixListener, UnixStream};
