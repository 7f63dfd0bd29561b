//! Blocking calls, and round trips to an echo server on the same runtime.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::Arc;

use loomlet::net::{TcpListener, TcpStream};
use loomlet::{Cancelled, blocking, scope, spawn};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, OnceCell};
use tokio::task::spawn_blocking;

use crate::harness::{Bench, CALLERS, Caller};

const MESSAGE: [u8; 64] = [1; 64];

pub fn run(bench: &Bench) {
    bench.compare(
        "blocking, one at a time",
        &CALLERS,
        &[1000],
        |size| (0..size).for_each(|n| _ = black_box(blocking(|| n).unwrap())),
        async |size| {
            for n in 0..size {
                black_box(spawn_blocking(move || n).await.unwrap());
            }
        },
    );
    bench.compare(
        "blocking, all at once",
        &[Caller::Virtual],
        &[1000],
        |size| {
            scope(|s| -> Result<(), Cancelled> {
                (0..size).for_each(|n| drop(s.fork(move || blocking(|| black_box(n)))));
                Ok(())
            })
            .unwrap();
        },
        async |size| {
            for call in (0..size).map(|n| spawn_blocking(move || black_box(n))).collect::<Vec<_>>()
            {
                call.await.unwrap();
            }
        },
    );
    round_trip(bench);
}

/// Each side connects on first use, and keeps its connection.
fn round_trip(bench: &Bench) {
    let (ours, theirs) = (std::sync::OnceLock::new(), Arc::new(OnceCell::new()));
    bench.compare(
        "socket round trip",
        &CALLERS,
        &[100],
        move |size| {
            let mut stream: &TcpStream = ours.get_or_init(|| connect().unwrap());
            for _ in 0..size {
                stream.write_all(&MESSAGE).unwrap();
                assert_eq!(stream.read(&mut [0; 1024]).unwrap(), MESSAGE.len());
            }
        },
        move |size| {
            let theirs = theirs.clone();
            async move {
                let mut stream =
                    theirs.get_or_try_init(connect_on_tokio).await.unwrap().lock().await;
                for _ in 0..size {
                    stream.write_all(&MESSAGE).await.unwrap();
                    assert_eq!(stream.read(&mut [0; 1024]).await.unwrap(), MESSAGE.len());
                }
            }
        },
    );
}

fn connect() -> io::Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let (mut server, mut buffer) = (listener.accept()?.0, [0; 1024]);
    spawn(move || {
        while let Ok(count @ 1..) = server.read(&mut buffer) {
            server.write_all(&buffer[..count]).unwrap();
        }
    });
    Ok(client)
}

async fn connect_on_tokio() -> io::Result<Mutex<tokio::net::TcpStream>> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let client = tokio::net::TcpStream::connect(listener.local_addr()?).await?;
    let (mut server, mut buffer) = (listener.accept().await?.0, [0; 1024]);
    tokio::spawn(async move {
        while let Ok(count @ 1..) = server.read(&mut buffer).await {
            server.write_all(&buffer[..count]).await.unwrap();
        }
    });
    Ok(Mutex::new(client))
}
