//! Plain functions as handlers of a stock axum server, which runs on a tokio of its own.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::http::{Request, Response};
use axum::routing::{get, post};
use loomlet::executor::Load;
use loomlet::net::TcpStream;
use loomlet::sync::{CountDownLatch, Semaphore};
use loomlet::web::{RequestLayer, handler};
use loomlet::{
    BoxError, OverloadRejectingExecutor, VirtualThreadPerTaskExecutor, for_each_concurrent,
    is_virtual, sleep, spawn,
};
use tower::ServiceExt;
use tracing::{Instrument, Span};

use crate::common::*;

fn agent() -> ureq::Agent {
    loomlet::ureq::agent_with(
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build(),
    )
}

fn status(address: SocketAddr, path: &str) -> u16 {
    agent().get(format!("http://{address}{path}")).call().unwrap().status().as_u16()
}

#[test]
fn handlers_read_their_bodies_and_block_side_by_side() {
    static ALL_IN: CountDownLatch = CountDownLatch::new(100);
    fn length(body: String) -> String {
        ALL_IN.count_down();
        ALL_IN.wait().unwrap();
        format!("{} {}", is_virtual(), body.len())
    }
    one_carrier().run(|| {
        let address = serve(Router::new().route("/", post(handler(length))));
        let call = |size: usize| -> Result<(), BoxError> {
            let mut response = agent().post(format!("http://{address}/")).send("x".repeat(size))?;
            assert_eq!(response.body_mut().read_to_string()?, format!("true {size}"));
            Ok(())
        };
        for_each_concurrent((0..100).map(|n| n * 5000), 100, call).unwrap();
    });
}

#[test]
fn a_handler_is_cancelled_when_its_client_goes_away() {
    let limited = || VirtualThreadPerTaskExecutor::builder().max_concurrency(1).build();
    for executor in [VirtualThreadPerTaskExecutor::new, limited] {
        one_carrier().run(|| {
            let (stage, executor) = (Arc::new(AtomicUsize::new(0)), Arc::new(executor()));
            let shared = stage.clone();
            let endless = move || {
                shared.store(1, SeqCst);
                sleep(Duration::MAX).unwrap_err();
                shared.store(2, SeqCst);
            };
            let layer = RequestLayer::new().executor(executor.clone());
            let mut client = TcpStream::connect(serve(
                Router::new().route("/", get(handler(endless))).layer(layer),
            ))
            .unwrap();
            client.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
            until(|| stage.load(SeqCst) == 1);
            drop(client);
            until(|| stage.load(SeqCst) == 2 && executor.in_flight() == 0);
        });
    }
}

#[test]
fn overload_a_full_executor_and_shutdown_give_503_and_a_panic_500() {
    static IS_HOT: AtomicBool = AtomicBool::new(false);
    static GATE: Semaphore = Semaphore::new(0);
    fn fail() {
        std::panic::resume_unwind(Box::new("the handler failed"));
    }
    one_carrier().run(|| {
        let sampler = || Load { cpu: f64::from(IS_HOT.load(SeqCst)), memory: 0.0 };
        let builder = OverloadRejectingExecutor::builder().max_in_flight(1).period(MILLI);
        let executor = Arc::new(builder.sampler(sampler).on_event(drop).build().unwrap());
        let router = Router::new()
            .route("/", get(handler(|| ())))
            .route("/wait", get(handler(|| GATE.acquire().unwrap().forget())))
            .route("/fail", get(handler(fail)));
        let address = serve(router.layer(RequestLayer::new().executor(executor.clone())));
        let when_idle = |path| {
            until(|| executor.in_flight() == 0);
            status(address, path)
        };
        assert_eq!([when_idle("/fail"), when_idle("/")], [500, 200]);

        for (is_hot, expected) in [(true, 503), (false, 200)] {
            IS_HOT.store(is_hot, SeqCst);
            until(|| executor.is_overloaded() == is_hot);
            assert_eq!(when_idle("/"), expected);
        }

        until(|| executor.in_flight() == 0);
        let waiting = spawn(move || status(address, "/wait"));
        until(|| GATE.queue_length() == 1);
        assert_eq!(status(address, "/"), 503);
        executor.shutdown();
        GATE.add_permits(1);
        assert_eq!([waiting.join().unwrap(), when_idle("/")], [200, 503]);
    });
}

/// Both the limit and the dropped service could block the one thread that must open the gate.
#[test]
fn a_plain_handler_runs_in_the_requests_span_and_never_blocks_the_server() {
    static GATE: Semaphore = Semaphore::new(0);
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    let runtime = one_carrier();
    let executor =
        runtime.run(|| VirtualThreadPerTaskExecutor::builder().max_concurrency(1).build());
    let service = loomlet::tower::service_fn(|_: Request<()>| {
        GATE.acquire().unwrap().forget();
        Ok::<_, Infallible>(Response::new(Span::current().metadata().map(|span| span.name())))
    })
    .executor(Arc::new(executor));
    let server = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let requests = [service.clone(), service].map(|service| {
        server.spawn(service.oneshot(Request::new(())).instrument(tracing::info_span!("request")))
    });
    server.spawn(async { GATE.add_permits(2) });
    let [first, second] = requests.map(|request| server.block_on(request).unwrap().unwrap());
    assert_eq!((*first.body(), second.status().as_u16()), (Some("request"), 503));
}
