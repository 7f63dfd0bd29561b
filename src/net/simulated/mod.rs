//! The network inside a simulation: sockets that live in memory, and follow its clock and seed.
//!
//! [`tcp`] and [`udp`] are plain state machines, which [`network`] keeps under one lock and drives
//! from the virtual clock. [`stream`] and [`datagram`] have the handles that stand behind the public types. Their
//! methods have std's names, and fail with `WouldBlock` as those of a non-blocking socket do.

// Each module imports only from those listed before it.
mod addresses;

mod wire;

mod tcp;
mod udp;

mod network;
mod waits;

mod socket;

mod datagram;
#[cfg(unix)]
mod never;
mod stream;

pub(super) use datagram::Datagram;
pub(crate) use network::Network;
#[cfg(unix)]
pub(super) use never::Never;
pub(super) use socket::Simulated;
pub(super) use stream::{Listener, Stream};
pub(super) use waits::{poll, run};
