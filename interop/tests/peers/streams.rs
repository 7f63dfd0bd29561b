//! Libraries that take any `Read + Write`, with both ends on one carrier.

use std::io::{self, ErrorKind, Read, Write};

use loomlet::net::{TcpListener, TcpStream};
use loomlet::{BoxError, scope, timeout};
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use tungstenite::Message;

use crate::common::*;

fn converse(
    server: impl FnOnce(TcpStream) -> Result<(), BoxError> + Send,
    client: impl FnOnce(TcpStream) -> Result<(), BoxError> + Send,
) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let both = || {
        scope(|s| {
            s.fork(|| server(listener.accept()?.0));
            client(TcpStream::connect(listener.local_addr()?)?)
        })
    };
    one_carrier().run(both).unwrap();
}

#[test]
fn rustls_carries_megabytes_and_survives_a_deadline() {
    const SIZE: u64 = 8 << 20;
    let (certificate, config) = identity();
    let server = |stream| {
        let mut tls = StreamOwned::new(ServerConnection::new(config)?, stream);
        tls.read_exact(&mut [0; 2])?;
        io::copy(&mut io::repeat(7).take(SIZE), &mut tls)?;
        tls.conn.send_close_notify();
        Ok(tls.flush()?)
    };
    converse(server, |stream| {
        let connection = ClientConnection::new(trusting(certificate), "localhost".try_into()?)?;
        let (mut tls, mut received) = (StreamOwned::new(connection, stream), Vec::new());
        let silence = timeout(50 * MILLI, || tls.read(&mut [0]));
        assert_eq!(silence.unwrap_err().kind(), ErrorKind::TimedOut);
        tls.write_all(b"go")?;
        tls.read_to_end(&mut received)?;
        assert!(received == vec![7; SIZE as usize]);
        Ok(())
    });
}

#[test]
fn tungstenite_echoes_and_survives_a_deadline() {
    let server = |stream| {
        let mut socket = tungstenite::accept(stream)?;
        while let message @ (Message::Text(_) | Message::Binary(_)) = socket.read()? {
            socket.send(message)?;
        }
        Ok(())
    };
    converse(server, |stream| {
        let (mut socket, _) = tungstenite::client("ws://localhost/", stream)?;
        let silence = timeout(5 * MILLI, || socket.read()).unwrap_err();
        assert!(matches!(silence, tungstenite::Error::Io(io) if io.kind() == ErrorKind::TimedOut));
        for message in [Message::text("hello"), Message::binary(vec![7; 4 << 20])] {
            socket.send(message.clone())?;
            assert!(socket.read()? == message);
        }
        Ok(socket.close(None)?)
    });
}
