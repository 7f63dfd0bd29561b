//! `web::serve` and its handlers, called by real clients.

mod connections;
mod draining;
mod requests;
mod streams;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};

use axum::Router;
use axum::http::Version;
use loomlet::net::TcpListener;
use loomlet::sync::CountDownLatch;
use loomlet::web::Server;
use loomlet::{Cancelled, JoinHandle, Runtime, RuntimeBuilder, timeout};

use crate::common::*;

pub fn hosted(carriers: usize) -> RuntimeBuilder {
    Runtime::builder().parallelism(carriers).on_pinned(|_| ()).start_tokio().unwrap()
}

/// A server on a runtime of its own.
pub struct Running {
    pub address: SocketAddr,
    serving: Option<JoinHandle<io::Result<()>>>,
    runtime: Option<Runtime>,
}

impl Running {
    /// With the default settings, on two carriers.
    pub fn new(router: Router) -> Self {
        Self::on(hosted(2), Server::new(), router)
    }

    pub fn on(runtime: RuntimeBuilder, server: Server, router: Router) -> Self {
        Self::at(TcpListener::bind("127.0.0.1:0").unwrap(), runtime, server, router)
    }

    fn at(listener: TcpListener, runtime: RuntimeBuilder, server: Server, router: Router) -> Self {
        let runtime = runtime.build().unwrap();
        let address = listener.local_addr().unwrap();
        let serving = runtime.spawn(move || server.serve(listener, router));
        until(|| runtime.metrics().started > 0);
        Self { address, serving: Some(serving), runtime: Some(runtime) }
    }

    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().unwrap()
    }

    pub fn client(&self) -> Client {
        Client::new(self.address, Version::HTTP_11)
    }

    pub fn connect(&self) -> Connection {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection(socket)
    }

    /// Sends a request on a new connection.
    pub fn begin(&self, path: &str) -> Connection {
        let connection = self.connect();
        connection.get(path);
        connection
    }

    /// Cancels the server, and returns once it accepts no more connections.
    fn stop(&self) {
        self.serving.as_ref().unwrap().cancel();
        // Binding asks nothing of whichever server may get the port next.
        until(|| std::net::TcpListener::bind(self.address).is_ok());
    }

    fn has_returned(&self) -> bool {
        self.serving.as_ref().unwrap().is_finished()
    }

    fn wait(&mut self) {
        timeout(PATIENCE, || self.serving.take().unwrap().join()).unwrap().unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let stopped = self.runtime.take().map(|runtime| runtime.shutdown_timeout(PATIENCE));
        if !std::thread::panicking() {
            stopped.transpose().unwrap();
        }
    }
}

/// A client that speaks one version of HTTP.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    address: SocketAddr,
    version: Version,
}

impl Client {
    pub fn new(address: SocketAddr, version: Version) -> Self {
        let builder = reqwest::Client::builder().no_proxy().timeout(PATIENCE);
        let builder =
            if version == Version::HTTP_2 { builder.http2_prior_knowledge() } else { builder };
        Self { http: builder.build().unwrap(), address, version }
    }

    fn request(&self, path: &str) -> reqwest::RequestBuilder {
        self.http.get(format!("http://{}{path}", self.address)).version(self.version)
    }

    /// Sends a request in the background. Aborting the task abandons the request.
    fn begin(&self, path: &str) -> tokio::task::JoinHandle<reqwest::Result<(u16, String)>> {
        TOKIO.spawn(answer(self.request(path)))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        TOKIO.block_on(answer(self.request(path))).unwrap()
    }
}

async fn answer(request: reqwest::RequestBuilder) -> reqwest::Result<(u16, String)> {
    let response = request.send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

/// A client that writes HTTP/1 by hand, so that it can be slow or rude.
pub struct Connection(TcpStream);

impl Connection {
    fn send(&self, text: &str) {
        (&self.0).write_all(text.as_bytes()).unwrap();
    }

    fn get(&self, path: &str) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"));
    }

    /// Reads a response's head.
    #[track_caller]
    fn head(&self) -> String {
        let (mut head, mut byte) = (String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            (&self.0).read_exact(&mut byte).unwrap();
            head.push(byte[0].into());
        }
        head
    }

    #[track_caller]
    pub fn status(&self) -> u16 {
        self.head()[9..12].parse().unwrap()
    }

    /// Waits for the server to close the connection, and gives what it sent first.
    #[track_caller]
    fn rest(&self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = (&self.0).read_to_end(&mut rest) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        rest
    }

    fn reset(self) {
        socket2::SockRef::from(&self.0).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }
}

/// Stops handlers until the test opens it.
pub struct Gate {
    reached: AtomicUsize,
    cancelled: AtomicUsize,
    for_parking: CountDownLatch,
    for_blocking: (Mutex<bool>, Condvar),
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            reached: AtomicUsize::new(0),
            cancelled: AtomicUsize::new(0),
            for_parking: CountDownLatch::new(1),
            for_blocking: (Mutex::new(false), Condvar::new()),
        }
    }

    pub fn leaked() -> &'static Self {
        Box::leak(Box::new(Self::new()))
    }

    pub fn pass(&self) -> Result<(), Cancelled> {
        self.reached.fetch_add(1, SeqCst);
        self.for_parking.wait().inspect_err(|_| _ = self.cancelled.fetch_add(1, SeqCst))
    }

    /// Like a handler that must finish its work even if it is cancelled.
    fn pass_in_any_case(&self) {
        self.pass().or_else(|_| loomlet::shield(|| self.for_parking.wait())).unwrap();
    }

    pub fn block_carrier(&self) {
        self.reached.fetch_add(1, SeqCst);
        let (is_open, opened) = &self.for_blocking;
        drop(opened.wait_timeout_while(is_open.lock().unwrap(), 2 * PATIENCE, |is_open| !*is_open));
    }

    pub fn open(&self) {
        self.for_parking.count_down();
        *self.for_blocking.0.lock().unwrap() = true;
        self.for_blocking.1.notify_all();
    }

    #[track_caller]
    pub fn until_reached(&self, count: usize) {
        until(|| self.reached.load(SeqCst) == count);
    }

    #[track_caller]
    pub fn until_cancelled(&self, count: usize) {
        until(|| self.cancelled.load(SeqCst) == count);
    }
}

/// `/` answers at once, `/wait` at the gate or when cancelled, and `/finish` only at the gate.
fn gated() -> (&'static Gate, Router) {
    use axum::routing::any;
    use loomlet::web::handler;

    let gate = Gate::leaked();
    let router = Router::new()
        .route("/", any(handler(|_body: String| ())))
        .route("/wait", any(handler(|| _ = gate.pass())))
        .route("/finish", any(handler(|| gate.pass_in_any_case())));
    (gate, router)
}
