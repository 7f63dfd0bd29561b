//! The network inside a simulation. `sockets_like_std` also runs on it.

use std::collections::HashSet;
use std::future::poll_fn;
use std::io::{self, ErrorKind::*, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream, UdpSocket, lookup_host};
use loomlet::testing::{explore, network, simulate};
use loomlet::thread::hold_carrier;
use loomlet::{block_on, sleep, spawn, time, timeout};

use crate::common::*;

/// Runs `f` under a few seeds, where nothing can reach the real network.
fn isolated(f: fn()) {
    explore(0..8, move || {
        network::isolate();
        f();
    });
}

fn listen(address: &str) -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A client, its server, and the address of the listener.
fn pair() -> (TcpStream, TcpStream, SocketAddr) {
    let (listener, address) = listen("127.0.0.1:0");
    (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0, address)
}

fn timed<R>(f: impl FnOnce() -> R) -> (R, Duration) {
    let start = time::now();
    (f(), time::now() - start)
}

fn is_silent<T>(call: impl FnOnce() -> io::Result<T>) -> bool {
    timeout(HOUR, call).is_err_and(|error| error.kind() == TimedOut)
}

#[test]
fn a_delay_applies_to_the_handshake_the_bytes_the_end_and_a_refusal() {
    isolated(|| {
        let (listener, address) = listen("10.0.0.1:80");
        network::delay(address, SECOND);
        let (mut client, took) = timed(|| TcpStream::connect(address).unwrap());
        assert_eq!(took, 2 * SECOND);
        let (server, _) = listener.accept().unwrap();
        spawn(move || io::copy(&mut &server, &mut &server));
        client.write_all(b"hello").and(client.shutdown(Shutdown::Write)).unwrap();
        assert_eq!(timed(|| io::read_to_string(client).unwrap()), ("hello".into(), 2 * SECOND));
        drop(listener);
        let refusal = timed(|| TcpStream::connect(address).unwrap_err().kind());
        assert_eq!(refusal, (ConnectionRefused, 2 * SECOND));
    });
}

#[test]
fn connections_share_the_bandwidth_of_their_address() {
    isolated(|| {
        let (listener, address) = listen("0.0.0.0:80");
        network::bandwidth(address, 100_000);
        let clients = [(); 2].map(|()| TcpStream::connect("127.0.0.1:80").unwrap());
        for server in listener.incoming().take(2) {
            server.unwrap().write_all(&[0; 500_000]).unwrap();
        }
        assert!(timed(|| clients[0].peek(&mut [0])).1 < SECOND / 10, "bytes trickle in");
        let drain = |mut client| io::copy(&mut client, &mut io::sink()).unwrap();
        let (counts, took) = timed(|| clients.map(drain));
        assert!(counts == [500_000; 2] && (9900 * MILLI..=10 * SECOND).contains(&took), "{took:?}");
    });
}

/// A connection that has a hundred seconds of bytes to send, over a link of 10,000 a second.
fn bulk_transfer() -> (TcpListener, SocketAddr, [TcpStream; 2]) {
    let (listener, address) = listen("127.0.0.1:80");
    network::bandwidth(address, 10_000);
    let mut client = TcpStream::connect(address).unwrap();
    let (server, _) = listener.accept().unwrap();
    client.write_all(&vec![0; 1_000_000]).unwrap();
    (listener, address, [client, server])
}

/// The whole seconds that 100,000 bytes take on a new connection.
fn seconds_for_another(listener: &TcpListener, address: SocketAddr) -> u64 {
    let send = || {
        TcpStream::connect(address).unwrap().write_all(&vec![0; 100_000]).unwrap();
        io::copy(&mut listener.accept().unwrap().0, &mut io::sink()).unwrap()
    };
    let (count, took) = timed(send);
    assert_eq!(count, 100_000);
    took.as_secs()
}

#[test]
fn a_bulk_transfer_takes_half_of_a_link_and_none_once_it_is_reset() {
    isolated(|| {
        let (listener, address, _ends) = bulk_transfer();
        assert_eq!(seconds_for_another(&listener, address), 20);
        network::reset(address);
        assert_eq!(seconds_for_another(&listener, address), 10);
    });
}

#[test]
fn a_lower_bandwidth_applies_to_bytes_that_are_already_written() {
    isolated(|| {
        let (listener, address, [mut client, _server]) = bulk_transfer();
        network::bandwidth(address, 100_000_000);
        client.write_all(&vec![0; 3_000_000]).unwrap();
        network::bandwidth(address, 10_000);
        sleep(100 * SECOND).unwrap();
        assert_eq!(seconds_for_another(&listener, address), 20);
    });
}

#[test]
fn a_link_sends_nothing_while_it_is_partitioned() {
    isolated(|| {
        let (_listener, address, [client, mut server]) = bulk_transfer();
        drop(client);
        network::partition(address);
        sleep(HOUR).unwrap();
        network::heal(address);
        let (count, took) = timed(|| io::copy(&mut server, &mut io::sink()).unwrap());
        assert_eq!((count, took.as_secs()), (1_000_000, 99));
    });
}

/// The size of each read and its time, for bytes that cross a link with jitter.
fn reads(seed: u64) -> Vec<(usize, Duration)> {
    simulate(seed, || {
        let (mut client, mut server, address) = pair();
        network::jitter(address, SECOND);
        let sent: Vec<u8> = (0..=255).collect();
        sent.chunks(32).try_for_each(|chunk| server.write_all(chunk)).unwrap();
        drop(server);
        let (start, mut buffer, mut received, mut reads) = (time::now(), [0; 256], vec![], vec![]);
        while let count @ 1.. = client.read(&mut buffer).unwrap() {
            received.extend_from_slice(&buffer[..count]);
            reads.push((count, time::now() - start));
        }
        assert!(received == sent && time::now() - start <= SECOND);
        reads
    })
}

#[test]
fn reads_come_in_order_in_uneven_pieces_that_the_seed_repeats() {
    let runs: HashSet<_> = (0..20).map(reads).collect();
    assert!(runs.len() == 20 && runs.contains(&reads(7)));
    assert!(runs.iter().flatten().any(|(count, _)| count % 32 != 0));
}

#[test]
fn a_partition_holds_everything_until_it_is_healed() {
    isolated(|| {
        let (listener, address) = listen("127.0.0.1:0");
        let mut client = TcpStream::connect(address).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        network::delay(address, SECOND);
        client.write_all(b"on its way, ").unwrap();
        network::partition(address);
        assert!(is_silent(|| server.read(&mut [0])) && is_silent(|| TcpStream::connect(address)));
        assert!(is_silent(|| io::copy(&mut io::repeat(0), &mut server)), "the window fills up");

        let late = spawn(move || TcpStream::connect(address).unwrap());
        client.write_all(b"held, ").unwrap();
        sleep(HOUR).unwrap();
        client.write_all(b"last").and(client.shutdown(Shutdown::Write)).unwrap();
        network::heal(address);
        assert_eq!(io::read_to_string(server).unwrap(), "on its way, held, last");
        // The attempt that was given up never arrives.
        assert_eq!(listener.accept().unwrap().1, late.join().unwrap().local_addr().unwrap());
        assert!(is_silent(|| listener.accept()));
    });
}

#[test]
fn a_reset_reaches_both_ends_of_that_address_only() {
    isolated(|| {
        let ((mut client, server, address), (mut other, _peer, _)) = (pair(), pair());
        (&server).write_all(b"x").unwrap();
        let reader = spawn(move || (&server).read(&mut [0]).unwrap_err().kind());
        settle();
        network::reset(address);
        assert_eq!(reader.join().unwrap(), ConnectionReset);
        assert_eq!(client.read(&mut [0; 4]).unwrap(), 1);
        assert_eq!(client.read(&mut [0; 4]).unwrap_err().kind(), ConnectionReset);
        assert_eq!(client.write(b"x").unwrap_err().kind(), BrokenPipe);
        other.write_all(b"x").unwrap();
    });
}

#[test]
fn a_closed_peer_or_listener_resets_those_who_go_on() {
    isolated(|| {
        let (mut client, server, _) = pair();
        drop(server);
        assert_eq!(client.write(b"x").unwrap(), 1);
        assert_eq!(client.write(b"x").unwrap_err().kind(), BrokenPipe);
        let (listener, address) = listen("127.0.0.1:0");
        let mut never_accepted = TcpStream::connect(address).unwrap();
        drop(listener);
        assert_eq!(never_accepted.read(&mut [0]).unwrap_err().kind(), ConnectionReset);
        TcpListener::bind(address).unwrap();
    });
}

#[test]
fn datagrams_are_delayed_reordered_and_lost() {
    isolated(|| {
        let [client, server] =
            ["127.0.0.1:0", "10.0.0.2:53"].map(|it| UdpSocket::bind(it).unwrap());
        let address = server.local_addr().unwrap();
        let receive = |socket: &UdpSocket| {
            let mut byte = [0];
            socket.recv_from(&mut byte).map(|(_, from)| (byte[0], from))
        };
        network::delay(address, SECOND);
        let round_trip = || {
            client.send_to(&[1], address)?;
            server.send_to(&[2], receive(&server)?.1)?;
            receive(&client)
        };
        assert_eq!(timed(|| round_trip().unwrap()), ((2, address), 2 * SECOND));

        network::jitter(address, SECOND);
        (0..30).for_each(|byte| _ = client.send_to(&[byte], address).unwrap());
        assert!(!Vec::from_iter((0..30).map(|_| receive(&server).unwrap().0)).is_sorted());

        network::partition(address);
        client.send_to(&[1], address).unwrap();
        network::heal(address);
        assert!(is_silent(|| receive(&server)));
        assert_eq!(client.send_to(&[0; 70_000], address).unwrap_err().kind(), InvalidInput);
    });
}

#[test]
fn a_names_addresses_share_the_deadline_and_a_refusal_uses_none_of_it() {
    isolated(|| {
        let ips: [IpAddr; 3] = [1, 2, 3].map(|last| [10, 0, 0, last].into());
        let [(_first, silent), (_second, good)] = ["10.0.0.2:80", "10.0.0.3:80"].map(listen);
        network::host("Api.test", ips);
        network::partition(silent);
        let connect = || timed(|| TcpStream::connect("api.TEST:80").unwrap().peer_addr().unwrap());
        assert_eq!(connect(), (good, 250 * MILLI));
        assert_eq!(timeout(100 * MILLI, connect), (good, 50 * MILLI));

        // An address that is only slow is not given up.
        network::heal(silent);
        network::delay(silent, SECOND);
        network::partition(good);
        assert_eq!(connect(), (silent, 2 * SECOND));
        assert_eq!(lookup_host("other.test:80").err().unwrap().kind(), NotFound);
    });
}

#[test]
fn addresses_that_are_not_bound_in_it_are_on_the_real_network() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let echo = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let (tcp, udp) = (listener.local_addr().unwrap(), echo.local_addr().unwrap());
    std::thread::spawn(move || {
        let (_, from) = echo.recv_from(&mut [0; 4]).unwrap();
        std::thread::sleep(2 * MILLI);
        echo.send_to(b"pong", from).unwrap();
    });
    simulate(1, move || {
        let stream = TcpStream::connect(tcp).unwrap();
        assert_eq!(listener.accept().unwrap().1, stream.local_addr().unwrap());
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.send_to(b"ping", udp).unwrap();
        assert_eq!(timeout(60 * SECOND, || socket.recv_from(&mut [0; 8])).unwrap(), (4, udp));

        // Once an address has been bound here, it does not go back to being real.
        drop(TcpListener::bind(tcp).unwrap());
        assert_eq!(TcpStream::connect(tcp).unwrap_err().kind(), ConnectionRefused);
    });
}

#[test]
fn a_held_read_waits_for_bytes_on_their_way_but_not_for_a_neighbour() {
    isolated(|| {
        let (mut client, mut server, address) = pair();
        network::delay(address, SECOND);
        server.write_all(b"x").unwrap();
        assert_eq!(timed(|| hold_carrier(|| client.read(&mut [0]).unwrap())), (1, SECOND));
        client.set_read_timeout(Some(HOUR)).unwrap();
        assert_eq!(timed(|| hold_carrier(|| client.read(&mut [0]).is_err())), (true, HOUR));
    });
    let message = panic_message(|| {
        simulate(1, || {
            let (mut client, mut server, _) = pair();
            spawn(move || server.write_all(b"x"));
            _ = timeout(HOUR, || hold_carrier(|| client.read(&mut [0])));
        })
    });
    assert!(message.contains("waits for another (io)"), "{message}");
}

#[test]
fn futures_use_it_too() {
    isolated(|| {
        let (listener, address) = listen("[::]:0");
        network::delay(address, SECOND);
        spawn(move || TcpStream::connect(("127.0.0.1", address.port()))?.write_all(b"x"));
        let serve = async {
            let (stream, _) = poll_fn(|context| listener.poll_accept(context)).await?;
            poll_fn(|context| stream.poll_read(context, &mut [0; 4])).await
        };
        assert_eq!(timed(|| block_on(serve).unwrap().unwrap()), (1, 3 * SECOND));
    });
}

#[test]
fn a_socket_that_outlives_its_simulation_is_as_good_as_reset() {
    let (client, _server, _) = simulate(1, pair);
    assert_eq!(client.try_read(&mut [0]).unwrap_err().kind(), ConnectionReset);
    assert!(misuse(|| _ = client.pollable()).contains("from_std"));
    assert_eq!(client.into_std().unwrap_err().kind(), Unsupported);
    assert!(misuse(network_call).contains("inside `testing::simulate`"));
    simulate(1, || {
        let (client, _server, _) = pair();
        let error = simulate(2, move || client.try_read(&mut [0]).unwrap_err());
        assert_eq!(error.kind(), ConnectionReset);
    });

    fn network_call() {
        network::isolate();
    }
}

#[test]
fn ports_are_reused_and_options_can_be_set_on_the_descriptor() {
    simulate(1, || {
        let (listener, address) = listen("127.0.0.1:0");
        for _ in 0..6000 {
            let client = TcpStream::connect(address).unwrap();
            assert!(client.local_addr().unwrap().port() < 32_768);
            listener.accept().unwrap();
        }
        socket2::SockRef::from(&pair().0).set_keepalive(true).unwrap();
    });
}
