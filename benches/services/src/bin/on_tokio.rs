//! The service as a tokio user writes it.

use axum::{Router, routing::get, serve::ListenerExt};
use services::{BoxError, Clients, DEADLINE, PERMITS, answer, compute, large_body, setting};
use tokio::{sync::Semaphore, time::timeout};

static DOWNSTREAM: Semaphore = Semaphore::const_new(PERMITS);

async fn fan_out(clients: &Clients) -> Result<i32, BoxError> {
    let call = async |url| {
        let _permit = DOWNSTREAM.acquire().await?;
        clients.fetch(url).await
    };
    let (user, orders) =
        timeout(DEADLINE, async { tokio::try_join!(call(&clients.user), call(&clients.orders)) })
            .await??;
    Ok(user + orders)
}

async fn cached_twice(clients: &Clients) -> Result<i32, BoxError> {
    Ok(clients.cached().await? + clients.cached().await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let clients = Clients::connect().await?;
    let router = Router::new()
        .route("/hello", get(async || answer(Ok(42))))
        .route("/compute", get(async || answer(Ok(compute()))))
        .route("/large", get(async || large_body()))
        .route("/fan_out", get(move || async move { answer(fan_out(clients).await) }))
        .route(
            "/postgres",
            get(move || async move { answer(clients.square(6).await.map(|n| n + 6)) }),
        )
        .route("/redis", get(move || async move { answer(cached_twice(clients).await) }));
    let listener = tokio::net::TcpListener::bind(setting("LISTEN"))
        .await?
        .tap_io(|stream| _ = stream.set_nodelay(true));
    Ok(axum::serve(listener, router.with_state(()).into_make_service()).await?)
}
