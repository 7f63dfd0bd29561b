//! How evenly a server's connections load its OS threads, if they were opened one by one.
//!
//! Each connection is opened, used once and left idle before the next, so the server is never busy
//! while it places them. Then all are used at once. "Contended" means that while they are opened,
//! other OS threads spin on every core.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Bench, compute};

const CONNECTIONS: usize = 200;
const ROUNDS: usize = 50;

pub fn run(bench: &Bench) {
    if !bench.wants("connections") {
        return;
    }
    println!(
        "\n| cores | runtime | busiest thread ÷ even share | µs a request |\n|---|---|---|---|"
    );
    for (cores, spinners) in [("quiet", 0), ("contended", cores())] {
        let report = |name, address| {
            let (spread, micros) = drive(address, spinners).unwrap();
            println!("| {cores} | {name} | {spread:.2} | {micros:.1} |");
        };
        let ((listener, address), runtime) = (listen(), loomlet::Runtime::new().unwrap());
        runtime.spawn(|| serve(listener));
        report("loomlet", address);
        drop(runtime);

        let ((listener, address), runtime) = (listen(), tokio::runtime::Runtime::new().unwrap());
        runtime.spawn(serve_on_tokio(listener));
        report("tokio", address);
    }
}

fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Does a request's work. The reply names the OS thread that did it.
fn answer() -> [u8; 8] {
    thread_local!(static NAME: u64 = fastrand::u64(..));
    compute(20);
    NAME.with(|name| name.to_le_bytes())
}

fn serve(listener: TcpListener) -> io::Result<()> {
    let listener = loomlet::net::TcpListener::from_std(listener)?;
    loop {
        let (mut stream, _) = listener.accept()?;
        loomlet::spawn(move || {
            while stream.read_exact(&mut [0]).is_ok() && stream.write_all(&answer()).is_ok() {}
        });
    }
}

async fn serve_on_tokio(listener: TcpListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            while stream.read_u8().await.is_ok() && stream.write_all(&answer()).await.is_ok() {}
        });
    }
}

/// Gives the busiest OS thread's requests as a multiple of an even share, and the µs for a request.
fn drive(address: SocketAddr, spinners: usize) -> io::Result<(f64, f64)> {
    let is_opening = AtomicBool::new(true);
    let spin = || {
        while is_opening.load(Relaxed) {
            std::hint::spin_loop();
        }
    };
    let streams = thread::scope(|s| {
        (0..spinners).for_each(|_| drop(s.spawn(spin)));
        let streams: io::Result<Vec<_>> = (0..CONNECTIONS).map(|_| open(address)).collect();
        is_opening.store(false, Relaxed);
        streams
    })?;
    let (start, mut served) = (Instant::now(), HashMap::<_, usize>::new());
    for _ in 0..ROUNDS {
        streams.iter().try_for_each(|mut stream| stream.write_all(&[0]))?;
        for stream in &streams {
            *served.entry(read_reply(stream)?).or_default() += 1;
        }
    }
    let requests = (CONNECTIONS * ROUNDS) as f64;
    let busiest = served.into_values().max().unwrap() * cores();
    Ok((busiest as f64 / requests, start.elapsed().as_secs_f64() * 1e6 / requests))
}

fn open(address: SocketAddr) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(&[0])?;
    read_reply(&stream)?;
    Ok(stream)
}

fn read_reply(mut stream: &TcpStream) -> io::Result<[u8; 8]> {
    let mut reply = [0; 8];
    stream.read_exact(&mut reply).map(|()| reply)
}
