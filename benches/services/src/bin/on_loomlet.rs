//! The same service, with the same clients, in blocking style.

use axum::{Router, routing::get};
use loomlet::{Runtime, block_on, net::TcpListener, scope, sync::Semaphore, timeout, web::handler};
use services::{BoxError, Clients, DEADLINE, PERMITS, answer, compute, large_body, setting};

static DOWNSTREAM: Semaphore = Semaphore::new(PERMITS);

fn fan_out(clients: &Clients) -> Result<i32, BoxError> {
    let call = |url| {
        let _permit = DOWNSTREAM.acquire()?;
        block_on(clients.fetch(url))?
    };
    timeout(DEADLINE, || {
        scope(|s| {
            let (user, orders) = (s.fork(|| call(&clients.user)), s.fork(|| call(&clients.orders)));
            Ok(user.join()? + orders.join()?)
        })
    })
}

fn square(clients: &Clients) -> Result<i32, BoxError> {
    Ok(block_on(clients.square(6))?? + 6)
}

fn cached_twice(clients: &Clients) -> Result<i32, BoxError> {
    Ok(block_on(clients.cached())?? + block_on(clients.cached())??)
}

fn serve(clients: &'static Clients) -> Result<(), BoxError> {
    let router = Router::new()
        .route("/hello", get(handler(|| answer(Ok(42)))))
        .route("/compute", get(handler(|| answer(Ok(compute())))))
        .route("/large", get(handler(large_body)))
        .route("/fan_out", get(handler(move || answer(fan_out(clients)))))
        .route("/postgres", get(handler(move || answer(square(clients)))))
        .route("/redis", get(handler(move || answer(cached_twice(clients)))));
    Ok(loomlet::web::serve(TcpListener::bind(setting("LISTEN"))?, router)?)
}

fn main() -> Result<(), BoxError> {
    Runtime::builder().start_tokio()?.build()?.run(|| serve(block_on(Clients::connect())??))
}
