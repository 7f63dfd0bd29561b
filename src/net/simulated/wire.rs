//! What TCP and UDP share: links that delay packets, and the threads that wait for them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Duration;

use super::addresses::{Addresses, Protocol};
use crate::engine::Moment;
use crate::net::readiness::Direction;

/// The way to and from one address.
#[derive(Default)]
pub(crate) struct Link {
    pub(crate) delay: Duration,
    pub(crate) jitter: Duration,
    pub(crate) bytes_per_second: Option<u64>,
    pub(crate) is_partitioned: bool,
    /// When each [`Way`] has sent all that it has been given.
    busy_until: [Moment; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Way {
    ToAddress,
    FromAddress,
}

pub(super) struct Wire {
    pub(super) now: Moment,
    pub(super) random: fastrand::Rng,
    pub(super) addresses: Addresses,
    /// Only those that have been set up. Any other delivers at once.
    pub(super) links: BTreeMap<SocketAddr, Link>,
    /// Whether every address counts as simulated.
    pub(super) is_isolated: bool,
    /// To be woken once the lock is released.
    pub(super) woken: Vec<Waker>,
    /// The times of arrival that the clock has not been told of yet.
    pub(super) arrivals: Vec<Moment>,
}

impl Wire {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            now: Moment::default(),
            // Inverted, so that it does not draw the same numbers as the scheduler.
            random: fastrand::Rng::with_seed(!seed),
            addresses: Addresses::default(),
            links: BTreeMap::new(),
            is_isolated: false,
            woken: Vec::new(),
            arrivals: Vec::new(),
        }
    }

    pub(super) fn is_simulated(&self, protocol: Protocol, address: SocketAddr) -> bool {
        self.is_isolated
            || self.addresses.is_simulated(protocol, address)
            || self.links.contains_key(&self.addresses.link_of(address))
    }

    pub(super) fn is_partitioned(&self, link: SocketAddr) -> bool {
        self.links.get(&link).is_some_and(|link| link.is_partitioned)
    }

    /// When `link` will have sent all that it has been given.
    pub(super) fn busy_until(&self, link: SocketAddr, way: Way) -> Moment {
        self.links.get(&link).map_or(self.now, |link| link.busy_until[way as usize])
    }

    /// When `bytes` that enter `link` at `start` come out of it.
    pub(super) fn transit(
        &mut self,
        link: SocketAddr,
        way: Way,
        bytes: usize,
        start: Moment,
    ) -> Moment {
        let Some(link) = self.links.get_mut(&link) else { return start };
        let mut sent = start;
        if let Some(rate) = link.bytes_per_second {
            let nanos = (bytes as u128 * 1_000_000_000).div_ceil(rate.into());
            sent = start.max(link.busy_until[way as usize]) + Duration::from_nanos_u128(nanos);
            link.busy_until[way as usize] = sent;
        }
        sent + link.delay + Duration::from_nanos_u128(self.random.u128(..=link.jitter.as_nanos()))
    }
}

/// Packets on their way. Those that arrive together do so in the order that they were sent.
pub(super) struct InFlight<P> {
    packets: BTreeMap<(Moment, u64), P>,
    sent: u64,
}

impl<P> InFlight<P> {
    pub(super) fn push(&mut self, wire: &mut Wire, arrival: Moment, packet: P) {
        self.sent += 1;
        self.packets.insert((arrival, self.sent), packet);
        wire.arrivals.extend((arrival > wire.now).then_some(arrival));
    }

    pub(super) fn pop_arrived(&mut self, now: Moment) -> Option<P> {
        self.packets.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

impl<P> Default for InFlight<P> {
    fn default() -> Self {
        Self { packets: BTreeMap::new(), sent: 0 }
    }
}

/// Those who wait for one socket. A change wakes them all, and each tries its call again.
#[derive(Default)]
pub(super) struct Waiters([Vec<Waker>; 2]);

impl Waiters {
    /// Takes the waker unless it is here already. Dropping one may run any code, so that is left to
    /// the caller, outside the lock.
    pub(super) fn add(&mut self, direction: Direction, waker: &mut Option<Waker>) {
        let wakers = &mut self.0[direction as usize];
        wakers.extend(waker.take_if(|new| !wakers.iter().any(|old| old.will_wake(new))));
    }

    pub(super) fn wake(&mut self, direction: Direction, wire: &mut Wire) {
        wire.woken.append(&mut self.0[direction as usize]);
    }

    pub(super) fn wake_all(&mut self, wire: &mut Wire) {
        self.0.iter_mut().for_each(|wakers| wire.woken.append(wakers));
    }
}
