//! One suite, run on std's sockets and on ours, from virtual threads and from OS threads, and
//! on the simulated network.

macro_rules! suite {
    () => {
        use std::io::{ErrorKind::*, IoSlice, IoSliceMut, Read, Write};
        use std::net::{Ipv4Addr, Shutdown, SocketAddr};
        use std::time::Duration;

        use crate::common::MILLI;

        fn pair() -> (TcpStream, TcpStream) {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (client, listener.incoming().next().unwrap().unwrap())
        }

        const TIMEOUT: std::io::ErrorKind = if cfg!(windows) { TimedOut } else { WouldBlock };

        #[test]
        fn both_ends_agree_on_addresses_and_options_read_back() {
            run(|| {
                let (client, server) = pair();
                assert_eq!(client.local_addr().unwrap(), server.peer_addr().unwrap());
                assert_eq!(client.peer_addr().unwrap(), server.local_addr().unwrap());
                assert!(!client.nodelay().unwrap());
                client.set_nodelay(true).unwrap();
                client.set_ttl(7).unwrap();
                assert!(client.nodelay().unwrap() && client.take_error().unwrap().is_none());
                assert_eq!(client.ttl().unwrap(), 7);
                assert!(format!("{client:?}").starts_with("TcpStream { addr: 127.0.0.1:"));
            });
        }

        #[test]
        fn more_than_the_buffers_hold_arrives_in_order() {
            run(|| {
                let (mut client, mut server) = pair();
                let bytes: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(32 << 10);
                let sent = bytes.clone();
                let writer = spawn(move || client.write_all(&sent).unwrap());
                let mut received = Vec::new();
                server.read_to_end(&mut received).unwrap();
                writer.join().unwrap();
                assert!(received == bytes);
            });
        }

        #[test]
        fn a_half_closed_stream_still_carries_the_reply() {
            run(|| {
                let (client, server) = pair();
                let echo = spawn(move || std::io::copy(&mut &server, &mut &server).unwrap());
                (&client).write_all(b"hello").unwrap();
                client.shutdown(Shutdown::Write).unwrap();
                assert_eq!(std::io::read_to_string(&client).unwrap(), "hello");
                assert_eq!(echo.join().unwrap(), 5);
                assert!((&client).write(b"x").is_err());
            });
        }

        #[test]
        fn peeking_leaves_bytes_and_vectored_calls_span_buffers() {
            run(|| {
                let (mut client, mut server) = pair();
                let slices = [IoSlice::new(b"ab"), IoSlice::new(b"cde")];
                let writer = spawn(move || client.write_vectored(&slices).unwrap());
                let (mut head, mut tail) = ([0; 3], [0; 8]);
                assert_eq!(server.peek(&mut tail).unwrap(), 5);
                let mut buffers = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
                assert_eq!(server.read_vectored(&mut buffers).unwrap(), 5);
                assert_eq!((&head, &tail[..2]), (b"abc", &b"de"[..]));
                assert_eq!(writer.join().unwrap(), 5);
            });
        }

        #[test]
        fn timeouts_end_calls_and_are_shared_by_clones() {
            run(|| {
                let (mut client, mut server) = pair();
                assert_eq!(
                    client.set_read_timeout(Some(Duration::ZERO)).unwrap_err().kind(),
                    InvalidInput
                );
                client.try_clone().unwrap().set_read_timeout(Some(20 * MILLI)).unwrap();
                assert_eq!(client.read_timeout().unwrap(), Some(20 * MILLI));
                let start = loomlet::time::now();
                assert_eq!(client.read(&mut [0]).unwrap_err().kind(), TIMEOUT);
                assert!(loomlet::time::now() - start >= 10 * MILLI);

                client.set_write_timeout(Some(MILLI)).unwrap();
                let full =
                    std::iter::repeat_with(|| client.write(&[0; 1 << 16])).find_map(Result::err);
                assert_eq!(full.unwrap().kind(), TIMEOUT);

                client.set_read_timeout(Some(Duration::MAX)).unwrap();
                let writer = spawn(move || server.write_all(b"x").map(|()| server).unwrap());
                assert_eq!(client.read(&mut [0; 2]).unwrap(), 1);
                writer.join().unwrap();
            });
        }

        #[test]
        fn a_nonblocking_socket_gives_what_is_there_and_never_waits() {
            run(|| {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                listener.set_nonblocking(true).unwrap();
                assert_eq!(listener.accept().unwrap_err().kind(), WouldBlock);

                let (mut client, mut server) = pair();
                let writer = spawn(move || server.write_all(b"x").map(|()| server).unwrap());
                assert_eq!(client.read(&mut [0; 2]).unwrap(), 1);
                let mut server = writer.join().unwrap();
                client.set_nonblocking(true).unwrap();
                assert_eq!(client.read(&mut [0; 2]).unwrap_err().kind(), WouldBlock);
                server.write_all(b"y").unwrap();
                while client.read(&mut [0; 2]).is_err() {}
            });
        }

        /// On Windows, std's read would go on waiting.
        #[test]
        #[cfg(unix)]
        fn shutting_down_a_clone_ends_a_read() {
            run(|| {
                let (client, _server) = pair();
                let mut clone = client.try_clone().unwrap();
                let reader = spawn(move || clone.read(&mut [0]).unwrap());
                client.shutdown(Shutdown::Both).unwrap();
                assert_eq!(reader.join().unwrap(), 0);
            });
        }

        #[test]
        fn refusals_and_bad_addresses_are_errors() {
            run(|| {
                let (client, _server) = pair();
                // A connection's own port is taken, and nothing listens on it.
                let deaf = client.local_addr().unwrap();
                assert_eq!(TcpStream::connect(deaf).unwrap_err().kind(), ConnectionRefused);
                assert_eq!(
                    TcpStream::connect_timeout(&deaf, Duration::ZERO).unwrap_err().kind(),
                    InvalidInput
                );
                for bad in ["127.0.0.1", "127.0.0.1:port", "127.0.0.1:65536", ""] {
                    assert_eq!(TcpStream::connect(bad).unwrap_err().kind(), InvalidInput);
                }
                assert_eq!(
                    TcpStream::connect(&[] as &[SocketAddr]).unwrap_err().kind(),
                    InvalidInput
                );
            });
        }

        #[test]
        fn a_close_with_unread_bytes_resets_the_peer() {
            run(|| {
                let (client, server) = pair();
                (&client).write_all(b"unread").unwrap();
                server.peek(&mut [0]).unwrap();
                let closer = spawn(move || drop(server));
                assert_eq!((&client).read(&mut [0]).unwrap_err().kind(), ConnectionReset);
                closer.join().unwrap();
            });
        }

        #[test]
        fn every_form_of_address_connects() {
            run(|| {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
                let address = listener.local_addr().unwrap();
                assert_eq!(TcpListener::bind(address).unwrap_err().kind(), AddrInUse);
                let first = TcpStream::connect(address.to_string()).unwrap();
                let streams = [
                    TcpStream::connect(("127.0.0.1", address.port())),
                    TcpStream::connect((address.ip(), address.port())),
                    TcpStream::connect(&[first.local_addr().unwrap(), address][..]),
                    TcpStream::connect_timeout(&address, Duration::MAX),
                ];
                for stream in streams {
                    assert_eq!(stream.unwrap().peer_addr().unwrap(), address);
                }
                let named = TcpListener::bind("localhost:0").unwrap();
                assert!(named.local_addr().unwrap().ip().is_loopback());
            });
        }

        #[test]
        fn datagrams_keep_their_bounds_and_senders() {
            run(|| {
                let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
                let (from, to) = (far.local_addr().unwrap(), near.local_addr().unwrap());
                let sender = spawn(move || {
                    far.send_to(b"one", to).unwrap();
                    far.connect(to).unwrap();
                    far.send(b"").unwrap();
                    far.send(b"three").unwrap();
                });
                let mut buffer = [0; 8];
                assert_eq!(near.peek_from(&mut buffer).unwrap(), (3, from));
                assert_eq!(near.recv_from(&mut buffer).unwrap(), (3, from));
                assert_eq!(near.recv(&mut buffer).unwrap(), 0);
                assert_eq!(
                    [near.peek(&mut buffer).unwrap(), near.recv(&mut buffer).unwrap()],
                    [5, 5]
                );
                sender.join().unwrap();
                near.set_read_timeout(Some(MILLI)).unwrap();
                assert_eq!(near.recv(&mut buffer).unwrap_err().kind(), TIMEOUT);
            });
        }

        #[test]
        #[cfg(unix)]
        fn unix_sockets_connect_by_path() {
            run(|| {
                let path = crate::common::TempPath::new();
                assert_eq!(UnixStream::connect(&*path).unwrap_err().kind(), NotFound);
                let listener = UnixListener::bind(&*path).unwrap();
                assert_eq!(listener.local_addr().unwrap().as_pathname(), Some(&*path));
                let server = spawn(move || listener.accept().unwrap().0.write_all(b"hi").unwrap());
                assert_eq!(
                    std::io::read_to_string(UnixStream::connect(&*path).unwrap()).unwrap(),
                    "hi"
                );
                server.join().unwrap();

                let (mut near, far) = UnixStream::pair().unwrap();
                drop(far);
                assert_eq!(near.write(b"x").unwrap_err().kind(), BrokenPipe);
            });
        }

        #[test]
        #[cfg(unix)]
        fn unix_datagrams_keep_their_bounds_and_senders() {
            run(|| {
                let paths = [(); 2].map(|()| crate::common::TempPath::new());
                let [near, far] = paths.each_ref().map(|path| UnixDatagram::bind(&**path).unwrap());
                near.connect(&*paths[1]).unwrap();
                let sender = spawn(move || near.send(b"one").and(near.send(b"")).unwrap());
                let (count, from) = far.recv_from(&mut [0; 8]).unwrap();
                assert_eq!((count, from.as_pathname()), (3, Some(&*paths[0])));
                assert_eq!(far.recv(&mut [0; 8]).unwrap(), 0);
                sender.join().unwrap();
            });
        }

        #[test]
        #[cfg(target_os = "linux")]
        fn sending_to_a_full_unix_socket_waits_for_room() {
            run(|| {
                let path = crate::common::TempPath::new();
                let receiver = UnixDatagram::bind(&*path).unwrap();
                let sender = UnixDatagram::unbound().unwrap();
                sender.set_write_timeout(Some(MILLI)).unwrap();
                let mut sends = std::iter::repeat_with(|| sender.send_to(b"x", &*path));
                assert_eq!(sends.find_map(Result::err).unwrap().kind(), TIMEOUT);
                sender.set_write_timeout(None).unwrap();
                let reader = spawn(move || while receiver.recv(&mut [0; 8]).unwrap() == 1 {});
                assert_eq!(sender.send_to(b"last", &*path).unwrap(), 4);
                reader.join().unwrap();
            });
        }
    };
}

mod of_std {
    use std::net::{TcpListener, TcpStream, UdpSocket};
    #[cfg(unix)]
    use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
    use std::thread::spawn;

    fn run(test: fn()) {
        test();
    }

    suite!();
}

mod ours {
    use loomlet::net::*;
    use loomlet::spawn;

    /// On one carrier, a call that blocked it would hang the test.
    fn run(test: fn()) {
        crate::common::runtime(1).run(test);
        crate::common::runtime(2).run(test);
        test();
    }

    suite!();
}

mod simulated {
    use loomlet::net::*;
    use loomlet::spawn;

    fn run(test: fn()) {
        loomlet::testing::explore(0..4, move || {
            loomlet::testing::network::isolate();
            test();
        });
    }

    suite!();
}
