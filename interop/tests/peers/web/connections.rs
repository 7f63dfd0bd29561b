//! Connections, and clients that are idle, slow, half closed or gone.

use std::collections::HashSet;
use std::net::Shutdown;
use std::time::Duration;

use axum::routing::{get, post};
use loomlet::web::handler;

use super::*;

/// The connection preface of HTTP/2, and an empty SETTINGS frame.
const HTTP2_PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

#[test]
fn connections_are_spread_over_the_carriers_and_idle_ones_have_no_thread() {
    let tokio_id = async || [("tokio", tokio::runtime::Handle::current().id().to_string())];
    let running = Running::on(hosted(3), Server::new(), gated().1.route("/where", get(tokio_id)));
    let connections: Vec<_> = (0..90).map(|_| running.begin("/where")).collect();
    let place = |it: &Connection| {
        it.head().lines().find(|line| line.starts_with("tokio")).unwrap().to_owned()
    };
    assert_eq!(connections.iter().map(place).collect::<HashSet<_>>().len(), 3);
    connections.iter().for_each(|connection| connection.get("/"));
    assert!(connections.iter().all(|connection| connection.status() == 200));
    until(|| running.runtime().metrics().live == 1);
}

#[test]
fn requests_on_one_http2_connection_block_side_by_side_with_large_bodies() {
    static ALL_IN: CountDownLatch = CountDownLatch::new(100);
    let echo = |body: String| (ALL_IN.count_down(), ALL_IN.wait().unwrap(), body).2;
    let running = Running::new(Router::new().route("/", get(handler(echo))));
    let client = Client::new(running.address, Version::HTTP_2);
    let calls: Vec<_> = (0..100)
        .map(|n| TOKIO.spawn(answer(client.request("/").body("x".repeat(n * 3000)))))
        .collect();
    for (n, call) in calls.into_iter().enumerate() {
        assert_eq!(TOKIO.block_on(call).unwrap().unwrap().1.len(), n * 3000);
    }
}

#[test]
fn a_client_that_is_slow_with_its_head_is_dropped() {
    let running = Running::on(hosted(1), Server::new().header_timeout(100 * MILLI), gated().1);
    let [silent, undecided, http2] = ["", "PRI * HT", HTTP2_PREFACE].map(|start| {
        let connection = running.connect();
        connection.send(start);
        connection
    });
    assert_eq!([silent.rest(), undecided.rest()], [b""; 2]);
    http2.rest();

    // Each byte comes well within the limit, on a new connection and on one that has been used.
    for earlier_requests in 0..2 {
        let connection = running.connect();
        (0..earlier_requests).for_each(|_| _ = (connection.get("/"), connection.status()));
        connection.send("GET / HTTP/1.1\r\nHost: ");
        until(|| (&connection.0).write_all(b"x").is_err());
    }
}

#[test]
fn the_limit_on_heads_ends_no_slow_handler_upload_download_or_idle_connection() {
    const LIMIT: Duration = Duration::from_millis(300);
    let (gate, router) = gated();
    let router = router.route("/large", get(handler(|| vec![0; 32 << 20])));
    let running = Running::on(hosted(1), Server::new().header_timeout(LIMIT), router);
    let [waiting, downloading, idle] = ["/wait", "/large", "/"].map(|path| running.begin(path));
    let uploading = running.connect();
    uploading.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nsl");
    assert_eq!([idle.status(), downloading.status()], [200; 2]);
    // These are dropped by the limit, so it has passed for the others too.
    (0..2).for_each(|_| drop(running.connect().rest()));

    gate.open();
    uploading.send("ow");
    idle.get("/");
    assert_eq!([waiting.status(), uploading.status(), idle.status()], [200; 3]);
    (&downloading.0).read_exact(&mut vec![0; 32 << 20]).unwrap();
}

#[test]
fn an_idle_connection_is_closed_in_the_end() {
    let running = Running::on(hosted(1), Server::new().idle_timeout(50 * MILLI), gated().1);
    let connection = running.begin("/");
    assert_eq!((connection.status(), connection.rest()), (200, Vec::new()));

    // A HEADERS frame that ends stream 1, with `GET`, `http` and `/` from the static table.
    let http2 = running.connect();
    http2.send(HTTP2_PREFACE);
    (&http2.0).write_all(b"\0\0\x03\x01\x05\0\0\0\x01\x82\x86\x84").unwrap();
    let frames = http2.rest();
    assert!(frames.windows(6).any(|it| it == b"\x01\x05\0\0\0\x01"), "no response in {frames:?}");
}

#[test]
fn limits_too_large_for_the_clock_mean_none() {
    let server = Server::new().header_timeout(Duration::MAX).idle_timeout(Duration::MAX);
    let mut running = Running::on(hosted(1), server.grace_period(Duration::MAX), gated().1);
    let connection = running.connect();
    for _ in 0..2 {
        connection.get("/");
        assert_eq!(connection.status(), 200);
    }
    running.stop();
    running.wait();
}

#[test]
fn a_handler_is_cancelled_when_its_client_closes_resets_or_half_closes() {
    let (gate, router) = gated();
    let running = Running::new(router);
    let [closed, reset, half_closed] = [(); 3].map(|()| running.begin("/wait"));
    let posted = running.connect();
    posted.send("POST /wait HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nbody");
    gate.until_reached(4);
    drop((closed, posted));
    reset.reset();
    half_closed.0.shutdown(Shutdown::Write).unwrap();
    gate.until_cancelled(4);
    assert_eq!(half_closed.rest(), b"");
}

#[test]
fn a_half_closed_client_is_answered_if_that_is_allowed() {
    let (gate, router) = gated();
    let running = Running::on(hosted(1), Server::new().allow_half_close(true), router);
    let connection = running.begin("/wait");
    connection.0.shutdown(Shutdown::Write).unwrap();
    gate.until_reached(1);
    assert_eq!(running.begin("/").status(), 200);
    gate.open();
    assert_eq!((connection.status(), gate.cancelled.load(SeqCst)), (200, 0));
}

#[test]
fn an_abandoned_http2_request_cancels_only_its_own_handler() {
    let (gate, router) = gated();
    let running = Running::new(router);
    let client = Client::new(running.address, Version::HTTP_2);
    assert_eq!(client.get("/").0, 200);
    let [kept, abandoned] = [(); 2].map(|()| client.begin("/wait"));
    gate.until_reached(2);
    abandoned.abort();
    gate.until_cancelled(1);
    gate.open();
    assert_eq!((TOKIO.block_on(kept).unwrap().unwrap().0, gate.cancelled.load(SeqCst)), (200, 1));
}

#[test]
fn clients_that_vanish_at_any_point_leave_nothing_behind() {
    const REQUEST: &str = "POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 8\r\n\r\nthe body";
    let echo = |body: String| {
        assert_eq!(body, "the body");
        loomlet::web::stream(move |out| {
            loop {
                out.write_all(body.as_bytes())?
            }
        })
    };
    let layer = loomlet::web::RequestLayer::new().max_in_flight(1000);
    let mut running = Running::new(gated().1.route("/echo", post(handler(echo))).layer(layer));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (connection, sent) = (running.connect(), random.usize(..2 * REQUEST.len()));
        connection.send(REQUEST.get(..sent).unwrap_or(REQUEST));
        if sent >= REQUEST.len() && random.bool() {
            assert_eq!(connection.status(), 200);
        }
        if random.bool() {
            connection.reset();
        }
    }
    assert_eq!(running.begin("/").status(), 200);
    until(|| running.runtime().metrics().live == 1);
    // The grace period is longer than the test's patience, so no connection may be left either.
    running.stop();
    running.wait();
}

#[test]
fn pipelined_requests_are_answered_in_order_and_nonsense_gets_a_400() {
    let running = Running::new(gated().1);
    let connection = running.connect();
    connection.send(
        "GET / HTTP/1.1\r\n\r\nGET /unknown HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\nnonsense\r\n\r\n",
    );
    assert_eq!([(); 4].map(|()| connection.status()), [200, 404, 200, 400]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_connection_sends_at_once_and_notices_a_dead_peer_even_if_it_came_before_the_server() {
    let check = |connection: Connection| {
        connection.get("/");
        connection.status();
        let client = connection.0.local_addr().unwrap();
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
        let numbers =
            descriptors.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap());
        // SAFETY: nothing in this process closes a descriptor meanwhile.
        let mut open = numbers.map(|number| unsafe { std::os::fd::BorrowedFd::borrow_raw(number) });
        let peer = |it: &_| socket2::SockRef::from(it).peer_addr().ok()?.as_socket();
        let accepted = open.find(|it| peer(it) == Some(client)).unwrap();
        let accepted = socket2::SockRef::from(&accepted);
        assert!(accepted.tcp_nodelay().unwrap() && accepted.keepalive().unwrap());
        assert!(accepted.tcp_user_timeout().unwrap().is_some());
        connection
    };
    alone(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let early = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        early.set_read_timeout(Some(PATIENCE)).unwrap();
        let running = Running::at(listener, hosted(2), Server::new(), gated().1);
        let _open = [check(Connection(early)), check(running.connect())];
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_that_runs_out_of_descriptors_says_so_once_and_recovers() {
    let stderr = alone(|| {
        rlimit::Resource::NOFILE.set(200, 200).unwrap();
        let running = Running::on(hosted(1), Server::new(), gated().1);
        let earlier = running.begin("/");
        assert_eq!(earlier.status(), 200);
        let waiting =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| earlier.0.try_clone().ok()).collect();
        waiting
            .connect(&running.address.into())
            .and(waiting.set_read_timeout(Some(PATIENCE)))
            .unwrap();
        let waiting = Connection(waiting.into());
        waiting.get("/");
        // With one carrier, an accept loop that never paused or yielded would answer nobody.
        for _ in 0..100 {
            earlier.get("/");
            assert_eq!(earlier.status(), 200);
            std::thread::sleep(MILLI);
        }
        drop(hoard);
        assert_eq!(waiting.status(), 200);
    });
    assert_eq!(stderr.matches("cannot accept a connection").count(), 1, "{stderr}");
}

/// Runs `f` in a process of its own, where it must pass, and gives what that printed to standard error.
#[cfg(target_os = "linux")]
fn alone(f: impl FnOnce()) -> String {
    if std::env::var_os("TEST_ALONE").is_some() {
        f();
        std::process::exit(0);
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = command.env("TEST_ALONE", "1").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{stderr}");
    stderr
}
