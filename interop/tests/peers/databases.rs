//! The manual's PostgreSQL and Redis recipes, under load and deadlines.

use std::time::Instant;

use loomlet::{BoxError, block_on, for_each_concurrent, map_concurrent, scope, timeout};
use redis::AsyncTypedCommands;
use sqlx::postgres::PgPoolOptions;

use crate::common::*;

fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run .ci/interop"))
}

#[test]
fn postgres_queries_fill_a_pool_and_obey_deadlines() -> Result<(), BoxError> {
    one_carrier_with_tokio().run(|| {
        let pool = block_on(
            PgPoolOptions::new().max_connections(20).connect(&server("TEST_POSTGRES_URL")),
        )??;
        let query = "select extract(epoch from now())::float8 from pg_sleep(0.1)";
        let nap = |_| Ok::<f64, BoxError>(block_on(sqlx::query_scalar(query).fetch_one(&pool))??);
        for state in ["cold", "warm"] {
            let start = Instant::now();
            let began = map_concurrent(0..100, 100, nap)?;
            println!(
                "100 queries of 100 ms took {:?} through a {state} pool of 20",
                start.elapsed()
            );
            // By the server's own clock: how many were asleep when each began.
            let asleep =
                |at: &f64| began.iter().filter(|other| (0.0..0.1).contains(&(at - *other))).count();
            let most = began.iter().map(asleep).max().unwrap();
            assert!((10..=20).contains(&most), "{most} ran at once");
        }
        let endless = sqlx::query("select pg_sleep(30)");
        assert!(timeout(50 * MILLI, || block_on(endless.execute(&pool))).unwrap_err().is_timeout());
        nap(0).map(drop)
    })
}

#[test]
fn redis_commands_from_many_threads_share_a_connection_and_obey_deadlines() -> Result<(), BoxError>
{
    one_carrier_with_tokio().run(|| {
        let client = redis::Client::open(server("TEST_REDIS_URL"))?;
        let connect = || Ok::<_, BoxError>(block_on(client.get_multiplexed_async_connection())??);
        let (mut shared, mut own) = (connect()?, connect()?);
        block_on(shared.del(&["count", "jobs"]))??;
        for_each_concurrent(0..500, 500, |_| {
            Ok::<_, BoxError>(_ = block_on(shared.clone().incr("count", 1))??)
        })?;
        assert_eq!(block_on(shared.get_int("count"))??, Some(500));

        let job = scope(|s| -> Result<_, BoxError> {
            let popped = s.fork(|| Ok(block_on(own.blpop("jobs", 0.0))??));
            loomlet::yield_now()?;
            block_on(shared.rpush("jobs", "one"))??;
            Ok(popped.join()?)
        })?;
        assert_eq!(job, Some(["jobs".into(), "one".into()]));
        assert!(timeout(20 * MILLI, || block_on(own.blpop("jobs", 0.0))).unwrap_err().is_timeout());
        Ok(())
    })
}
