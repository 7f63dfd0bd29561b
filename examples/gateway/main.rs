//! An HTTP gateway. For `GET /NAME` it looks up a user and their orders at once, with at most 64
//! calls downstream and a deadline of 200 ms, and answers 200, 502 or 504. Start at `gateway.rs`.
//!
//! ```text
//! cargo run --release --example gateway                             a short demonstration
//! cargo run --release --example gateway -- serve ADDR [DOWNSTREAM]  serve until Ctrl-C, then drain
//! cargo run --release --example gateway -- downstream ADDR          only the stand-in services
//! ```
//!
//! `RUST_LOG=debug` logs every request.

mod downstream;
mod gateway;
mod http;
mod stats;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod wire;

use std::io;
use std::net::SocketAddr;

use loomlet::net::TcpListener;
use loomlet::{BoxError, CancelToken, for_each_concurrent, scope, spawn};
use tracing_subscriber::EnvFilter;

use self::downstream::Downstream;
use self::gateway::Gateway;

const ANY_PORT: &str = "127.0.0.1:0";

fn main() -> Result<(), BoxError> {
    // The demonstration logs only the requests that it shows.
    let default = "info,[request{name=ada|slow|broken}]=debug";
    let is_demonstration = std::env::args().len() == 1;
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(if is_demonstration { default } else { "info" }));
    tracing_subscriber::fmt().with_env_filter(filter).with_target(false).init();

    let stop = CancelToken::new();
    let on_signal = stop.clone();
    ctrlc::set_handler(move || on_signal.cancel())?;
    spawn(move || run(&stop)).join()?
}

fn run(stop: &CancelToken) -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    Ok(match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => demonstrate(stop),
        ["serve", address] => serve_both(TcpListener::bind(address)?, stop),
        ["serve", address, downstream] => {
            serve_gateway(TcpListener::bind(address)?, downstream.parse()?, stop)
        }
        ["downstream", address] => serve_downstream(TcpListener::bind(address)?, stop),
        _ => return Err("usage: gateway [serve ADDR [DOWNSTREAM] | downstream ADDR]".into()),
    }?)
}

fn serve_gateway(
    listener: TcpListener,
    downstream: SocketAddr,
    stop: &CancelToken,
) -> io::Result<()> {
    tracing::info!(address = %listener.local_addr()?, "the gateway is listening");
    let gateway = Gateway::new(downstream);
    http::serve(listener, stop, |request| gateway.handle(request))?;
    gateway.stats.report();
    Ok(())
}

fn serve_downstream(listener: TcpListener, stop: &CancelToken) -> io::Result<()> {
    tracing::info!(address = %listener.local_addr()?, "the downstream is listening");
    let downstream = Downstream::default();
    http::serve(listener, stop, |request| downstream.handle(request))?;
    println!("the downstream saw at most {} calls at once", downstream.calls.peak());
    Ok(())
}

/// The downstream stops last, as the gateway needs it to drain.
fn serve_both(listener: TcpListener, stop: &CancelToken) -> io::Result<()> {
    let (behind, drained) = (TcpListener::bind(ANY_PORT)?, CancelToken::new());
    let downstream = behind.local_addr()?;
    scope(|s| {
        s.fork(|| serve_downstream(behind, &drained));
        let served = serve_gateway(listener, downstream, stop);
        drained.cancel();
        served
    })
}

fn demonstrate(stop: &CancelToken) -> io::Result<()> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let client = http::Client::new(listener.local_addr()?);
    let load = || {
        tracing::info!("sending 5,000 requests, 100 at a time, and then three to watch");
        for_each_concurrent(0..5000, 100, |n| client.get(&format!("/user{n}"), 0).map(drop))?;
        ["/ada", "/broken", "/slow"].iter().try_for_each(|path| client.get(path, 0).map(drop))
    };
    scope(|s| {
        s.fork(|| serve_both(listener, stop));
        let loaded =
            stop.run(load).or_else(|error| if stop.is_cancelled() { Ok(()) } else { Err(error) });
        stop.cancel();
        loaded
    })
}
