//! rustls, tungstenite and the ureq agent on the simulated network, with delays and uneven reads.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream};
use loomlet::testing::{explore, network};
use loomlet::ureq::agent_with;
use loomlet::{spawn, time, timeout};
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use tungstenite::Message;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::common::*;
use crate::with_ureq::{OK, direct, get, head};

const MINUTE: Duration = Duration::from_secs(60);

/// Serves port 443 of `localhost` in the simulation, behind a slow link.
fn listen(handle: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("10.0.0.1:443").unwrap();
    let address = listener.local_addr().unwrap();
    network::isolate();
    network::host("localhost", [address.ip()]);
    network::delay(address, 100 * MILLI);
    network::jitter(address, 20 * MILLI);
    network::bandwidth(address, 100_000);
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            spawn(move || handle(stream));
        }
    });
    address
}

#[test]
fn a_websocket_over_tls_survives_a_partition_and_notices_a_reset() {
    let (certificate, config) = identity();
    explore(0..10, move || {
        let config = config.clone();
        let address = listen(move |stream| {
            let tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            let mut socket = tungstenite::accept(tls).unwrap();
            while socket.read().and_then(|message| socket.send(message)).is_ok() {}
            Ok(())
        });
        let client =
            ClientConnection::new(trusting(certificate.clone()), "localhost".try_into().unwrap());
        let tls = StreamOwned::new(client.unwrap(), TcpStream::connect("localhost:443").unwrap());
        let (mut socket, _) = tungstenite::client("wss://localhost/", tls).unwrap();

        let (start, message) = (time::now(), Message::binary(vec![7; 100_000]));
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message && time::now() - start >= 2200 * MILLI);

        network::partition(address);
        socket.send(Message::text("held")).unwrap();
        assert!(loomlet::Error::new(timeout(MINUTE, || socket.read()).unwrap_err()).is_timeout());
        network::heal(address);
        assert_eq!(socket.read().unwrap(), Message::text("held"));

        network::reset(address);
        let error = socket.get_mut().read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    });
}

#[test]
fn the_agent_calls_over_tls_and_recovers_from_a_partition() {
    let (certificate, config) = identity();
    let roots = RootCerts::new_with_certs(&[Certificate::from_der(&certificate).to_owned()]);
    explore(0..10, move || {
        let config = config.clone();
        let address = listen(move |stream| {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            loop {
                head(&mut tls).and_then(|_| tls.write_all(OK)).and(tls.flush())?;
            }
        });
        let settings = direct().tls_config(TlsConfig::builder().root_certs(roots.clone()).build());
        let agent = agent_with(settings.timeout_recv_response(Some(MINUTE)).build());
        let call = || get(&agent, "https://localhost/");
        assert_eq!(call().unwrap(), "hi");

        network::partition(address);
        assert!(matches!(call(), Err(ureq::Error::Timeout(_))));
        let error = timeout(MINUTE, call).unwrap_err();
        assert!(loomlet::Error::new(error).is_timeout());
        network::heal(address);
        assert_eq!(call().unwrap(), "hi");
    });
}

#[test]
fn an_agent_in_a_static_does_not_carry_connections_into_the_next_simulation() {
    static AGENT: LazyLock<Agent> = LazyLock::new(|| agent_with(direct().build()));
    explore(0..3, || {
        listen(|mut stream| {
            loop {
                head(&stream).and_then(|_| stream.write_all(OK))?;
            }
        });
        assert_eq!(get(&AGENT, "http://localhost:443/").unwrap(), "hi");
    });
}
