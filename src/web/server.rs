//! Accepting connections, spreading them over the carriers, and draining them at the end.

use std::any::Any;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::runtime::Handle;

use super::connection::{Connections, Phase};
use crate::engine::{self, RuntimeHandle};
use crate::net::TcpListener;
use crate::tokio::{Hosted, Owned};
use crate::{block_on, shield, timeout};

/// The pause after a failed accept, such as for want of descriptors, which would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How long the handlers that are cancelled after the grace period get to clean up.
const CLEAN_UP_TIME: Duration = Duration::from_secs(2);
/// A connection is given up once its peer has acknowledged or read nothing for this long.
const PEER_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves `router` over HTTP/1 and HTTP/2 with the default [`Server`] settings, until the caller is
/// cancelled. The [module](super) has an example.
///
/// With [`start_tokio`](crate::RuntimeBuilder::start_tokio), connections are spread over the carriers
/// and served from them. That is the fast way. Otherwise they are served by the current tokio runtime,
/// or by one that this call starts if there is none or the call blocks one of its workers. An idle
/// connection has no virtual thread. Handlers can extract `ConnectInfo<SocketAddr>`.
///
/// Handlers can call async clients that need tokio only if their runtime was built with `start_tokio`
/// or [`tokio`](crate::RuntimeBuilder::tokio). The server cannot run in a
/// [simulation](crate::testing::simulate), so call the handlers directly there.
///
/// Connections are limited only by the process's file descriptors. A connection is closed if its peer
/// acknowledges nothing for about 60 s. Under glibc, this call also lets each heap keep up to 8 MiB of
/// freed memory, so that large responses do not fault it in again.
///
/// # Errors
///
/// If the listener or tokio cannot be set up, or tokio shuts down. A failed accept is tried again
/// after a pause.
///
/// # Cancellation
///
/// It stops accepting, and lets the requests in flight finish within the
/// [grace period](Server::grace_period), even those whose clients have left. Then it cancels any that
/// remain, waits up to 2 s for them to clean up, and returns `Ok`.
#[track_caller]
pub fn serve(listener: TcpListener, router: Router) -> io::Result<()> {
    Server::new().serve(listener, router)
}

/// Settings for [`serve`].
///
/// ```
/// use std::time::Duration;
/// use loomlet::{net::TcpListener, timeout, web::Server};
///
/// let server = Server::new().grace_period(Duration::from_secs(5));
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// timeout(Duration::from_millis(1), || server.serve(listener, axum::Router::new()))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Server {
    pub(super) header_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) allows_half_close: bool,
    grace_period: Duration,
}

impl Server {
    /// The default settings.
    pub const fn new() -> Self {
        Self {
            header_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(900),
            allows_half_close: false,
            grace_period: Duration::from_secs(25),
        }
    }

    /// How long a client may take to send a request's head, counted from the connection's start for
    /// the first request and from its first byte for a later one. The default is 10 s.
    pub const fn header_timeout(self, limit: Duration) -> Self {
        Self { header_timeout: limit, ..self }
    }

    /// How long a connection is kept between requests. The default is 15 minutes, so that a load
    /// balancer in front is the one to close it.
    pub const fn idle_timeout(self, limit: Duration) -> Self {
        Self { idle_timeout: limit, ..self }
    }

    /// How long requests get to finish once the server is cancelled. The default is 25 s, which is
    /// within the 30 s that Kubernetes allows.
    pub const fn grace_period(self, grace: Duration) -> Self {
        Self { grace_period: grace, ..self }
    }

    /// Whether to answer an HTTP/1 client that has shut down its sending side. By default such a client
    /// counts as gone, since TCP cannot tell the two apart, and its handler is cancelled.
    pub const fn allow_half_close(self, is_allowed: bool) -> Self {
        Self { allows_half_close: is_allowed, ..self }
    }

    /// Like [`serve`], with these settings.
    ///
    /// # Errors
    ///
    /// As for [`serve`].
    ///
    /// # Cancellation
    ///
    /// As for [`serve`].
    #[track_caller]
    pub fn serve(self, listener: TcpListener, router: Router) -> io::Result<()> {
        if engine::is_simulated() {
            let message =
                "`web::serve` needs tokio, which cannot be simulated; call the handlers directly";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        crate::platform::keep_large_buffers();
        let runtime = RuntimeHandle::current();
        let (tokios, _own_tokio) = tokios_of(&runtime)?;
        let listener = {
            let _entered = tokios[0].enter();
            tokio::net::TcpListener::from_std(configured(listener)?)?
        };
        let connections = Arc::new(Connections::new(self, runtime, &tokios));
        // This turns each handler into a service now, and not on every request.
        let router = router.with_state(());
        // This thread keeps a clone, since the state's destructor may wait, which a task cannot.
        let mut accepting = tokios[0].spawn(accept(listener, router.clone(), connections.clone()));

        let stopped = block_on(&mut accepting);
        shield(|| {
            if stopped.is_err() {
                accepting.abort();
                _ = block_on(accepting);
            }
            _ = timeout(self.grace_period, || connections.close(Phase::Draining));
            _ = timeout(CLEAN_UP_TIME, || connections.close(Phase::Aborting));
        });
        stopped.map_or(Ok(()), |ended| ended.map_err(io::Error::other))
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

/// The tokio runtimes to spread connections over, and the one that was started for that, if any.
fn tokios_of(runtime: &RuntimeHandle) -> io::Result<(Vec<Handle>, Option<Owned>)> {
    let async_runtime = runtime.0.async_runtime().map(|it| it as &dyn Any);
    if let Some(hosted) = async_runtime.and_then(<dyn Any>::downcast_ref::<Hosted>) {
        // The caller's carrier goes first, since the clients that it has made live there.
        let mut handles: Vec<_> = hosted.handles().cloned().collect();
        let own = engine::carrier_index().unwrap_or(0) % handles.len();
        handles.rotate_left(own);
        return Ok((handles, None));
    }
    // A task that calls `serve` blocks its worker, which may be the only one that its runtime has.
    if !engine::holds_up_tokio_worker()
        && let Ok(current) = runtime.0.enter_async_runtime(0, Handle::try_current)
    {
        return Ok((vec![current], None));
    }
    let own = Owned::new(tokio::runtime::Builder::new_multi_thread().enable_all().build()?);
    Ok((vec![own.get().handle().clone()], Some(own)))
}

/// The listener's socket, with the options that its connections inherit.
fn configured(listener: TcpListener) -> io::Result<std::net::TcpListener> {
    let socket = SockRef::from(&listener).try_clone()?;
    socket.set_nonblocking(true)?;
    set_options(&socket)?;
    Ok(socket.into())
}

/// A connection that was made before the listener was [configured] has inherited nothing.
fn set_missing_options(connection: &Socket) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if connection.tcp_user_timeout()? == Some(PEER_TIMEOUT) {
        return Ok(());
    }
    set_options(connection)
}

fn set_options(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(PEER_TIMEOUT / 2).with_interval(PEER_TIMEOUT / 6),
    )?;
    // This comes last, so that a connection which inherits it has the rest too.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(PEER_TIMEOUT))?;
    Ok(())
}

async fn accept(listener: tokio::net::TcpListener, router: Router, connections: Arc<Connections>) {
    let mut has_reported = false;
    loop {
        // A socket joins the runtime that is current when it is accepted.
        let accepted = poll_fn(|context| {
            let (shard, tokio) = connections.emptiest_shard();
            let _entered = tokio.enter();
            listener.poll_accept(context).map_ok(|(stream, peer)| (shard, stream, peer))
        });
        match accepted.await {
            Ok((shard, stream, peer)) => {
                // This fails only for a connection that is broken, which serving it finds out.
                _ = set_missing_options(&SockRef::from(&stream));
                connections.serve(shard, stream, peer, router.clone());
            }
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                ) => {}
            Err(error) => {
                if !std::mem::replace(&mut has_reported, true) {
                    _ = writeln!(
                        io::stderr(),
                        "loomlet: `web::serve` cannot accept a connection, and will keep trying: {error}"
                    );
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
