//! One simulation's network: its lock, its tie to the virtual clock, and its controls.

use std::cell::OnceCell;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::tcp::Tcp;
use super::udp::Udp;
use super::wire::{Link, Wire};
use crate::engine::{self, Moment, Simulation};
use crate::platform::OsMutex;

thread_local! {
    /// A simulation has one OS thread of its own.
    static CURRENT: OnceCell<Arc<Network>> = const { OnceCell::new() };
}

pub(crate) struct Network {
    simulation: Arc<Simulation>,
    state: OsMutex<State>,
}

pub(super) struct State {
    pub(super) wire: Wire,
    pub(super) tcp: Tcp,
    pub(super) udp: Udp,
    has_ended: bool,
}

impl Network {
    /// The network of the caller's simulation.
    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        let simulation = Simulation::current()?;
        CURRENT.try_with(|network| network.get_or_init(|| Self::new(simulation)).clone()).ok()
    }

    fn new(simulation: Arc<Simulation>) -> Arc<Self> {
        let wire = Wire::new(simulation.seed);
        let state = State { wire, tcp: Tcp::default(), udp: Udp::default(), has_ended: false };
        let network = Arc::new(Self { simulation, state: OsMutex::new(state) });
        let ending = network.clone();
        network.simulation.deliveries.add(Moment::NEVER, move |_| ending.end());
        network
    }

    fn end(self: &Arc<Self>) {
        self.update(|State { wire, tcp, udp, has_ended }| {
            *has_ended = true;
            tcp.wake_everyone(wire);
            udp.wake_everyone(wire);
        });
    }

    /// Runs `f` under the lock, delivers what has arrived, and has the clock deliver the rest.
    pub(super) fn update<R>(self: &Arc<Self>, f: impl FnOnce(&mut State) -> R) -> R {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.wire.now = self.simulation.now();
        let result = f(state);
        state.tcp.deliver_arrived(&mut state.wire);
        state.udp.deliver_arrived(&mut state.wire);
        for arrival in state.wire.arrivals.drain(..).filter(|_| !state.has_ended) {
            self.deliver_at(arrival);
        }
        let woken = std::mem::take(&mut state.wire.woken);
        drop(guard);
        woken.into_iter().for_each(engine::wake);
        result
    }

    fn deliver_at(self: &Arc<Self>, arrival: Moment) {
        let network = self.clone();
        self.simulation.deliveries.add(arrival, move |_| network.update(|_| ()));
        if !engine::is_simulated() {
            self.simulation.notify();
        }
    }

    /// Like [`update`](Self::update), for a call on a socket. To any other simulation, and after its
    /// own, a socket is as good as reset. So a connection pool in a `static` discards it.
    pub(super) fn call<R>(
        self: &Arc<Self>,
        f: impl FnOnce(&mut State) -> io::Result<R>,
    ) -> io::Result<R> {
        let is_foreign =
            Simulation::current().is_some_and(|it| !Arc::ptr_eq(&it, &self.simulation));
        self.update(|state| {
            if is_foreign || state.has_ended {
                let message = "this socket works only inside the simulation that made it";
                return Err(io::Error::new(ErrorKind::ConnectionReset, message));
            }
            f(state)
        })
    }

    pub(crate) fn change_link(
        self: &Arc<Self>,
        address: SocketAddr,
        change: impl FnOnce(&mut Link),
    ) {
        self.update(|State { wire, tcp, .. }| {
            change(wire.links.entry(wire.addresses.link_of(address)).or_default());
            tcp.deliver_held(wire);
        });
    }

    pub(crate) fn reset(self: &Arc<Self>, address: SocketAddr) {
        self.update(|State { wire, tcp, .. }| tcp.reset(wire, wire.addresses.link_of(address)));
    }

    pub(crate) fn isolate(self: &Arc<Self>) {
        self.update(|state| state.wire.is_isolated = true);
    }

    pub(crate) fn set_host(self: &Arc<Self>, name: &str, ips: Vec<IpAddr>) {
        self.update(|state| state.wire.addresses.hosts.insert(name.to_ascii_lowercase(), ips));
    }

    /// The addresses that `name` was given. `None` leaves the lookup to the system.
    pub(crate) fn look_up(self: &Arc<Self>, name: &str) -> Option<io::Result<Vec<IpAddr>>> {
        let name = name.to_ascii_lowercase();
        let (ips, is_isolated) = self.update(|State { wire, .. }| {
            (wire.addresses.hosts.get(&name).cloned(), wire.is_isolated)
        });
        match ips {
            Some(ips) if !ips.is_empty() => Some(Ok(ips)),
            None if !is_isolated || name == "localhost" => None,
            _ => {
                let message = format!(
                    "{name:?} has no address in this simulation; see `testing::network::host`"
                );
                Some(Err(io::Error::new(ErrorKind::NotFound, message)))
            }
        }
    }
}
