//! An HTTP server with a virtual thread for each connection, and a client with a pool.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream};
use loomlet::{CancelToken, scope, sleep, timeout};

use crate::wire::{self, Inbox, Request, Response};

/// How long a client may take to send a request, or to take its answer.
const PATIENCE: Duration = Duration::from_secs(60);

/// Serves until `stop` is cancelled, and then until the requests in progress are answered.
pub fn serve(
    listener: TcpListener,
    stop: &CancelToken,
    handler: impl Fn(&Request) -> Response + Sync,
) -> io::Result<()> {
    let handler = &handler;
    scope(|s| {
        while !stop.is_cancelled() {
            match stop.run(|| listener.accept()) {
                Ok((stream, _)) => drop(s.fork(move || {
                    // One connection's failure is no reason to stop the rest.
                    let error = converse(stream, stop, handler).err();
                    tracing::trace!(?error, "connection closed");
                    Ok(())
                })),
                Err(_) if stop.is_cancelled() => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept");
                    sleep(Duration::from_millis(100))?;
                }
            }
        }
        drop(listener);
        Ok(())
    })
}

fn converse(
    stream: TcpStream,
    stop: &CancelToken,
    handler: impl Fn(&Request) -> Response,
) -> io::Result<()> {
    let mut connection = Connection::new(stream)?;
    loop {
        // Only the wait for a request is within the token's reach, not the work on one.
        let received = stop.run(|| timeout(PATIENCE, || connection.receive(Inbox::take_request)));
        let (response, keeps_alive) = match received {
            Ok(request) => (handler(&request), request.keeps_alive && !stop.is_cancelled()),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                (Response::new(400, error.to_string()), false)
            }
            Err(error) => return Err(error),
        };
        timeout(PATIENCE, || connection.send(&response.encode(keeps_alive)))?;
        if !keeps_alive {
            return Ok(());
        }
    }
}

pub struct Client {
    server: SocketAddr,
    /// std's lock will do, as nothing waits while holding it.
    idle: Mutex<Vec<Connection>>,
}

impl Client {
    pub fn new(server: SocketAddr) -> Self {
        Self { server, idle: Mutex::default() }
    }

    /// A connection goes back to the pool only after a whole exchange, so a cancel closes it.
    pub fn get(&self, path: &str, request_id: u64) -> io::Result<Response> {
        let mut pooled = self.idle.lock().unwrap().pop();
        loop {
            let is_pooled = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => Connection::new(TcpStream::connect(self.server)?)?,
            };
            let sent = connection.send(&wire::get(path, request_id));
            match sent.and_then(|()| connection.receive(Inbox::take_response)) {
                Ok(response) => {
                    self.idle.lock().unwrap().push(connection);
                    return Ok(response);
                }
                // The server may have closed it while it was idle.
                Err(_) if is_pooled && connection.inbox.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    inbox: Inbox,
}

impl Connection {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, inbox: Inbox::default() })
    }

    fn send(&mut self, message: &str) -> io::Result<()> {
        self.stream.write_all(message.as_bytes())
    }

    fn receive<T>(&mut self, take: fn(&mut Inbox) -> io::Result<Option<T>>) -> io::Result<T> {
        loop {
            if !self.inbox.is_empty()
                && let Some(message) = take(&mut self.inbox)?
            {
                return Ok(message);
            }
            let count = self.stream.read(self.inbox.room()?)?;
            self.inbox.fill(count)?;
        }
    }
}
