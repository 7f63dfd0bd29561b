//! The handles of simulated TCP sockets. Dropping one closes its socket.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{self as os_net, Shutdown, SocketAddr};
use std::sync::Arc;
use std::task::Waker;

use socket2::Type;

use super::addresses::Protocol;
use super::network::{Network, State};
use super::socket::{Simulated, StandIn};
use super::tcp::{End, EndId};
use super::waits::Subscribe;
use crate::net::pollable::Pollable;
use crate::net::readiness::Direction;

pub(crate) struct Listener {
    network: Arc<Network>,
    address: SocketAddr,
    stand_in: StandIn<os_net::TcpListener>,
}

impl Listener {
    pub(crate) fn bind(network: Arc<Network>, address: SocketAddr) -> io::Result<Self> {
        let address = network.call(|State { wire, tcp, .. }| tcp.listen(wire, address))?;
        Ok(Self { network, address, stand_in: StandIn::new(address, Type::STREAM) })
    }

    pub(crate) fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let (id, peer) = self.network.call(|state| state.tcp.accept(self.address))?;
        Ok((Stream::new(self.network.clone(), id, self.address), peer))
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Subscribe for Listener {
    fn subscribe(&self, direction: Direction, waker: &Waker) {
        let waker = &mut Some(waker.clone());
        self.network.update(|state| state.tcp.listener(self.address).waiters.add(direction, waker));
    }
}

impl Simulated<os_net::TcpListener> for Listener {
    fn stand_in(&self) -> io::Result<&os_net::TcpListener> {
        self.stand_in.get().map(Pollable::get_ref)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.network.update(|State { wire, tcp, .. }| tcp.stop_listening(wire, self.address));
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpListener")
            .field("addr", &self.address)
            .field("simulated", &true)
            .finish()
    }
}

pub(crate) struct Stream {
    network: Arc<Network>,
    id: EndId,
    stand_in: StandIn<os_net::TcpStream>,
}

impl Stream {
    fn new(network: Arc<Network>, id: EndId, address: SocketAddr) -> Self {
        Self { network, id, stand_in: StandIn::new(address, Type::STREAM) }
    }

    /// Starts connecting. `None` means that `address` is on the real network.
    pub(crate) fn connect(network: Arc<Network>, address: SocketAddr) -> io::Result<Option<Self>> {
        let id = network.call(|State { wire, tcp, .. }| {
            wire.is_simulated(Protocol::Tcp, address)
                .then(|| tcp.connect(wire, address))
                .transpose()
        })?;
        Ok(id.map(|id| Self::new(network, id, address)))
    }

    fn with<R>(&self, f: impl FnOnce(&mut End) -> R) -> R {
        self.network.update(|state| f(state.tcp.end(self.id)))
    }

    pub(crate) fn check_connected(&self) -> io::Result<()> {
        self.network.call(|state| state.tcp.end(self.id).check_connected())
    }

    pub(crate) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.network.call(|state| state.tcp.end(self.id).peek(buffer))
    }

    pub(crate) fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.network.update(|State { wire, tcp, .. }| tcp.shutdown(wire, self.id, how));
        Ok(())
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.with(|end| end.local))
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.with(|end| end.peer))
    }

    /// Most programs set this option, so it is kept here and takes no descriptor.
    pub(crate) fn nodelay(&self) -> io::Result<bool> {
        Ok(self.with(|end| end.nodelay))
    }

    pub(crate) fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.with(|end| end.nodelay = nodelay);
        Ok(())
    }
}

impl Subscribe for Stream {
    fn subscribe(&self, direction: Direction, waker: &Waker) {
        let waker = &mut Some(waker.clone());
        self.with(|end| end.waiters.add(direction, waker));
    }
}

impl Simulated<os_net::TcpStream> for Stream {
    fn stand_in(&self) -> io::Result<&os_net::TcpStream> {
        self.stand_in.get().map(Pollable::get_ref)
    }

    fn take_error(&self) -> Option<io::Error> {
        self.with(|end| end.error.take()).map(io::Error::from)
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.network.call(|State { wire, tcp, .. }| tcp.read(wire, self.id, buffers))
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.network.call(|State { wire, tcp, .. }| tcp.write(wire, self.id, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.update(|State { wire, tcp, .. }| tcp.close(wire, self.id));
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (local, peer) = self.with(|end| (end.local, end.peer));
        let mut fields = f.debug_struct("TcpStream");
        fields.field("addr", &local).field("peer", &peer).field("simulated", &true).finish()
    }
}
