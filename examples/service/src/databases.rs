//! A store with the catalog in PostgreSQL and the stock in Redis.
//!
//! It reads the table `products (id int, name text)`, and keys such as `stock:1`.

use loomlet::{BoxError, Error, try_block_on};
use redis::{AsyncCommands, aio::ConnectionManager};
use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};

use crate::shop::Store;

pub struct Databases {
    postgres: PgPool,
    redis: ConnectionManager,
}

impl Databases {
    pub fn connect(postgres_url: &str, redis_url: &str) -> Result<Self, BoxError> {
        // A cancel only drops a query's future, so the server needs a limit of its own.
        let options =
            postgres_url.parse::<PgConnectOptions>()?.options([("statement_timeout", "1s")]);
        Ok(Self {
            postgres: try_block_on(PgPoolOptions::new().max_connections(20).connect_with(options))?,
            redis: try_block_on(redis::Client::open(redis_url)?.get_connection_manager())?,
        })
    }
}

impl Store for Databases {
    fn name(&self, id: i32) -> Result<Option<String>, Error> {
        let query = sqlx::query_scalar("select name from products where id = $1").bind(id);
        try_block_on(query.fetch_optional(&self.postgres))
    }

    fn stock(&self, id: i32) -> Result<u32, Error> {
        let count: Option<u32> = try_block_on(self.redis.clone().get(format!("stock:{id}")))?;
        Ok(count.unwrap_or(0))
    }
}
