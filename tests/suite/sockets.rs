//! What sockets do beyond std's: cancellation, sharing, readiness, and surviving faults.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream, UdpSocket};
use loomlet::thread::{self, State};
use loomlet::{CancelToken, Error, block_on, scope, sleep, spawn, time, timeout, yield_now};
#[cfg(target_os = "linux")]
use socket2::SockRef;

use crate::common::*;

fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn pair() -> (TcpStream, TcpStream) {
    let listener = listener();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let pair = (client, listener.accept().unwrap().0);
    pair.0.set_nodelay(true).and(pair.1.set_nodelay(true)).unwrap();
    pair
}

fn read_some(mut stream: impl Read) -> Vec<u8> {
    let mut buffer = [0; 64];
    let count = stream.read(&mut buffer).unwrap();
    buffer[..count].to_vec()
}

#[track_caller]
fn assert_times_out<T: std::fmt::Debug>(call: impl FnOnce() -> io::Result<T>) {
    let error = timeout(5 * MILLI, call).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(Error::from(error).is_timeout());
}

#[test]
fn a_cancel_is_no_network_fault_and_leaves_the_socket_open() {
    simulated(|| {
        let calls: [fn(&TcpStream) -> io::Result<()>; 2] = [
            |mut stream| stream.read_exact(&mut [0; 4]),
            |mut stream| io::copy(&mut stream, &mut io::sink()).map(drop),
        ];
        for call in calls {
            let (client, mut server) = pair();
            let clone = client.try_clone().unwrap();
            let reader = spawn(move || call(&clone));
            settle();
            reader.cancel();
            let error = reader.join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Other);
            assert!(Error::from(error).is_cancelled());
            server.write_all(b"later").unwrap();
            assert_eq!(read_some(&client), b"later");
        }
    });
}

#[test]
fn deadlines_reach_every_wait() {
    let test = || {
        let (listener, (mut client, _server)) = (listener(), pair());
        assert_times_out(|| listener.accept());
        assert_times_out(|| client.read(&mut [0]));
        assert_times_out(|| client.peek(&mut [0]));
        assert_times_out(|| io::copy(&mut io::repeat(0), &mut client));
        assert_times_out(|| UdpSocket::bind("127.0.0.1:0")?.recv(&mut [0]));
        let _waiting = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        listener.accept().unwrap();
    };
    runtime(1).run(test);
    test();
}

#[test]
#[cfg(target_os = "linux")]
fn connecting_to_a_full_backlog_parks_until_the_deadline_or_there_is_room() {
    use loomlet::net::{UnixListener, UnixStream};

    runtime(1).run(|| {
        let listener = listener();
        SockRef::from(&listener).listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let _queued = TcpStream::connect(address).unwrap();
        assert_times_out(|| TcpStream::connect(address));
        let late = TcpStream::connect_timeout(&address, MILLI).unwrap_err();
        assert!(late.kind() == ErrorKind::TimedOut && !Error::from(late).is_cancelled());

        let path = TempPath::new();
        let listener = UnixListener::bind(&*path).unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let _queued = UnixStream::connect(&*path).unwrap();
        assert_times_out(|| UnixStream::connect(&*path));
        let acceptor = spawn(move || {
            listener.accept()?;
            listener.accept()?.0.write_all(b"in")
        });
        let stream = UnixStream::connect(&*path).unwrap();
        assert_eq!(stream.peek(&mut [0; 8]).unwrap(), 2);
        assert_eq!(read_some(stream), b"in");
        acceptor.join().unwrap().unwrap();
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_backlog_holds_a_burst() {
    let listener = listener();
    for _ in 0..400 {
        TcpStream::connect_timeout(&listener.local_addr().unwrap(), SECOND / 2).unwrap();
    }
}

#[test]
fn a_cancelled_region_moves_no_bytes_and_ends_incoming() {
    let (listener, (mut client, mut server)) = (listener(), pair());
    server.write_all(b"kept").unwrap();
    timeout(Duration::ZERO, || {
        assert!(client.read(&mut [0; 4]).is_err() && client.write(b"x").is_err());
        assert_eq!(listener.incoming().take(3).map(|it| it.is_err()).collect::<Vec<_>>(), [true]);
    });
    assert_eq!(read_some(&client), b"kept");
    assert_eq!(server.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
#[cfg(target_os = "linux")]
fn a_dripping_peer_cannot_outlast_a_deadline() {
    simulated(|| {
        let (mut client, mut server) = pair();
        client.set_read_timeout(Some(50 * MILLI)).unwrap();
        spawn(move || while sleep(30 * MILLI).is_ok() && server.write_all(b".").is_ok() {});
        let (start, mut received) = (time::now(), Vec::new());
        let error = timeout(200 * MILLI, || client.read_to_end(&mut received)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert_eq!((time::now() - start, received.len()), (200 * MILLI, 6));
    });
}

/// Makes the reader wait, so that `act` brings one event, and gives all that it then reads.
fn reads_after(act: fn(TcpStream) -> Option<TcpStream>, reads: usize) -> Vec<Option<Vec<u8>>> {
    runtime(1).run(|| {
        let (mut client, server) = pair();
        let actor = spawn(move || act(server));
        let mut read = || {
            let mut buffer = [0; 64];
            match timeout(10 * SECOND, || client.read(&mut buffer)) {
                Err(error) if error.kind() == ErrorKind::ConnectionReset => None,
                count => Some(buffer[..count.unwrap()].to_vec()),
            }
        };
        let start = time::now();
        let all = (0..reads).map(|_| read()).collect();
        assert!(time::now() - start < 10 * SECOND, "only the deadline ended a wait");
        drop(actor);
        all
    })
}

#[test]
fn an_end_that_comes_with_the_last_bytes_is_not_missed() {
    let close = |mut stream: TcpStream| stream.write_all(b"bye").ok().and(None);
    assert_eq!(reads_after(close, 3), [Some(b"bye".to_vec()), Some(vec![]), Some(vec![])]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_reset_or_urgent_byte_that_cuts_a_read_short_hides_nothing() {
    let reset = |mut stream: TcpStream| {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        stream.write_all(b"bye").ok().and(None)
    };
    assert_eq!(reads_after(reset, 2), [Some(b"bye".to_vec()), None]);
    let urgent = |mut stream: TcpStream| {
        SockRef::from(&stream).send_out_of_band(b"one!").unwrap();
        stream.write_all(b"two").ok().and(Some(stream))
    };
    assert_eq!(reads_after(urgent, 2), [Some(b"one".to_vec()), Some(b"two".to_vec())]);
}

#[test]
fn a_read_that_fills_its_buffer_is_followed_by_the_rest() {
    let long = |mut stream: TcpStream| stream.write_all(&[1; 65]).ok().and(Some(stream));
    assert_eq!(reads_after(long, 2), [Some(vec![1; 64]), Some(vec![1])]);
}

#[test]
#[cfg(target_os = "linux")]
fn one_event_serves_every_waiter_even_if_some_are_cancelled() {
    simulated(|| {
        let (client, mut server) = pair();
        let reader = || {
            let mut client = client.try_clone().unwrap();
            let reader = spawn(move || client.read(&mut [0]).ok());
            settle();
            reader
        };
        let readers: Vec<_> = (0..6).map(|_| reader()).collect();
        server.write_all(b"123456").unwrap();
        readers[0].cancel();
        readers[3].cancel();
        for (index, reader) in readers.into_iter().enumerate() {
            assert!(reader.join().unwrap() == Some(1) || index % 3 == 0);
        }
    });
}

#[test]
fn threads_of_every_kind_share_one_listener() {
    let (listener, stop) = (listener(), CancelToken::new());
    let serve = || {
        stop.run(|| {
            listener.incoming().flatten().map(|mut it| it.write(b"x").unwrap()).sum::<usize>()
        })
    };
    let served = std::thread::scope(|os| {
        let on_os_threads = [os.spawn(serve), os.spawn(serve)];
        let on_virtual_threads = runtime(3).run(|| {
            scope(|s| -> io::Result<usize> {
                let servers: Vec<_> = (0..12).map(|_| s.fork(|| Ok(serve()))).collect();
                let greeted = loomlet::for_each_concurrent(0..300, 20, |_| -> io::Result<()> {
                    TcpStream::connect(listener.local_addr()?)?.read_exact(&mut [0])
                });
                stop.cancel();
                greeted?;
                servers.into_iter().map(|server| Ok(server.join()?)).sum()
            })
        });
        on_virtual_threads.unwrap()
            + on_os_threads.map(|it| it.join().unwrap()).iter().sum::<usize>()
    });
    assert_eq!(served, 300);
}

#[test]
fn a_socket_moves_between_runtimes_and_os_threads_without_losing_an_event() {
    let (client, server) = pair();
    let echo = std::thread::spawn(move || io::copy(&mut &server, &mut &server).unwrap());
    let trip = || {
        for byte in 0..3 {
            (&client).write_all(&[byte]).unwrap();
            assert_eq!(read_some(&client), [byte]);
        }
    };
    let (lasting, mut random) = ([runtime(1), runtime(1)], fastrand::Rng::with_seed(1));
    for _ in 0..500 {
        match random.usize(..16) {
            0 => runtime(1).run(trip),
            1..6 => trip(),
            choice => lasting[choice % 2].run(trip),
        }
    }
    drop(client);
    assert_eq!(echo.join().unwrap(), 1500);
}

#[test]
fn a_stuck_carrier_delays_no_waiter_elsewhere() {
    without_hanging(|| read_past_a_stuck_carrier(|| ()));
}

/// Without descriptors for pollers of their own, the carriers use the shared one.
#[test]
#[cfg(target_os = "linux")]
fn a_stuck_carrier_delays_no_waiter_in_the_shared_poller() {
    passes_alone(&[], || without_hanging(|| read_past_a_stuck_carrier(use_up_descriptors)));
}

fn read_past_a_stuck_carrier<T>(prepare: fn() -> T) {
    let (client, mut server) = pair();
    let (stuck, free, client) = (runtime(1), runtime(1), Arc::new(client));
    let _prepared = prepare();
    let (release, held) = mpsc::channel::<()>();
    let (is_stuck, shared) = (Arc::new(AtomicBool::new(false)), client.clone());
    let first_in_line = stuck.spawn(move || read_some(&*shared));
    stuck.run(|| sleep(MILLI)).unwrap();
    let flag = is_stuck.clone();
    stuck.spawn(move || {
        flag.store(true, SeqCst);
        _ = held.recv();
    });
    until(|| is_stuck.load(SeqCst));

    free.run(|| {
        let mut writer = server.try_clone().unwrap();
        spawn(move || writer.write_all(b"virtual"));
        assert_eq!(read_some(&*client), b"virtual");
    });
    let mut writer = server.try_clone().unwrap();
    free.spawn(move || sleep(MILLI).map(|()| writer.write_all(b"os")));
    assert_eq!(read_some(&*client), b"os");

    drop(release);
    server.write_all(b"last").unwrap();
    assert_eq!(first_in_line.join().unwrap(), b"last");
}

#[test]
fn a_shutdown_ends_every_read_that_is_waiting() {
    for how in [Shutdown::Read, Shutdown::Both] {
        without_hanging(move || {
            let (client, _server) = pair();
            let clones = [(); 3].map(|()| client.try_clone().unwrap());
            let readers = clones.map(|clone| spawn(move || read_some(clone)));
            until(|| readers.iter().all(|reader| reader.thread().state() == State::Waiting));
            client.shutdown(how).unwrap();
            assert!(readers.into_iter().all(|reader| reader.join().unwrap().is_empty()));
        });
    }
}

#[test]
fn a_held_read_does_not_wait_behind_a_neighbours() {
    let test = || {
        let (client, mut server) = pair();
        let neighbours = client.try_clone().unwrap();
        let neighbour = spawn(move || read_some(neighbours));
        until(|| neighbour.thread().state() == State::Waiting);
        let (reader, mut writer) = (thread::current(), server.try_clone().unwrap());
        std::thread::spawn(move || {
            until(|| reader.state() == State::Waiting);
            writer.write_all(b"held")
        });
        assert_eq!(thread::hold_carrier(|| read_some(&client)), b"held");
        server.write_all(b"last").unwrap();
        assert_eq!(neighbour.join().unwrap(), b"last");
    };
    without_hanging(move || runtime(1).run(test));
}

#[test]
fn events_arrive_while_a_neighbour_only_yields() {
    runtime(1).run(|| {
        let (client, mut server) = pair();
        let reader = spawn(move || read_some(client));
        yield_now().unwrap();
        server.write_all(b"x").unwrap();
        until(|| reader.is_finished());
    });
}

#[test]
#[cfg(target_os = "linux")]
fn short_sleeps_are_not_rounded_up_while_a_socket_is_watched() {
    runtime(1).run(|| {
        let (client, _server) = pair();
        spawn(move || (&client).read(&mut [0]));
        let is_short = |_: &u32| {
            let start = time::now();
            sleep(MILLI * 6 / 10).unwrap();
            time::now() - start < MILLI
        };
        // A busy machine makes some late, and may make a rounded wait unnecessary for a few.
        assert_eq!((0..5000).filter(is_short).take(50).count(), 50);
    });
}

#[test]
fn a_foreign_waker_is_woken_off_the_carriers_and_may_panic() {
    struct Report(mpsc::Sender<Option<String>>);
    impl Wake for Report {
        fn wake(self: Arc<Self>) {
            self.0.send(std::thread::current().name().map(Into::into)).unwrap();
            std::panic::resume_unwind(Box::new(()));
        }
    }
    runtime(1).run(|| {
        let ((client, mut server), (sender, woken)) = (pair(), mpsc::channel());
        let waker = Waker::from(Arc::new(Report(sender)));
        let poll = || client.poll_read(&mut Context::from_waker(&waker), &mut [0; 8]);
        for _ in 0..2 {
            while poll().is_ready() {}
            // A thread's wait on the same socket does not displace the waker.
            assert_times_out(|| client.peek(&mut [0]));
            woken.try_iter().for_each(drop);
            assert!(poll().is_pending());
            assert_times_out(|| client.peek(&mut [0]));
            server.write_all(b"x").unwrap();
            // This blocks the only carrier.
            assert_eq!(woken.recv().unwrap().as_deref(), Some("loomlet-poller"));
            assert!(matches!(poll(), Poll::Ready(Ok(1))));
        }
    });
}

#[test]
fn futures_accept_read_and_write_on_another_executor() {
    let listener = listener();
    let address = listener.local_addr().unwrap();
    let client = spawn(move || io::copy(&mut TcpStream::connect(address)?, &mut io::sink()));
    let serve = async {
        let (stream, mut left) = (poll_fn(|cx| listener.poll_accept(cx)).await?.0, 16 << 20);
        while left > 0 {
            left -= poll_fn(|cx| stream.poll_write(cx, &[0; 1 << 16][..left.min(1 << 16)])).await?;
        }
        io::Result::Ok(())
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(serve).unwrap();
    assert_eq!(client.join().unwrap().unwrap(), 16 << 20);

    let (client, mut server) = pair();
    spawn(move || server.write_all(b"x"));
    assert_eq!(block_on(poll_fn(|cx| client.poll_read(cx, &mut [0; 2]))).unwrap().unwrap(), 1);
}

#[test]
fn conversions_keep_timeouts_and_restore_blocking() {
    let (client, mut server) = pair();
    assert_times_out(|| client.peek(&mut [0]));
    let clone = client.try_clone().unwrap();
    assert_eq!(clone.into_std().unwrap_err().kind(), ErrorKind::ResourceBusy);
    client.set_read_timeout(Some(HOUR)).unwrap();
    let plain = client.into_std().unwrap();
    let writer = spawn(move || sleep(2 * MILLI).map(|()| server.write_all(b"x")).map(|_| server));
    assert_eq!(read_some(&plain), b"x");
    let client = TcpStream::from_std(plain).unwrap();
    assert_eq!(client.read_timeout().unwrap(), Some(HOUR));
    assert_times_out(|| client.peek(&mut [0]));
    drop(writer);
}

#[test]
#[cfg(unix)]
fn a_pipe_parks_both_ways_and_reports_a_closed_end() {
    use loomlet::net::Pollable;

    runtime(1).run(|| {
        let (reader, writer) = io::pipe().unwrap();
        let (mut reader, mut writer) =
            (Pollable::new(reader).unwrap(), Pollable::new(writer).unwrap());
        assert_times_out(|| reader.read(&mut [0]));
        let writer = spawn(move || io::copy(&mut io::repeat(7), &mut writer));
        assert_eq!(io::copy(&mut reader.take(1 << 20), &mut io::sink()).unwrap(), 1 << 20);
        assert_eq!(writer.join().unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn connections_are_shared_evenly_between_busy_carriers() {
    let (runtime, sockets) = (runtime(2), UdpSocket::bind("127.0.0.1:0").unwrap());
    let [here, started] = [(); 2].map(|()| AtomicUsize::new(0));
    let crowd = |home| {
        scope(|s| -> io::Result<()> {
            for _ in 0..200 {
                s.fork(|| {
                    here.fetch_add(usize::from(std::thread::current().id() == home), SeqCst);
                    started.fetch_add(1, SeqCst);
                    Ok(_ = sockets.recv(&mut [0]))
                });
                yield_now()?;
            }
            until(|| started.load(SeqCst) == 200);
            s.shutdown();
            Ok(())
        })
    };
    runtime.run(|| {
        // The other carrier is kept busy, so it steals nothing.
        let (home, is_running) = (std::thread::current().id(), Arc::new(AtomicBool::new(false)));
        let flag = is_running.clone();
        let busy = spawn(move || {
            flag.store(true, SeqCst);
            while yield_now().is_ok() {}
        });
        while !is_running.load(SeqCst) {
            std::thread::sleep(5 * MILLI);
        }
        // A carrier that loses its core for a while is rightly passed over, so one round may be uneven.
        let was_even = (0..100).any(|_| {
            started.store(0, SeqCst);
            crowd(home).unwrap();
            (90..=110).contains(&here.swap(0, SeqCst))
        });
        busy.cancel();
        assert!(was_even);
    });
}

#[cfg(target_os = "linux")]
fn use_up_descriptors() -> Vec<std::fs::File> {
    let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
    // SAFETY: the call only reads `limit`.
    #[allow(unsafe_code)]
    let status = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) };
    assert_eq!(status, 0);
    std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect()
}

#[cfg(target_os = "linux")]
fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
#[cfg(target_os = "linux")]
fn a_runtime_and_its_sockets_leave_no_descriptor_behind() {
    passes_alone(&[], || {
        let (survivor, _peer) = pair();
        let before = open_descriptors();
        for _ in 0..5 {
            runtime(1).run(|| {
                let (client, _server) = pair();
                assert_times_out(|| client.peek(&mut [0]));
                assert_times_out(|| survivor.peek(&mut [0]));
            });
        }
        assert_eq!(open_descriptors(), before);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn without_descriptors_new_sockets_fail_and_old_ones_go_on() {
    passes_alone(&[], || {
        let (listener, (client, mut server), runtime) = (listener(), pair(), runtime(1));
        let address = listener.local_addr().unwrap();
        let _waiting = TcpStream::connect(address).unwrap();
        let hoard = use_up_descriptors();
        runtime.run(|| {
            const EMFILE: Option<i32> = Some(libc::EMFILE);
            assert_eq!(listener.accept().unwrap_err().raw_os_error(), EMFILE);
            assert_eq!(TcpStream::connect(address).unwrap_err().raw_os_error(), EMFILE);
            spawn(move || server.write_all(b"x"));
            assert_eq!(read_some(&client), b"x");
            drop(hoard);
            listener.accept().unwrap();
        });
    });
}
