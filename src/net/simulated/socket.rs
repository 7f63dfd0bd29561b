//! What every simulated socket has.

use std::io;
use std::net::SocketAddr;

use once_cell::sync::OnceCell;
use socket2::{Domain, Type};

use super::waits::Subscribe;
use crate::net::os::AsDescriptor;
use crate::net::pollable::Pollable;

/// A simulated socket that takes the place of the OS's `T`.
pub(crate) trait Simulated<T>: Subscribe {
    /// An OS socket that is made on first use, to keep options and to serve as the descriptor.
    fn stand_in(&self) -> io::Result<&T>;

    fn take_error(&self) -> Option<io::Error> {
        None
    }
}

pub(super) struct StandIn<T> {
    domain: Domain,
    kind: Type,
    socket: OnceCell<Pollable<T>>,
}

impl<T: AsDescriptor + From<socket2::Socket>> StandIn<T> {
    pub(super) fn new(address: SocketAddr, kind: Type) -> Self {
        Self { domain: Domain::for_address(address), kind, socket: OnceCell::new() }
    }

    pub(super) fn get(&self) -> io::Result<&Pollable<T>> {
        self.socket.get_or_try_init(|| {
            let socket = socket2::Socket::new(self.domain, self.kind, None)?;
            socket.set_nonblocking(true)?;
            Pollable::of_nonblocking(socket.into())
        })
    }
}
