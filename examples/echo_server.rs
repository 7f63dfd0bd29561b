//! An echo server with a virtual thread for each connection.
//!
//! `cargo run --example echo_server -- 127.0.0.1:7000` serves until it is killed. With no address,
//! it serves a thousand clients of its own and exits.

use std::io::{self, Read, Write};
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream};
use loomlet::{for_each_concurrent, sleep, spawn};

fn serve(listener: TcpListener) -> io::Result<()> {
    for stream in listener.incoming() {
        match stream {
            Ok(stream) => drop(spawn(move || echo(stream))),
            // Out of descriptors, say: give other connections time to close.
            Err(error) => {
                eprintln!("cannot accept: {error}");
                sleep(Duration::from_millis(100))?;
            }
        }
    }
    Ok(())
}

fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = [0; 1024];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let wanted = std::env::args().nth(1);
    let listener = TcpListener::bind(wanted.as_deref().unwrap_or("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    println!("echoing on {address}");
    let server = spawn(move || serve(listener));
    if wanted.is_some() {
        return server.join()?;
    }
    for_each_concurrent(0..1000_u32, 100, |number| -> io::Result<()> {
        let (mut stream, mut reply) = (TcpStream::connect(address)?, [0; 4]);
        stream.write_all(&number.to_be_bytes())?;
        stream.read_exact(&mut reply)?;
        assert_eq!(u32::from_be_bytes(reply), number);
        Ok(())
    })?;
    println!("1000 clients each got their own number back");
    Ok(())
}
