//! [ureq](https://docs.rs/ureq) agents whose lookups, connections, handshakes, reads and writes park.
//!
//! ```
//! use std::io::{BufRead, BufReader, Write};
//! use loomlet::{BoxError, net::TcpListener};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let url = format!("http://{}/", listener.local_addr()?);
//! let body = loomlet::scope(|s| -> Result<_, BoxError> {
//!     s.fork(|| {
//!         let (mut stream, _) = listener.accept()?;
//!         BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
//!         Ok(stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")?)
//!     });
//!     Ok(loomlet::ureq::agent().get(&url).call()?.body_mut().read_to_string()?)
//! })?;
//! assert_eq!(body, "hi");
//! # Ok::<(), BoxError>(())
//! ```
//!
//! TLS is by rustls. If the configuration names no cryptography and the process has no default by
//! the first handshake, ring is installed as that default; install aws-lc-rs for post-quantum key
//! exchange. HTTP proxies work; a SOCKS one is refused.
//!
//! # Cancellation
//!
//! A call fails with [`Error::Io`], and its connection is closed. [`Error::into_io`] gives the
//! error that a [socket](crate::net#cancellation) would, and [`Cancelled::find`](crate::Cancelled::find)
//! finds the cancellation in either. The agent's own timeouts give
//! [`Error::Timeout`], as ever.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, Weak};

use rustls::crypto::{CryptoProvider, ring};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout,
    RustlsConnector, ShutdownHandle, Transport,
};
use ureq::{Agent, Error, ProxyProtocol};

use crate::net::{TcpStream, lookup_host};
use crate::{check_cancelled, timeout};

/// An agent with ureq's defaults, except that it keeps enough idle connections for many threads: 64
/// to a host, and 128 in all. Clones share them.
#[doc(alias = "HttpClient")]
pub fn agent() -> Agent {
    agent_with(
        Config::builder().max_idle_connections_per_host(64).max_idle_connections(128).build(),
    )
}

/// An agent with these settings.
pub fn agent_with(config: Config) -> Agent {
    let connector = ().chain(ConnectProxyConnector::default()).chain(Parking);
    Agent::with_parts(config, connector.chain(RustlsConnector::default()), Parking)
}

#[derive(Debug)]
struct Parking;

impl Resolver for Parking {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        limit: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let name = uri.scheme().zip(uri.authority());
        let name = name.and_then(|(scheme, host)| DefaultResolver::host_and_port(scheme, host));
        let name = name.ok_or_else(|| Error::BadUri("it needs a scheme and a host".into()))?;
        let found = within(limit, || lookup_host(name))?;
        let mut addresses = self.empty();
        for address in config.ip_family().keep_wanted(found) {
            if addresses.try_push(address).is_err() {
                break;
            }
        }
        if addresses.is_empty() { Err(Error::HostNotFound) } else { Ok(addresses) }
    }
}

impl<Tunnel: Transport> Connector<Tunnel> for Parking {
    type Out = Either<Tunnel, Connection>;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        tunnel: Option<Tunnel>,
    ) -> Result<Option<Self::Out>, Error> {
        let config = details.config;
        if details.needs_tls()
            && config.tls_config().unversioned_rustls_crypto_provider().is_none()
            && CryptoProvider::get_default().is_none()
        {
            #[allow(deprecated, reason = "it is only the fallback, and builds anywhere")]
            let ring = ring::default_provider();
            _ = ring.install_default();
        }
        if let Some(tunnel) = tunnel {
            return Ok(Some(Either::A(tunnel)));
        }
        if let Some(proxy) = config.proxy()
            && !matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https)
            && !proxy.is_no_proxy(details.uri)
        {
            let message = "loomlet's agent cannot use a SOCKS proxy; set an HTTP proxy or none, \
                           or call a stock agent inside `blocking`";
            return Err(io::Error::new(ErrorKind::Unsupported, message).into());
        }
        let stream = Arc::new(within(details.timeout, || TcpStream::connect(&details.addrs[..]))?);
        stream.set_nodelay(config.no_delay())?;
        (details.register_shutdown)(Arc::downgrade(&stream) as Weak<dyn ShutdownHandle>)?;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Either::B(Connection { stream, buffers })))
    }
}

#[derive(Debug)]
struct Connection {
    stream: Arc<TcpStream>,
    buffers: LazyBuffers,
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, limit: NextTimeout) -> Result<(), Error> {
        let mut output = &self.buffers.output()[..amount];
        // The limit on each write starts afresh with every write; the overall one does not.
        within(limit, || {
            while !output.is_empty() {
                let written = within(limit.for_write(), || (&*self.stream).write(output));
                output = &output[written.map_err(Error::into_io)?..];
            }
            Ok(())
        })
    }

    fn await_input(&mut self, limit: NextTimeout) -> Result<bool, Error> {
        let room = self.buffers.input_append_buf();
        let count = within(limit.for_read(), || (&*self.stream).read(room))?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    /// ureq calls this under a lock of std's, so it must not park or yield.
    fn is_open(&mut self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl ShutdownHandle for TcpStream {
    fn shutdown(&self) {
        _ = Self::shutdown(self, Shutdown::Both);
    }
}

/// Runs `call` under one of the agent's timeouts, and tells that from the caller's own deadline.
fn within<T>(limit: NextTimeout, call: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    let result = if limit.after.is_not_happening() { call() } else { timeout(*limit.after, call) };
    result.map_err(|error| match error.kind() {
        ErrorKind::TimedOut if check_cancelled().is_ok() => Error::Timeout(limit.reason),
        _ => error.into(),
    })
}
