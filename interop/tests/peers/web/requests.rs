//! What each request gets: a thread, a deadline, a limit, scoped values and a name.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::extract::{ConnectInfo, Extension, Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use loomlet::web::{RequestLayer, handler};
use loomlet::{ScopedValue, VirtualThreadPerTaskExecutor, scope, sleep, thread, time};

use super::*;

#[test]
fn every_response_has_its_own_users_extension_and_none_sees_a_task_local() {
    tokio::task_local!(static USER: String);
    async fn sign_in(headers: HeaderMap, mut request: Request, next: Next) -> impl IntoResponse {
        let user = headers["user"].to_str().unwrap().to_owned();
        request.extensions_mut().insert(user.clone());
        USER.scope(user, async { ([("user", USER.get())], next.run(request).await) }).await
    }
    fn whoami(Extension(user): Extension<String>) -> String {
        let before = USER.try_with(String::clone).ok();
        sleep(MILLI).unwrap();
        format!("{user} {:?}", before.or(USER.try_with(String::clone).ok()))
    }
    let router =
        || Router::new().route("/", get(handler(whoami))).layer(middleware::from_fn(sign_in));
    let running = Running::on(hosted(1), Server::new(), router());
    for (address, version) in [
        (running.address, Version::HTTP_11),
        (running.address, Version::HTTP_2),
        (serve(router()), Version::HTTP_11),
    ] {
        let clients = std::array::from_fn::<_, 8, _>(|user| {
            let client = Client::new(address, version);
            TOKIO.spawn(async move {
                for _ in 0..25 {
                    let answer = answer(client.request("/").header("user", user)).await;
                    assert_eq!(answer.unwrap(), (200, format!("{user} None")));
                }
            })
        });
        clients.into_iter().for_each(|client| TOKIO.block_on(client).unwrap());
    }
}

#[test]
fn extractors_run_first_and_a_panic_is_a_500_on_a_connection_that_lives_on() {
    fn add(
        State(base): State<u32>,
        ConnectInfo(peer): ConnectInfo<SocketAddr>,
        Path(n): Path<u32>,
        body: String,
    ) -> String {
        format!("{} {} {body}", base + n, peer.port())
    }
    let fail = || -> () { std::panic::resume_unwind(Box::new("the handler failed")) };
    let router =
        Router::new().route("/add/{n}", post(handler(add))).route("/fail", get(handler(fail)));
    let running = Running::new(router.with_state(40));
    let connection = running.begin("/fail");
    assert_eq!(connection.status(), 500);
    connection.send(
        "POST /add/2 HTTP/1.1\r\nHost: test\r\nContent-Length: 3\r\nConnection: close\r\n\r\ntea",
    );
    assert_eq!(connection.status(), 200);
    assert_eq!(
        connection.rest(),
        format!("42 {} tea", connection.0.local_addr().unwrap().port()).as_bytes()
    );

    let connection = running.connect();
    connection.send("POST /add/two HTTP/1.1\r\nHost: test\r\n\r\n");
    assert_eq!(connection.status(), 400);
}

#[test]
fn stock_axum_serve_runs_on_the_carriers_too() {
    let (gate, router) = gated();
    let runtime = hosted(2).build().unwrap();
    let address = runtime.run(|| {
        let listener = loomlet::try_block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let router = router.layer(RequestLayer::new().timeout(500 * MILLI));
        tokio::spawn(axum::serve(listener, router).into_future());
        address
    });
    let client = Client::new(address, Version::HTTP_11);
    assert_eq!([client.get("/").0, client.get("/finish").0], [200, 504]);
    gate.until_cancelled(1);
    gate.open();
}

#[test]
fn a_deadline_gives_a_504_whatever_the_handler_is_doing() {
    let (gate, router) = gated();
    let failing = || sleep(Duration::MAX).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let router = router
        .route("/fail", get(handler(failing)))
        .route("/block", get(handler(|| gate.block_carrier())))
        .route("/async", get(std::future::pending::<()>))
        .layer(RequestLayer::new().timeout(50 * MILLI));
    let running = Running::on(hosted(1), Server::new(), router);
    for version in [Version::HTTP_11, Version::HTTP_2] {
        for path in ["/fail", "/finish", "/async", "/block"] {
            assert_eq!(
                Client::new(running.address, version).get(path),
                (504, String::new()),
                "{path}"
            );
        }
    }
    let uploading = running.connect();
    uploading.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\nslow");
    assert_eq!(uploading.status(), 504);
    gate.open();
}

#[test]
fn a_handler_and_its_forks_run_under_the_earliest_deadline_and_an_early_error_is_kept() {
    let hours_left = || {
        let left = scope(|s| s.fork(|| Ok::<_, Cancelled>(time::remaining())).join()).unwrap();
        (StatusCode::BAD_GATEWAY, format!("{:?}", left.map(|left| left.as_secs().div_ceil(3600))))
    };
    let hours = |count: u64| RequestLayer::new().timeout(Duration::from_secs(count * 3600));
    let router = Router::new()
        .route("/shorter", get(handler(hours_left)).layer(hours(1)))
        .route("/longer", get(handler(hours_left)).layer(hours(3)))
        .layer(hours(2))
        .route(
            "/endless",
            get(handler(hours_left)).layer(RequestLayer::new().timeout(Duration::MAX)),
        );
    let running = Running::new(router);
    let answers = ["/shorter", "/longer", "/endless"].map(|path| running.client().get(path));
    assert_eq!(answers, ["Some(1)", "Some(2)", "None"].map(|left| (502, left.to_owned())));
}

#[test]
fn the_limit_spans_routes_refuses_before_a_thread_exists_and_counts_abandoned_requests() {
    let (gate, router) = gated();
    let running = Running::new(router.layer(RequestLayer::new().max_in_flight(2)));
    let (waiting, abandoned) = (running.begin("/wait"), running.begin("/finish"));
    gate.until_reached(2);
    drop(abandoned);
    gate.until_cancelled(1);

    let started = running.runtime().metrics().started;
    let uploading = running.connect();
    uploading.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n");
    assert_eq!([uploading.status(), running.begin("/").status()], [503; 2]);
    assert_eq!(running.runtime().metrics().started, started);
    gate.open();
    assert_eq!(waiting.status(), 200);
    until(|| running.begin("/").status() == 200);
}

#[test]
fn work_that_a_handler_leaves_running_holds_up_neither_the_limit_nor_a_stop() {
    let start_job =
        || drop(loomlet::VCompletableFuture::supply_async(|| Ok(sleep(Duration::MAX)?)));
    let router = Router::new().route("/", get(handler(start_job)));
    let mut running = Running::new(router.layer(RequestLayer::new().max_in_flight(1)));
    assert_eq!([running.begin("/").status(), running.begin("/").status()], [200; 2]);
    running.stop();
    running.wait();
}

/// A client that sends its next request the moment it has an answer must not be refused by the limit.
#[test]
fn clients_that_stay_within_the_limit_are_never_refused() {
    let executor = |runtime: &Runtime| {
        runtime.run(|| VirtualThreadPerTaskExecutor::builder().max_concurrency(1).build())
    };
    let elsewhere = hosted(2).build().unwrap();
    for layer in [
        RequestLayer::new().max_in_flight(1),
        RequestLayer::new().executor(Arc::new(executor(&elsewhere))),
    ] {
        let running = Running::new(gated().1.layer(layer));
        let connection = running.connect();
        for _ in 0..1000 {
            connection.get("/");
            assert_eq!(connection.status(), 200);
        }
    }
}

#[test]
fn functions_around_a_handler_nest_bind_values_and_may_answer_themselves() {
    static TRAIL: ScopedValue<String> = ScopedValue::new();
    fn mark(layer: RequestLayer, name: &'static str) -> RequestLayer {
        layer.around(move |request, next| {
            if request.uri.query() == Some(name) {
                return (StatusCode::FORBIDDEN, name).into_response();
            }
            sleep(MILLI).unwrap();
            let outer = if TRAIL.is_bound() { TRAIL.get() } else { request.uri.path().to_owned() };
            TRAIL.run(format!("{outer} {name}"), || next.run())
        })
    }
    let trail = || scope(|s| s.fork(|| Ok::<_, Cancelled>(TRAIL.get())).join()).unwrap();
    let router = Router::new()
        .route("/tea", get(handler(trail)))
        .layer(mark(mark(RequestLayer::new(), "c"), "d"))
        .layer(mark(mark(RequestLayer::new(), "a"), "b"));
    let running = Running::new(router);
    assert_eq!(running.client().get("/tea"), (200, "/tea a b c d".into()));
    assert_eq!(running.client().get("/tea?c"), (403, "c".into()));
}

#[test]
fn a_thread_is_named_after_its_route() {
    let name = || get(handler(|| thread::current().name().unwrap_or("none").to_owned()));
    let executor = Arc::new(VirtualThreadPerTaskExecutor::new());
    let router = Router::new()
        .nest("/shops/{shop}", Router::new().route("/orders/{id}", name()))
        .route("/pooled/{id}", name().layer(RequestLayer::new().executor(executor)))
        .fallback_service(name())
        .layer(RequestLayer::new());
    let running = Running::new(router);
    let names =
        ["/shops/tea/orders/7", "/pooled/7", "/unknown"].map(|path| running.client().get(path).1);
    assert_eq!(names, ["/shops/{shop}/orders/{id}", "/pooled/{id}", "none"]);
}

/// One line makes the handlers of all these routes.
#[test]
fn each_route_that_blocks_its_carrier_is_reported_on_its_own() {
    for has_executor in [false, true] {
        let ((report, reports), gates) = (mpsc::channel(), [Gate::leaked(), Gate::leaked()]);
        let runtime = hosted(1).max_pool_size(1).pin_threshold(10 * MILLI);
        let runtime =
            runtime.on_pinned(move |event| drop(report.send(event.clone()))).build().unwrap();
        let listener = loomlet::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, line) = (listener.local_addr().unwrap(), line!() + 2);
        let serving = runtime.spawn(move || {
            let blocking = |gate: &'static Gate| {
                get(handler(|| (loomlet::spawn(|| ()), gate.block_carrier()).1))
            };
            let router =
                Router::new().route("/a", blocking(gates[0])).route("/b", blocking(gates[1]));
            let executor = has_executor.then(VirtualThreadPerTaskExecutor::new).map(Arc::new);
            let layer = executor.into_iter().fold(RequestLayer::new(), RequestLayer::executor);
            loomlet::web::serve(listener, router.layer(layer))
        });
        let running = Running { address, serving: Some(serving), runtime: Some(runtime) };
        for (path, gate) in ["/a", "/b"].into_iter().zip(gates) {
            let connection = running.begin(path);
            let mut events = std::iter::from_fn(|| reports.recv_timeout(PATIENCE).ok());
            let event = events.find(|event| event.name.as_deref() == Some(path));
            gate.open();
            let site = event.unwrap_or_else(|| panic!("{path} was not reported")).site;
            assert!(site.file() == file!() && site.line().abs_diff(line) < 3, "{site}");
            assert_eq!(connection.status(), 200);
        }
    }
}

#[test]
fn an_async_handler_that_blocks_by_mistake_fails_only_its_own_request() {
    let mistaken = async || sleep(MILLI).unwrap();
    let running = Running::on(hosted(1), Server::new(), gated().1.route("/mistake", get(mistaken)));
    let bystander = running.connect();
    assert_eq!(running.begin("/mistake").rest(), b"");
    bystander.get("/");
    assert_eq!(bystander.status(), 200);
}
