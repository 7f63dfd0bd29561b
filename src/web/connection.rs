//! Serving one connection, and keeping track of all that are open.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::Request;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use slab::Slab;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tower_service::Service;

use super::server::Server;
use super::traffic::{IdleTimer, Traffic};
use crate::Cancelled;
use crate::engine::{self, RuntimeHandle};
use crate::lowlevel::{WaitKind, wait_for, waker};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    /// Connections close once their requests in flight are answered.
    Draining,
    /// Connections close at once.
    Aborting,
}

/// The open connections of one server.
pub(super) struct Connections {
    settings: Server,
    http: Builder<Executor>,
    executor: Executor,
    shards: Box<[CachePadded<Shard>]>,
    phase: AtomicCell<Phase>,
    /// The thread that called `serve`.
    server: Waker,
}

/// The connections on one tokio runtime.
struct Shard {
    tokio: Handle,
    count: AtomicUsize,
    /// Woken when the phase changes.
    tasks: Mutex<Slab<Waker>>,
}

/// A connection's entry in its shard, which its handlers keep until they have ended.
pub(super) struct Open {
    connections: Arc<Connections>,
    shard: usize,
    task: Option<usize>,
}

impl Connections {
    pub(super) fn new(settings: Server, runtime: RuntimeHandle, tokios: &[Handle]) -> Self {
        let executor = Executor(runtime);
        let mut http = Builder::new(executor.clone());
        // `IdleTimer` does the work of hyper's own limit, which would set a timer for every request.
        http.http1().header_read_timeout(None).half_close(settings.allows_half_close);
        http.http2().enable_connect_protocol();
        let shard = |tokio: &Handle| Shard {
            tokio: tokio.clone(),
            count: AtomicUsize::new(0),
            tasks: Mutex::default(),
        };
        let shards = tokios.iter().map(shard).map(CachePadded::new).collect();
        Self {
            settings,
            http,
            executor,
            shards,
            phase: AtomicCell::new(Phase::Serving),
            server: waker(),
        }
    }

    /// The shard with the fewest connections.
    pub(super) fn emptiest_shard(&self) -> (usize, &Handle) {
        let emptiest =
            self.shards.iter().enumerate().min_by_key(|(_, shard)| shard.count.load(Relaxed));
        emptiest.map(|(index, shard)| (index, &shard.tokio)).expect("there is a shard")
    }

    pub(super) fn serve(
        self: &Arc<Self>,
        shard: usize,
        stream: TcpStream,
        peer: SocketAddr,
        router: Router,
    ) {
        // Only Linux promises that a connection inherits this from its listener.
        if cfg!(not(target_os = "linux")) {
            _ = stream.set_nodelay(true);
        }
        self.shards[shard].count.fetch_add(1, Relaxed);
        let open = Open { connections: self.clone(), shard, task: None };
        self.shards[shard].tokio.spawn(open.serve(stream, peer, router));
    }

    /// Moves on to `phase`, and waits until no connection or handler is left.
    pub(super) fn close(&self, phase: Phase) -> Result<(), Cancelled> {
        self.phase.store(phase);
        for shard in &self.shards {
            let tasks: Vec<_> = shard.tasks().iter().map(|(_, task)| task.clone()).collect();
            tasks.into_iter().for_each(Waker::wake);
        }
        let is_empty = || self.shards.iter().all(|shard| shard.count.load(SeqCst) == 0);
        wait_for(WaitKind::Io.wait(), |_| if is_empty() { Poll::Ready(()) } else { Poll::Pending })
    }
}

impl Shard {
    fn tasks(&self) -> MutexGuard<'_, Slab<Waker>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Open {
    async fn serve(mut self, stream: TcpStream, peer: SocketAddr, router: Router) {
        let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        self.task = Some(self.connections.shards[self.shard].tasks().insert(task));
        let open = Arc::new(self);
        let Connections { settings, http, executor, phase, .. } = &*open.connections;

        let (traffic, router) = (Arc::new(Traffic::default()), RefCell::new(router));
        let service = service_fn({
            let (traffic, open) = (traffic.clone(), &open);
            move |mut request: Request<Incoming>| {
                let in_flight = traffic.begin_request(request.version());
                request.extensions_mut().insert(ConnectInfo(peer));
                request.extensions_mut().insert(open.clone());
                let response = router.borrow_mut().call(request);
                async move {
                    Ok::<_, Infallible>(response.await?.map(|body| in_flight.until_sent(body)))
                }
            }
        });
        let mut connection =
            pin!(http.serve_connection_with_upgrades(TokioIo::new(traffic.watch(stream)), service));
        let sleep = pin!(tokio::time::sleep(settings.header_timeout));
        let (mut timer, mut is_draining) = (IdleTimer::new(sleep), false);
        poll_fn(|context| {
            let phase = phase.load();
            if phase == Phase::Aborting {
                return Poll::Ready(());
            } else if phase == Phase::Draining && !std::mem::replace(&mut is_draining, true) {
                connection.as_mut().graceful_shutdown();
            }
            if executor.enter(|| connection.as_mut().poll(context)).is_ready() {
                return Poll::Ready(());
            }
            timer.poll(&traffic, settings, context)
        })
        .await;
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let shard = &self.connections.shards[self.shard];
        let _task = self.task.map(|task| shard.tasks().remove(task));
        // Waking while the server still serves would only be spurious.
        if shard.count.fetch_sub(1, SeqCst) == 1 && self.connections.phase.load() != Phase::Serving
        {
            self.connections.server.wake_by_ref();
        }
    }
}

/// Runs hyper's futures so that their handlers go to the server's loomlet runtime.
#[derive(Clone)]
struct Executor(RuntimeHandle);

impl Executor {
    fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        if engine::carrier_index().is_some() { f() } else { self.0.enter(f) }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        let executor = self.clone();
        tokio::spawn(async move {
            let mut future = pin!(future);
            poll_fn(|context| executor.enter(|| future.as_mut().poll(context))).await;
        });
    }
}
