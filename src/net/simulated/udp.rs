//! UDP in memory: datagrams that jitter can reorder, and that a partition or a full queue drops.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use super::addresses::{Protocol, reachable};
use super::wire::{InFlight, Waiters, Way, Wire};
use crate::net::readiness::Direction;

/// What fits in one IPv4 packet.
const MAX_DATAGRAM: usize = 65_507;
/// The most datagrams that wait at one socket.
const MAX_QUEUED: usize = 1024;

#[derive(Default)]
pub(super) struct Udp {
    sockets: BTreeMap<SocketAddr, Socket>,
    in_flight: InFlight<Packet>,
}

#[derive(Default)]
pub(super) struct Socket {
    pub(super) peer: Option<SocketAddr>,
    pub(super) waiters: Waiters,
    queue: VecDeque<Packet>,
}

struct Packet {
    from: SocketAddr,
    to: SocketAddr,
    /// It crosses the sender's link and then the receiver's.
    links: [SocketAddr; 2],
    bytes: Vec<u8>,
}

impl Udp {
    pub(super) fn bind(&mut self, wire: &mut Wire, address: SocketAddr) -> io::Result<SocketAddr> {
        let address = wire.addresses.bind(Protocol::Udp, address)?;
        self.sockets.insert(address, Socket::default());
        Ok(address)
    }

    pub(super) fn socket(&mut self, address: SocketAddr) -> &mut Socket {
        self.sockets.get_mut(&address).expect("only dropping its handle removes it")
    }

    pub(super) fn close(&mut self, wire: &mut Wire, address: SocketAddr) {
        self.wake_waiters(wire, address);
        self.sockets.remove(&address);
        wire.addresses.release(Protocol::Udp, address);
    }

    pub(super) fn send(
        &mut self,
        wire: &mut Wire,
        from: SocketAddr,
        to: SocketAddr,
        bytes: &[u8],
    ) -> io::Result<usize> {
        if bytes.len() > MAX_DATAGRAM {
            let message = format!("a datagram can hold {MAX_DATAGRAM} bytes at most");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let links = [from, to].map(|address| wire.addresses.link_of(address));
        if !links.iter().any(|&link| wire.is_partitioned(link)) {
            let left = wire.transit(links[0], Way::FromAddress, bytes.len(), wire.now);
            let arrival = wire.transit(links[1], Way::ToAddress, bytes.len(), left);
            let packet = Packet { from: reachable(from), to, links, bytes: bytes.to_vec() };
            self.in_flight.push(wire, arrival, packet);
        }
        Ok(bytes.len())
    }

    pub(super) fn deliver_arrived(&mut self, wire: &mut Wire) {
        while let Some(packet) = self.in_flight.pop_arrived(wire.now) {
            let receiver = wire.addresses.receiver(Protocol::Udp, packet.to);
            if let Some(socket) = receiver.and_then(|address| self.sockets.get_mut(&address))
                && socket.peer.is_none_or(|peer| peer == packet.from)
                && socket.queue.len() < MAX_QUEUED
                && !packet.links.iter().any(|&link| wire.is_partitioned(link))
            {
                socket.queue.push_back(packet);
                socket.waiters.wake(Direction::Read, wire);
            }
        }
    }

    pub(super) fn wake_waiters(&mut self, wire: &mut Wire, address: SocketAddr) {
        self.sockets.get_mut(&address).into_iter().for_each(|socket| socket.waiters.wake_all(wire));
    }

    pub(super) fn wake_everyone(&mut self, wire: &mut Wire) {
        self.sockets.values_mut().for_each(|socket| socket.waiters.wake_all(wire));
    }
}

impl Socket {
    /// Copies the first datagram, and gives the length that fitted and its sender.
    pub(super) fn peek(&self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let Packet { from, bytes, .. } = self.queue.front()?;
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        Some((count, *from))
    }

    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        self.peek(buffer).inspect(|_| _ = self.queue.pop_front())
    }
}
