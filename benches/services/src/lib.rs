//! What every contender shares: its settings, its clients and the shapes of its answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgPool, PgPoolOptions};

pub const DEADLINE: Duration = Duration::from_secs(2);
pub const PERMITS: usize = 64;
pub const SQUARE: &str = "select $1::int4 * $1::int4";

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

#[derive(Deserialize)]
pub struct Part {
    pub value: i32,
}

#[derive(Serialize)]
pub struct Answer {
    pub total: i32,
}

pub struct Clients {
    pub http: reqwest::Client,
    pub user: reqwest::Url,
    pub orders: reqwest::Url,
    pub postgres: PgPool,
    pub redis: redis::aio::MultiplexedConnection,
}

impl Clients {
    pub async fn connect() -> Result<&'static Self, BoxError> {
        let downstream = setting("DOWNSTREAM");
        Ok(Box::leak(Box::new(Self {
            http: reqwest::Client::builder().no_proxy().build()?,
            user: format!("http://{downstream}/user").parse()?,
            orders: format!("http://{downstream}/orders").parse()?,
            postgres: PgPoolOptions::new()
                .max_connections(16)
                .test_before_acquire(false)
                .connect(&setting("POSTGRES"))
                .await?,
            redis: redis::Client::open(setting("REDIS"))?
                .get_multiplexed_async_connection()
                .await?,
        })))
    }

    pub async fn fetch(&self, url: &reqwest::Url) -> Result<i32, BoxError> {
        Ok(self.http.get(url.clone()).send().await?.json::<Part>().await?.value)
    }

    pub async fn square(&self, n: i32) -> Result<i32, BoxError> {
        Ok(sqlx::query_scalar(SQUARE).bind(n).fetch_one(&self.postgres).await?)
    }

    pub async fn cached(&self) -> Result<i32, BoxError> {
        Ok(redis::cmd("GET").arg("value").query_async(&mut self.redis.clone()).await?)
    }
}

pub fn answer(total: Result<i32, BoxError>) -> Result<axum::Json<Answer>, axum::http::StatusCode> {
    total.map(|total| axum::Json(Answer { total })).map_err(|_| axum::http::StatusCode::BAD_GATEWAY)
}

/// About 200 µs of arithmetic.
pub fn compute() -> i32 {
    let step = |x: u64, _| std::hint::black_box(x.wrapping_mul(6_364_136_223_846_793_005) ^ x >> 7);
    std::hint::black_box((0..170_000).fold(1, step));
    42
}

pub fn large_body() -> Vec<u8> {
    vec![b'x'; 1 << 20]
}
