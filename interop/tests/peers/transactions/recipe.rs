use std::time::Duration;

use loomlet::{Error, check_cancelled, shield, timeout, try_block_on};
use sqlx::{Connection, Executor, PgConnection, PgPool, Postgres, pool::PoolConnection};

/// With this setting, the server stops a query within 100 ms of its connection being closed.
const BEGIN: &str = "begin; set local client_connection_check_interval = 100";

/// Runs `body` in a transaction, which is committed if this returns `Ok`.
pub fn transaction<T>(
    pool: &PgPool,
    body: impl FnOnce(&mut PgConnection) -> Result<T, Error>,
) -> Result<T, Error> {
    // Dropping `acquire` halfway would throw a connection away. A task outlives the cancel.
    let mut connection = try_block_on(tokio::spawn(pool.acquire()))?.map_err(Error::new)?;
    let result = try_block_on(connection.begin_with(BEGIN)).and_then(|mut transaction| {
        let value = body(&mut transaction)?;
        check_cancelled()?;
        // Once the commit is sent, only its answer can tell whether it happened.
        shield(|| timeout(Duration::from_secs(10), || try_block_on(transaction.commit())))?;
        Ok(value)
    });
    if result.as_ref().is_err_and(Error::is_cancelled) {
        tokio::spawn(roll_back_or_close(connection));
    }
    result
}

/// Cleans up after a future that was dropped halfway, before the pool gets the connection back.
async fn roll_back_or_close(mut connection: PoolConnection<Postgres>) {
    // The `begin` only avoids a warning if no transaction is open.
    let rollback = connection.execute("begin; rollback");
    if !matches!(tokio::time::timeout(Duration::from_millis(100), rollback).await, Ok(Ok(_))) {
        drop(connection.detach());
    }
}
