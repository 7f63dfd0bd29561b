//! Stopping a server, and the runtimes that it can run on.

use std::sync::{Arc, mpsc};

use axum::routing::get;
use loomlet::web::{handler, stream};

use super::*;

/// Lets a server that is about to return do so.
fn assert_keeps_waiting(running: &Running) {
    std::thread::sleep(100 * MILLI);
    assert!(!running.has_returned());
}

#[test]
fn requests_in_flight_finish_and_idle_connections_close_with_any_kind_of_tokio() {
    let plain = || Runtime::builder().parallelism(2);
    for runtime in [hosted(1), hosted(2), plain().tokio(TOKIO.handle().clone()), plain()] {
        let (gate, router) = gated();
        let mut running = Running::on(runtime, Server::new(), router);
        let (silent, idle, waiting) =
            (running.connect(), running.begin("/"), running.begin("/wait"));
        let http2 = Client::new(running.address, Version::HTTP_2).begin("/wait");
        gate.until_reached(2);
        assert_eq!((idle.status(), running.runtime().metrics().live >= 3), (200, true));

        running.stop();
        assert_eq!([silent.rest(), idle.rest()], [b""; 2]);
        assert_keeps_waiting(&running);
        gate.open();
        let head = waiting.head();
        assert!(head.contains(" 200 ") && head.contains("connection: close"), "{head}");
        assert_eq!(TOKIO.block_on(http2).unwrap().unwrap().0, 200);
        running.wait();
        assert_eq!(gate.cancelled.load(SeqCst), 0);
    }
}

#[test]
fn an_upload_and_a_streamed_body_in_progress_finish() {
    let (gate, router) = gated();
    let slow = || stream(|out| Ok(gate.pass().map(|()| out.write_all(b"all of it"))??));
    let mut running = Running::new(router.route("/stream", get(handler(slow))));
    let (uploading, download) = (running.connect(), running.client().begin("/stream"));
    uploading
        .send("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    assert_eq!(uploading.status(), 100);
    gate.until_reached(1);
    running.stop();
    uploading.send("late");
    gate.open();
    assert_eq!(
        (uploading.status(), TOKIO.block_on(download).unwrap().unwrap()),
        (200, (200, "all of it".into()))
    );
    running.wait();
}

/// The process usually ends when `serve` returns, which would cut such a handler's commit short.
#[test]
fn a_handler_or_a_writer_whose_client_has_left_is_waited_for() {
    for path in ["/finish", "/stream"] {
        let (gate, router) = gated();
        let writer = || stream(|_| Ok(gate.pass_in_any_case()));
        let mut running = Running::new(router.route("/stream", get(handler(writer))));
        let abandoned = running.begin(path);
        gate.until_reached(1);
        drop(abandoned);
        gate.until_cancelled(1);
        running.stop();
        assert_keeps_waiting(&running);
        gate.open();
        running.wait();
    }
}

#[test]
fn after_the_grace_period_handlers_are_cancelled_and_get_a_moment_to_clean_up() {
    static CLEANED_UP: AtomicUsize = AtomicUsize::new(0);
    let (gate, router) = gated();
    let tidy = || {
        gate.pass().unwrap_err();
        loomlet::shield(|| loomlet::sleep(20 * MILLI)).unwrap();
        CLEANED_UP.fetch_add(1, SeqCst);
    };
    let server = Server::new().grace_period(10 * MILLI);
    let mut running = Running::on(hosted(2), server, router.route("/tidy", get(handler(tidy))));
    let (http1, http2) =
        (running.begin("/tidy"), Client::new(running.address, Version::HTTP_2).begin("/tidy"));
    // This one never ends, and must not keep the server from returning.
    let _stubborn = running.begin("/finish");
    gate.until_reached(3);
    running.stop();
    running.wait();
    assert_eq!((CLEANED_UP.load(SeqCst), http1.rest()), (2, Vec::new()));
    assert!(TOKIO.block_on(http2).unwrap().is_err());
    gate.open();
}

#[test]
fn a_stop_under_load_answers_every_request_whose_handler_ran() {
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let handled = Arc::new(AtomicUsize::new(0));
        let counted = handled.clone();
        let count = move || _ = (counted.fetch_add(1, SeqCst), loomlet::sleep(MILLI));
        let mut running = Running::new(Router::new().route("/", get(handler(count))));
        let stopping = Arc::new(loomlet::CancelToken::new());
        let clients = [(); 16].map(|()| {
            let (client, stopping) = (Client::new(running.address, version), stopping.clone());
            TOKIO.spawn(async move {
                let mut answered = 0;
                while !stopping.is_cancelled()
                    && let Ok((200, _)) = answer(client.request("/")).await
                {
                    answered += 1;
                }
                answered
            })
        });
        until(|| handled.load(SeqCst) > 500);
        running.stop();
        stopping.cancel();
        running.wait();
        let answered: usize =
            clients.into_iter().map(|client| TOKIO.block_on(client).unwrap()).sum();
        assert_eq!(answered, handled.load(SeqCst), "{version:?}");
    }
}

/// State often has a destructor that waits, such as an executor's, which a tokio task could not run.
#[test]
fn the_routers_state_is_dropped_where_it_may_wait_before_serve_returns() {
    struct FlushOnDrop(mpsc::Sender<()>);
    impl Drop for FlushOnDrop {
        fn drop(&mut self) {
            loomlet::shield(|| loomlet::sleep(MILLI)).unwrap();
            self.0.send(()).unwrap();
        }
    }
    let (flush, flushed) = mpsc::channel();
    let state = Arc::new(FlushOnDrop(flush));
    let router =
        Router::new().route("/", get(handler(|_: axum::extract::State<Arc<FlushOnDrop>>| ())));
    let mut running = Running::new(router.with_state(state));
    let idle = running.begin("/");
    assert_eq!(idle.status(), 200);
    running.stop();
    running.wait();
    assert_eq!(flushed.try_recv(), Ok(()));
}

#[test]
fn dropping_the_runtime_cancels_the_handlers_and_ends_the_server() {
    let (gate, router) = gated();
    let mut running = Running::new(router);
    let connections = [(); 4].map(|()| running.begin("/wait"));
    gate.until_reached(4);
    running.runtime.take().unwrap().shutdown_timeout(PATIENCE).unwrap();
    running.wait();
    assert_eq!(gate.cancelled.load(SeqCst), 4);
    connections.iter().for_each(|connection| drop(connection.rest()));
}

#[test]
fn a_simulation_cannot_serve_and_says_so() {
    let refused = loomlet::testing::simulate(0, || {
        loomlet::web::serve(loomlet::net::TcpListener::bind("127.0.0.1:0")?, Router::new())
    });
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
}
