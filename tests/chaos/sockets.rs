//! Conversations over loopback sockets.

use std::io::{self, Read, Write};

#[cfg(unix)]
use loomlet::net::UnixStream;
use loomlet::net::{TcpListener, TcpStream};
use loomlet::sync::RateLimiter;
use loomlet::{net::UdpSocket, scope};

use crate::actor::{Actor, Outcome};
use crate::sharing::anywhere;

/// A closed connection holds its port for a minute, and a long run must not use them all up.
static PORTS: RateLimiter =
    RateLimiter::new(100, std::time::Duration::from_secs(1)).with_burst(100);

pub fn echo(actor: &mut Actor) -> Outcome<()> {
    if PORTS.try_acquire() {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        return converse(actor, || TcpStream::connect(address), || Ok(listener.accept()?.0));
    }
    #[cfg(unix)]
    {
        let (client, server) = UnixStream::pair()?;
        converse(actor, || Ok(client), || Ok(server))?;
    }
    Ok(())
}

/// Sends random bytes, at times more than a socket holds, and checks what comes back.
fn converse<S: Sync>(
    actor: &mut Actor,
    connect: impl FnOnce() -> io::Result<S>,
    accept: impl FnOnce() -> io::Result<S> + Send,
) -> Outcome<()>
where
    for<'a> &'a S: Read + Write,
{
    let length = if actor.one_in(64) { 1 << 20 } else { actor.rng.usize(1..256) };
    let mut sent = vec![0; length];
    actor.rng.fill(&mut sent);
    let (server, writer) = (actor.child(), actor.child());
    scope(|s| {
        s.fork(|| {
            anywhere(server, |actor| {
                let stream = accept()?;
                actor.stumble()?;
                Ok(io::copy(&mut &stream, &mut &stream).map(drop)?)
            })
        });
        let (stream, mut received) = (connect()?, vec![0; length]);
        scope(|s| {
            s.fork(|| anywhere(writer, |_| Ok((&stream).write_all(&sent)?)));
            (&stream).read_exact(&mut received).map_err(loomlet::Error::from)
        })?;
        assert!(received == sent, "bytes changed on the way");
        Ok(())
    })
}

/// Waits on a socket that hears only from itself, and so never does.
pub fn read_silence() -> Outcome<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(socket.local_addr()?)?;
    Ok(socket.recv(&mut [0]).map(drop)?)
}
