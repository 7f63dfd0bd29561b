//! TCP in memory: ordered streams with flow control, half-closing and resets.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::net::{Shutdown, SocketAddr};

use super::addresses::{Protocol, loopback_like, reachable};
use super::wire::{InFlight, Waiters, Way, Wire};
use crate::engine::Moment;
use crate::net::readiness::Direction;

/// The most bytes that one end may have written and the other not read.
const WINDOW: usize = 4 << 20;
/// A read is not cut short if no more than this many bytes have arrived.
const NEVER_SPLIT: usize = 8;
/// The least that one packet carries on a link of limited bandwidth.
const MIN_SEGMENT: usize = 1460;

/// One end of a connection. The client's number is even, and the server's is the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EndId(u64);

impl EndId {
    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }

    fn is_client(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

#[derive(Default)]
pub(super) struct Tcp {
    listeners: BTreeMap<SocketAddr, Listener>,
    /// The ends that are open.
    ends: BTreeMap<EndId, End>,
    connections: u64,
    in_flight: InFlight<Packet>,
    /// A connection puts one segment at a time on a link of limited bandwidth, so that connections
    /// take turns. These are the packets that wait behind it, by the end that they are for.
    unsent: BTreeMap<EndId, VecDeque<Packet>>,
    /// When each of those ends may be sent its next segment, and those that a partition has paused.
    next_turns: InFlight<EndId>,
    paused: Vec<EndId>,
    /// What a partition has stopped, in order. A real sender would repeat it until it got through.
    held: Vec<Packet>,
}

#[derive(Default)]
pub(super) struct Listener {
    backlog: VecDeque<EndId>,
    pub(super) waiters: Waiters,
}

pub(super) struct End {
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    link: SocketAddr,
    pub(super) waiters: Waiters,
    pub(super) error: Option<ErrorKind>,
    pub(super) nodelay: bool,
    state: State,
    can_receive: bool,
    can_send: bool,
    inbox: VecDeque<u8>,
    /// How much of the inbox a peek has shown, and so a read must not leave out.
    peeked: usize,
    /// What this end has written and its peer has not read.
    unread: usize,
    /// No packet for this end may overtake the last one.
    last_arrival: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connecting,
    Established,
    Reset,
}

struct Packet {
    to: EndId,
    link: SocketAddr,
    segment: Segment,
}

enum Segment {
    Syn,
    SynAck,
    Data(Vec<u8>),
    Fin,
    Rst,
}

impl Tcp {
    pub(super) fn listen(
        &mut self,
        wire: &mut Wire,
        address: SocketAddr,
    ) -> io::Result<SocketAddr> {
        let address = wire.addresses.bind(Protocol::Tcp, address)?;
        self.listeners.insert(address, Listener::default());
        Ok(address)
    }

    pub(super) fn listener(&mut self, address: SocketAddr) -> &mut Listener {
        self.listeners.get_mut(&address).expect("only dropping its handle removes it")
    }

    pub(super) fn accept(&mut self, address: SocketAddr) -> io::Result<(EndId, SocketAddr)> {
        let id = self.listener(address).backlog.pop_front().ok_or(ErrorKind::WouldBlock)?;
        Ok((id, self.end(id).peer))
    }

    pub(super) fn stop_listening(&mut self, wire: &mut Wire, address: SocketAddr) {
        let Some(mut listener) = self.listeners.remove(&address) else { return };
        wire.addresses.release(Protocol::Tcp, address);
        listener.waiters.wake_all(wire);
        listener.backlog.into_iter().for_each(|id| self.remove(wire, id, Segment::Rst));
    }

    pub(super) fn connect(&mut self, wire: &mut Wire, peer: SocketAddr) -> io::Result<EndId> {
        let local = wire.addresses.reserve(Protocol::Tcp, (loopback_like(peer), 0).into())?;
        let (id, link) = (EndId(2 * self.connections), wire.addresses.link_of(peer));
        self.connections += 1;
        self.ends.insert(id, End::new(local, reachable(peer), link, State::Connecting));
        self.send(wire, id.peer(), link, Segment::Syn);
        Ok(id)
    }

    pub(super) fn end(&mut self, id: EndId) -> &mut End {
        self.ends.get_mut(&id).expect("only dropping its handle removes it")
    }

    /// Takes a seeded part of what has arrived.
    pub(super) fn read(
        &mut self,
        wire: &mut Wire,
        id: EndId,
        buffers: &mut [IoSliceMut<'_>],
    ) -> io::Result<usize> {
        let end = self.end(id);
        let most = end.readable(buffers.iter().map(|buffer| buffer.len()).sum())?;
        let piece =
            if end.inbox.len() > NEVER_SPLIT { uneven(&mut wire.random, most) } else { most };
        let count = piece.max(end.peeked.min(most));
        let mut left = count;
        for buffer in buffers {
            let part = left.min(buffer.len());
            end.inbox.read_exact(&mut buffer[..part])?;
            left -= part;
        }
        end.peeked = end.peeked.saturating_sub(count);
        if let Some(writer) = self.ends.get_mut(&id.peer()) {
            writer.unread -= count;
            writer.waiters.wake(Direction::Write, wire);
        }
        Ok(count)
    }

    pub(super) fn write(
        &mut self,
        wire: &mut Wire,
        id: EndId,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        let end = self.end(id);
        if !end.can_send {
            return Err(end.error.take().unwrap_or(ErrorKind::BrokenPipe).into());
        }
        let (room, link, mut bytes) = (WINDOW - end.unread, end.link, Vec::new());
        for slice in slices {
            bytes.extend_from_slice(&slice[..slice.len().min(room - bytes.len())]);
        }
        if room == 0 && slices.iter().any(|slice| !slice.is_empty()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        end.unread += bytes.len();
        let count = bytes.len();
        if count > 0 {
            self.send(wire, id.peer(), link, Segment::Data(bytes));
        }
        Ok(count)
    }

    pub(super) fn shutdown(&mut self, wire: &mut Wire, id: EndId, how: Shutdown) {
        let end = self.end(id);
        end.waiters.wake_all(wire);
        end.can_receive &= how == Shutdown::Write;
        if how != Shutdown::Read && std::mem::take(&mut end.can_send) {
            let link = end.link;
            self.send(wire, id.peer(), link, Segment::Fin);
        }
    }

    /// As on a real system, closing with bytes unread resets the connection.
    pub(super) fn close(&mut self, wire: &mut Wire, id: EndId) {
        let last = if self.end(id).inbox.is_empty() { Segment::Fin } else { Segment::Rst };
        self.remove(wire, id, last);
    }

    fn remove(&mut self, wire: &mut Wire, id: EndId, last: Segment) {
        let Some(mut end) = self.ends.remove(&id) else { return };
        end.waiters.wake_all(wire);
        if id.is_client() {
            wire.addresses.release(Protocol::Tcp, end.local);
        }
        self.send(wire, id.peer(), end.link, last);
    }

    /// Resets both ends of every connection over `link`, at once.
    pub(super) fn reset(&mut self, wire: &mut Wire, link: SocketAddr) {
        self.ends.values_mut().filter(|end| end.link == link).for_each(|end| end.reset(wire));
    }

    pub(super) fn wake_everyone(&mut self, wire: &mut Wire) {
        self.listeners.values_mut().for_each(|listener| listener.waiters.wake_all(wire));
        self.ends.values_mut().for_each(|end| end.waiters.wake_all(wire));
    }

    fn send(&mut self, wire: &mut Wire, to: EndId, link: SocketAddr, segment: Segment) {
        let is_waiting = self.unsent.contains_key(&to);
        self.unsent.entry(to).or_default().push_back(Packet { to, link, segment });
        if !is_waiting {
            self.take_turn(wire, to);
        }
    }

    /// Puts a packet on its link, and says whether the next must wait for its turn.
    fn transmit(&mut self, wire: &mut Wire, packet: Packet) -> bool {
        let Packet { to, link, .. } = packet;
        let way = if to.is_client() { Way::FromAddress } else { Way::ToAddress };
        let bytes = if let Segment::Data(data) = &packet.segment { data.len() } else { 0 };
        let mut arrival = wire.transit(link, way, bytes, wire.now);
        if let Some(end) = self.ends.get_mut(&to) {
            arrival = arrival.max(end.last_arrival);
            end.last_arrival = arrival;
        }
        self.in_flight.push(wire, arrival, packet);
        let next_turn = wire.busy_until(link, way);
        let must_wait = bytes > 0 && next_turn > wire.now;
        if must_wait {
            self.next_turns.push(wire, next_turn, to);
        }
        must_wait
    }

    /// Sends the next segment that waits for `to`. Data is dropped once its connection is no more.
    fn take_turn(&mut self, wire: &mut Wire, to: EndId) {
        let Some(mut unsent) = self.unsent.remove(&to) else { return };
        let is_open = |id| self.ends.get(&id).is_some_and(|end: &End| end.state != State::Reset);
        if !is_open(to) && !is_open(to.peer()) {
            unsent.retain(|packet| !matches!(packet.segment, Segment::Data(_)));
        }
        let Some(link) = unsent.front().map(|next| next.link) else { return };
        let rate = wire.links.get(&link).and_then(|link| link.bytes_per_second);
        let is_paused = rate.is_some() && wire.is_partitioned(link);
        self.paused.extend(is_paused.then_some(to));
        // On a slow link bytes trickle in, about a hundred times a second.
        let most = rate.map_or(WINDOW, |rate| MIN_SEGMENT.max(rate as usize / 100));
        let mut packets = std::iter::from_fn(|| pop_at_most(&mut unsent, most));
        if is_paused || packets.any(|packet| self.transmit(wire, packet)) {
            self.unsent.insert(to, unsent);
        }
    }

    pub(super) fn deliver_arrived(&mut self, wire: &mut Wire) {
        while let Some(to) = self.next_turns.pop_arrived(wire.now) {
            self.take_turn(wire, to);
        }
        while let Some(packet) = self.in_flight.pop_arrived(wire.now) {
            self.deliver(wire, packet);
        }
    }

    /// Delivers what is held for the links that are no longer partitioned, and lets them send again.
    pub(super) fn deliver_held(&mut self, wire: &mut Wire) {
        std::mem::take(&mut self.held).into_iter().for_each(|packet| self.deliver(wire, packet));
        std::mem::take(&mut self.paused).into_iter().for_each(|to| self.take_turn(wire, to));
    }

    fn deliver(&mut self, wire: &mut Wire, packet: Packet) {
        if wire.is_partitioned(packet.link) {
            return self.held.push(packet);
        }
        let Packet { to, link, segment } = packet;
        match (self.ends.get_mut(&to), segment) {
            (None, Segment::Syn) => self.answer(wire, to),
            (None, Segment::Data(_) | Segment::SynAck) => {
                self.send(wire, to.peer(), link, Segment::Rst)
            }
            (Some(end), segment) if end.state != State::Reset => end.receive(wire, segment),
            _ => {}
        }
    }

    /// Accepts or refuses a connection, unless its client has given up.
    fn answer(&mut self, wire: &mut Wire, server: EndId) {
        let client =
            self.ends.get(&server.peer()).filter(|client| client.state == State::Connecting);
        let Some(&End { local, peer, link, .. }) = client else { return };
        let address = wire.addresses.receiver(Protocol::Tcp, peer);
        let Some(listener) = address.and_then(|address| self.listeners.get_mut(&address)) else {
            return self.send(wire, server.peer(), link, Segment::Rst);
        };
        listener.backlog.push_back(server);
        listener.waiters.wake(Direction::Read, wire);
        self.ends.insert(server, End::new(peer, local, link, State::Established));
        self.send(wire, server.peer(), link, Segment::SynAck);
    }
}

impl End {
    fn new(local: SocketAddr, peer: SocketAddr, link: SocketAddr, state: State) -> Self {
        Self {
            local,
            peer,
            link,
            waiters: Waiters::default(),
            error: None,
            nodelay: false,
            state,
            can_receive: true,
            can_send: true,
            inbox: VecDeque::new(),
            peeked: 0,
            unread: 0,
            last_arrival: Moment::default(),
        }
    }

    /// A reset that came after the handshake is left for the first read or write to find.
    pub(super) fn check_connected(&self) -> io::Result<()> {
        match (self.state, self.error) {
            (State::Connecting, _) => Err(ErrorKind::WouldBlock.into()),
            (_, Some(refusal @ ErrorKind::ConnectionRefused)) => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.readable(buffer.len())?;
        buffer.iter_mut().zip(&self.inbox).for_each(|(copy, byte)| *copy = *byte);
        self.peeked = self.peeked.max(count);
        Ok(count)
    }

    /// How many bytes a read of `room` could give now.
    fn readable(&mut self, room: usize) -> io::Result<usize> {
        if !self.inbox.is_empty() || room == 0 {
            return Ok(self.inbox.len().min(room));
        }
        match self.error.take_if(|error| *error == ErrorKind::ConnectionReset) {
            Some(error) => Err(error.into()),
            None if self.can_receive => Err(ErrorKind::WouldBlock.into()),
            None => Ok(0),
        }
    }

    fn receive(&mut self, wire: &mut Wire, segment: Segment) {
        let direction =
            if matches!(segment, Segment::SynAck) { Direction::Write } else { Direction::Read };
        match segment {
            Segment::Syn | Segment::SynAck => self.state = State::Established,
            Segment::Data(data) => self.inbox.extend(data),
            Segment::Fin => self.can_receive = false,
            Segment::Rst => self.reset(wire),
        }
        self.waiters.wake(direction, wire);
    }

    fn reset(&mut self, wire: &mut Wire) {
        self.error = match std::mem::replace(&mut self.state, State::Reset) {
            State::Connecting => Some(ErrorKind::ConnectionRefused),
            State::Established if self.can_receive => Some(ErrorKind::ConnectionReset),
            State::Established => Some(ErrorKind::BrokenPipe),
            State::Reset => self.error,
        };
        (self.can_receive, self.can_send) = (false, false);
        self.waiters.wake_all(wire);
    }
}

/// Takes the first packet, after dividing it if it has more than `most` bytes.
fn pop_at_most(packets: &mut VecDeque<Packet>, most: usize) -> Option<Packet> {
    match packets.pop_front()? {
        Packet { to, link, segment: Segment::Data(data) } if data.len() > most => {
            let pieces = data.chunks(most).rev().map(|piece| Segment::Data(piece.to_vec()));
            pieces.for_each(|segment| packets.push_front(Packet { to, link, segment }));
            packets.pop_front()
        }
        packet => Some(packet),
    }
}

/// All of `most` half of the time, and otherwise any part of it, or only a few bytes.
fn uneven(random: &mut fastrand::Rng, most: usize) -> usize {
    let limit = match random.u8(..4) {
        0 => most.min(16),
        1 => most,
        _ => return most,
    };
    random.usize(limit.min(1)..=limit)
}
