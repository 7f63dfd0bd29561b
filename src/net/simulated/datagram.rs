//! The handle of a simulated UDP socket. Dropping it closes the socket.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{self as os_net, SocketAddr};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use once_cell::sync::OnceCell;
use socket2::{SockRef, Type};

use super::addresses::{Protocol, reachable};
use super::network::{Network, State};
use super::socket::{Simulated, StandIn};
use super::udp;
use super::waits::Subscribe;
use crate::net::pollable::Pollable;
use crate::net::readiness::Direction;

/// A UDP socket. Its stand-in also carries what it exchanges with the real network.
pub(crate) struct Datagram {
    network: Arc<Network>,
    address: SocketAddr,
    stand_in: StandIn<os_net::UdpSocket>,
    /// Set once the stand-in is bound. It passes that socket's events on to all of this one's waiters.
    relay: OnceCell<Waker>,
}

struct Relay(Weak<Network>, SocketAddr);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let Some(network) = self.0.upgrade() else { return };
        network.update(|State { wire, udp, .. }| udp.wake_waiters(wire, self.1));
    }
}

impl Datagram {
    pub(crate) fn bind(network: Arc<Network>, address: SocketAddr) -> io::Result<Self> {
        let address = network.call(|State { wire, udp, .. }| udp.bind(wire, address))?;
        let stand_in = StandIn::new(address, Type::DGRAM);
        Ok(Self { network, address, stand_in, relay: OnceCell::new() })
    }

    fn with<R>(&self, f: impl FnOnce(&mut udp::Socket) -> R) -> io::Result<R> {
        self.network.call(|state| Ok(f(state.udp.socket(self.address))))
    }

    /// The stand-in, bound to a port of the OS's choice.
    fn real(&self) -> io::Result<&os_net::UdpSocket> {
        let socket = self.stand_in.get()?.get_ref();
        self.relay.get_or_try_init(|| {
            let ip = match self.address.ip() {
                ip if ip.is_loopback() => ip,
                ip if ip.is_ipv4() => os_net::Ipv4Addr::UNSPECIFIED.into(),
                _ => os_net::Ipv6Addr::UNSPECIFIED.into(),
            };
            SockRef::from(socket).bind(&SocketAddr::new(ip, 0).into())?;
            io::Result::Ok(Arc::new(Relay(Arc::downgrade(&self.network), self.address)).into())
        })?;
        Ok(socket)
    }

    pub(crate) fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        if !self.network.call(|state| Ok(state.wire.is_simulated(Protocol::Udp, peer)))? {
            self.real()?.connect(peer)?;
        }
        self.with(|socket| socket.peer = Some(reachable(peer)))
    }

    pub(crate) fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.send_or(bytes, self.peer_addr()?, |real| real.send(bytes))
    }

    pub(crate) fn send_to(&self, bytes: &[u8], to: SocketAddr) -> io::Result<usize> {
        self.send_or(bytes, to, |real| real.send_to(bytes, to))
    }

    fn send_or(
        &self,
        bytes: &[u8],
        to: SocketAddr,
        send_outside: impl FnOnce(&os_net::UdpSocket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let sent = self.network.call(|State { wire, udp, .. }| {
            wire.is_simulated(Protocol::Udp, to)
                .then(|| udp.send(wire, self.address, to, bytes))
                .transpose()
        })?;
        sent.map_or_else(|| send_outside(self.real()?), Ok)
    }

    pub(crate) fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let received = self.with(|socket| socket.receive(buffer))?;
        received.map_or_else(|| self.real_if_used()?.recv_from(buffer), Ok)
    }

    pub(crate) fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let seen = self.with(|socket| socket.peek(buffer))?;
        seen.map_or_else(|| self.real_if_used()?.peek_from(buffer), Ok)
    }

    fn real_if_used(&self) -> io::Result<&os_net::UdpSocket> {
        self.relay.get().ok_or(ErrorKind::WouldBlock)?;
        self.real()
    }

    pub(crate) fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.recv_from(buffer).map(|(count, _)| count)
    }

    pub(crate) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.peek_from(buffer).map(|(count, _)| count)
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.with(|socket| socket.peer)?.ok_or(ErrorKind::NotConnected.into())
    }
}

impl Subscribe for Datagram {
    fn subscribe(&self, direction: Direction, waker: &Waker) {
        let waker = &mut Some(waker.clone());
        _ = self.with(|socket| socket.waiters.add(direction, waker));
        if let Some(relay) = self.relay.get()
            && let Ok(real) = self.stand_in.get()
        {
            let blocked = |_: &_| io::Result::<()>::Err(ErrorKind::WouldBlock.into());
            _ = real.poll_io(&mut Context::from_waker(relay), direction, blocked);
        }
    }
}

impl Simulated<os_net::UdpSocket> for Datagram {
    fn stand_in(&self) -> io::Result<&os_net::UdpSocket> {
        self.stand_in.get().map(Pollable::get_ref)
    }
}

impl Drop for Datagram {
    fn drop(&mut self) {
        self.network.update(|State { wire, udp, .. }| udp.close(wire, self.address));
    }
}

impl fmt::Debug for Datagram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpSocket").field("addr", &self.address).field("simulated", &true).finish()
    }
}
