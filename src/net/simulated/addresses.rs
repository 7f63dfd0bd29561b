//! Which addresses are bound in a simulation, and which names stand for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

/// Ports are picked from here if possible. Real systems pick theirs from above, so a simulated
/// socket does not hide a real one.
const EPHEMERAL_PORTS: Range<u32> = 28_000..32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

#[derive(Default)]
pub(super) struct Addresses {
    bound: BTreeMap<(Protocol, u16), Vec<IpAddr>>,
    /// These stay simulated once their sockets are closed. They are [`canonical`].
    claimed: BTreeSet<(Protocol, SocketAddr)>,
    pub(super) hosts: BTreeMap<String, Vec<IpAddr>>,
    ports_issued: u32,
    released_ports: VecDeque<u16>,
}

impl Addresses {
    /// Takes `address` until it is [released](Self::release), and picks a port if it has none.
    pub(super) fn reserve(
        &mut self,
        protocol: Protocol,
        mut address: SocketAddr,
    ) -> io::Result<SocketAddr> {
        if address.port() == 0 {
            let mut port = self.next_port()?;
            while self.bound.contains_key(&(protocol, port)) {
                port = self.next_port()?;
            }
            address.set_port(port);
        }
        let (ips, ip) = (self.bound.entry((protocol, address.port())).or_default(), address.ip());
        if ips.iter().any(|&other| other == ip || covers(other, ip) || covers(ip, other)) {
            return Err(ErrorKind::AddrInUse.into());
        }
        ips.push(ip);
        Ok(SocketAddr::new(ip, address.port()))
    }

    /// Like [`reserve`](Self::reserve), and keeps the address off the real network for good.
    pub(super) fn bind(
        &mut self,
        protocol: Protocol,
        address: SocketAddr,
    ) -> io::Result<SocketAddr> {
        let address = self.reserve(protocol, address)?;
        self.claimed.insert((protocol, canonical(address)));
        Ok(address)
    }

    pub(super) fn release(&mut self, protocol: Protocol, address: SocketAddr) {
        let key = (protocol, address.port());
        let ips = self.bound.entry(key).or_default();
        ips.retain(|&ip| ip != address.ip());
        if ips.is_empty() {
            self.bound.remove(&key);
        }
        let issued = EPHEMERAL_PORTS.start..EPHEMERAL_PORTS.start + self.ports_issued;
        self.released_ports.extend(issued.contains(&key.1.into()).then_some(key.1));
    }

    fn next_port(&mut self) -> io::Result<u16> {
        let fresh = EPHEMERAL_PORTS.start + self.ports_issued;
        if !EPHEMERAL_PORTS.contains(&fresh)
            && let Some(port) = self.released_ports.pop_front()
        {
            return Ok(port);
        }
        let message = "the simulated network has no free port left; close some sockets";
        let port =
            fresh.try_into().map_err(|_| io::Error::new(ErrorKind::AddrNotAvailable, message))?;
        self.ports_issued += 1;
        Ok(port)
    }

    /// The address of the socket that gets what is sent to `destination`.
    pub(super) fn receiver(
        &self,
        protocol: Protocol,
        destination: SocketAddr,
    ) -> Option<SocketAddr> {
        let wanted = reachable(destination).ip();
        let is_local = wanted.is_loopback() || self.is_of_a_host(wanted);
        let ips = self.bound.get(&(protocol, destination.port()))?;
        let ip = ips.iter().find(|&&ip| ip == wanted || (is_local && covers(ip, wanted)))?;
        Some(SocketAddr::new(*ip, destination.port()))
    }

    pub(super) fn is_simulated(&self, protocol: Protocol, address: SocketAddr) -> bool {
        self.claimed.contains(&(protocol, canonical(address)))
            || self.receiver(protocol, address).is_some()
            || (!address.ip().is_loopback() && self.is_of_a_host(address.ip()))
    }

    /// The key of the link that traffic to `address` goes over.
    pub(super) fn link_of(&self, address: SocketAddr) -> SocketAddr {
        let receiver = [Protocol::Tcp, Protocol::Udp].map(|it| self.receiver(it, address));
        canonical(receiver.into_iter().flatten().next().unwrap_or(address))
    }

    fn is_of_a_host(&self, ip: IpAddr) -> bool {
        self.hosts.values().any(|ips| ips.contains(&ip))
    }
}

/// Whether a socket that is bound to `wildcard` also serves `ip`.
fn covers(wildcard: IpAddr, ip: IpAddr) -> bool {
    wildcard.is_unspecified() && (wildcard.is_ipv6() || ip.is_ipv4())
}

pub(super) fn loopback_like(address: SocketAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// As a destination or a source, a wildcard means loopback.
pub(super) fn reachable(address: SocketAddr) -> SocketAddr {
    let ip = if address.ip().is_unspecified() { loopback_like(address) } else { address.ip() };
    SocketAddr::new(ip, address.port())
}

/// Gives one form to the addresses that all mean a port of this host.
fn canonical(address: SocketAddr) -> SocketAddr {
    let ip = reachable(address).ip();
    let ip = if ip == Ipv6Addr::LOCALHOST { Ipv4Addr::LOCALHOST.into() } else { ip };
    SocketAddr::new(ip, address.port())
}
