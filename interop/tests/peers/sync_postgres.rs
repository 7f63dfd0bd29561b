//! The synchronous `postgres` crate behind a `Pool`, with deadlines that reach the server.

use std::time::Duration;

use loomlet::sync::{Pool, Pooled};
use loomlet::{BoxError, blocking, check_cancelled, map_concurrent, on_cancel, timeout};
use postgres::error::SqlState;
use postgres::{Client, NoTls};

use crate::common::*;

/// A client closes its connection when dropped, and blocks while it does.
struct Connection(Option<Client>);

impl Drop for Connection {
    fn drop(&mut self) {
        let client = self.0.take();
        _ = loomlet::shield(|| blocking(|| drop(client)));
    }
}

fn pool(max: usize) -> Pool<Connection> {
    let url = server("TEST_POSTGRES_URL");
    Pool::new(max, move || Ok(Connection(Some(blocking(|| Client::connect(&url, NoTls))??))))
        .check(|connection| connection.0.as_ref().is_some_and(|client| !client.is_closed()))
}

/// Runs `query` on a pooled connection. If the caller is cancelled, so is the query.
fn with_client<T: Send>(
    pool: &Pool<Connection>,
    query: impl FnOnce(&mut Client) -> Result<T, postgres::Error> + Send,
) -> Result<T, BoxError> {
    let mut connection = pool.get()?;
    let client = connection.0.as_mut().expect("only its drop takes it");
    let token = client.cancel_token();
    let cancel = || _ = blocking(|| token.cancel_query(NoTls));
    let result = on_cancel(cancel, || blocking(|| query(client)));
    // A request to cancel may still be on its way, and would hit the next user's query.
    if check_cancelled().is_err() {
        Pooled::discard(connection);
    }
    Ok(result??)
}

fn number(pool: &Pool<Connection>, sql: &str) -> Result<i32, BoxError> {
    with_client(pool, |client| Ok(client.query_one(sql, &[])?.get(0)))
}

#[test]
fn queries_share_the_pools_connections_and_run_side_by_side() -> Result<(), BoxError> {
    one_carrier().run(|| {
        let pool = pool(4);
        let nap = |_| number(&pool, "select pg_backend_pid() from pg_sleep(0.02)");
        let mut backends = timeout(Duration::from_secs(20), || map_concurrent(0..40, 40, nap))?;
        backends.sort();
        backends.dedup();
        assert_eq!((backends.len(), pool.idle()), (4, 4));
        Ok(())
    })
}

#[test]
fn a_deadline_stops_the_query_on_the_server_and_the_pool_goes_on() -> Result<(), BoxError> {
    one_carrier().run(|| {
        let pool = pool(1);
        let first = number(&pool, "select pg_backend_pid()")?;
        let error =
            timeout(300 * MILLI, || number(&pool, "select 1 from pg_sleep(30)")).unwrap_err();
        let code = error.downcast_ref::<postgres::Error>().and_then(postgres::Error::code);
        assert_eq!(code, Some(&SqlState::QUERY_CANCELED), "{error}");
        assert_ne!(number(&pool, "select pg_backend_pid()")?, first);
        Ok(())
    })
}

#[test]
fn a_transaction_that_a_panic_left_open_never_reaches_the_next_user() -> Result<(), BoxError> {
    one_carrier().run(|| {
        let pool = pool(1);
        let abandon = |client: &mut Client| -> Result<(), _> {
            client.batch_execute("begin; create temporary table unfinished ()")?;
            std::panic::resume_unwind(Box::new("boom"))
        };
        let call = std::panic::AssertUnwindSafe(|| with_client(&pool, abandon));
        assert!(std::panic::catch_unwind(call).is_err());
        let tables = "select count(*)::int from pg_class where oid = to_regclass('unfinished')";
        assert_eq!(number(&pool, tables)?, 0);
        Ok(())
    })
}
