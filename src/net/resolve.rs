//! Turning names into addresses, off the carriers.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::panic::Location;
use std::sync::Arc;

use self::private::Target;
use super::simulated::Network;
use crate::blocking::look_up;
use crate::lowlevel::checkpoint;
use crate::{ScopedValue, check_cancelled};

type Resolver = Arc<dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

static RESOLVER: ScopedValue<Resolver> = ScopedValue::new();

/// An address, a list of them, or a name and a port: all that [`std::net::ToSocketAddrs`] takes.
///
/// It stands in for std's trait, which would look names up on the carrier. Only loomlet can
/// implement it.
pub trait ToSocketAddrs {
    #[doc(hidden)]
    fn __target(&self) -> io::Result<Target<'_>>;
}

/// The addresses that `address` stands for. Only a name needs a lookup, which runs on a pool of 64
/// OS threads that do nothing else.
///
/// ```
/// let mut addresses = loomlet::net::lookup_host("localhost:80")?;
/// assert!(addresses.all(|address| address.ip().is_loopback()));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancellation
///
/// Fails at once, on OS threads too. A lookup that has started runs on, and its answer is dropped.
#[track_caller]
#[doc(alias("getAllByName", "to_socket_addrs", "resolve"))]
pub fn lookup_host(address: impl ToSocketAddrs) -> io::Result<impl Iterator<Item = SocketAddr>> {
    checkpoint()?;
    let (one, many) = match address.__target()? {
        Target::One(address) => (Some(address), Vec::new()),
        Target::Many(addresses) => (None, addresses.to_vec()),
        Target::Name(host, port) => {
            let host = host.to_owned();
            (None, look_up(Location::caller(), move || resolve(&host, port))??)
        }
    };
    Ok(one.into_iter().chain(many))
}

/// Runs `f` with `resolver` in place of the system's, for tests or service discovery. Like a
/// [`ScopedValue`], it reaches forks and futures. It is given a name and a port, and may block.
///
/// ```
/// use loomlet::net::{TcpListener, TcpStream, with_resolver};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let local = listener.local_addr()?;
/// let stream = with_resolver(move |_, _| Ok(vec![local]), || TcpStream::connect("db.test:5432"))?;
/// assert_eq!(stream.peer_addr()?, local);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn with_resolver<R>(
    resolver: impl Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    f: impl FnOnce() -> R,
) -> R {
    RESOLVER.run(Arc::new(resolver), f)
}

fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Some(resolver) = RESOLVER.try_get() {
        return resolver(host, port);
    }
    match Network::current().and_then(|network| network.look_up(host)) {
        Some(ips) => Ok(ips?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()),
        None => std::net::ToSocketAddrs::to_socket_addrs(&(host, port)).map(Iterator::collect),
    }
}

/// Tries each address in turn, and gives the first success or the last error.
#[track_caller]
pub(super) fn first_that_works<T>(
    address: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last = None;
    for address in lookup_host(address)? {
        match attempt(address) {
            Err(error) if check_cancelled().is_ok() => last = Some(error),
            ended => return ended,
        }
    }
    Err(last.unwrap_or_else(no_address))
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "there is no address to use")
}

mod private {
    use super::*;

    #[expect(unnameable_types, reason = "it seals `ToSocketAddrs`")]
    pub enum Target<'a> {
        One(SocketAddr),
        Many(&'a [SocketAddr]),
        Name(&'a str, u16),
    }

    macro_rules! targets {
        ($($($type:ty),+ => |$this:ident| $target:expr;)*) => {$($(
            impl ToSocketAddrs for $type {
                fn __target(&self) -> io::Result<Target<'_>> {
                    let $this = self;
                    $target
                }
            }
        )+)*};
    }

    targets! {
        SocketAddr => |address| Ok(Target::One(*address));
        SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16)
            => |address| Ok(Target::One(SocketAddr::from(*address)));
        [SocketAddr] => |addresses| Ok(Target::Many(addresses));
        (&str, u16) => |pair| Ok(host_and_port(pair.0, pair.1));
        (String, u16) => |pair| Ok(host_and_port(&pair.0, pair.1));
        str, String => |text| parse(text);
    }

    impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {
        fn __target(&self) -> io::Result<Target<'_>> {
            (**self).__target()
        }
    }

    fn host_and_port(host: &str, port: u16) -> Target<'_> {
        host.parse().map_or(Target::Name(host, port), |ip| Target::One(SocketAddr::new(ip, port)))
    }

    fn parse(text: &str) -> io::Result<Target<'_>> {
        let name = || {
            let (host, port) = text.rsplit_once(':')?;
            Some(Target::Name(host, port.parse().ok()?))
        };
        text.parse().ok().map(Target::One).or_else(name).ok_or_else(|| {
            let message = format!("{text:?} is no address; write it as host:port");
            io::Error::new(ErrorKind::InvalidInput, message)
        })
    }
}
