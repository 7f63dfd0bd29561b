//! The manual's PostgreSQL and Redis recipes, under load and deadlines.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::{Router, routing::get};
use loomlet::web::{Server, handler};
use loomlet::{
    BoxError, block_on, for_each_concurrent, map_concurrent, scope, timeout, try_block_on,
};
use redis::AsyncTypedCommands;
use sqlx::postgres::PgPoolOptions;

use crate::common::*;
use crate::web::{Gate, Running, hosted};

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

/// The handler opens the connections itself, so their sockets and tasks are on the carrier that it blocks.
#[test]
fn requests_go_on_using_shared_connections_while_a_handler_blocks_their_carrier() {
    static CLIENTS: std::sync::OnceLock<(sqlx::PgPool, redis::aio::MultiplexedConnection)> =
        std::sync::OnceLock::new();
    static GATE: Gate = Gate::new();
    static HAS_RETURNED: AtomicBool = AtomicBool::new(false);
    fn connect_and_block() -> Result<(), BoxError> {
        let options = PgPoolOptions::new().max_connections(4);
        let pool = try_block_on(options.connect(&server("TEST_POSTGRES_URL")))?;
        drop([(); 4].map(|()| try_block_on(pool.acquire()).unwrap()));
        let redis = redis::Client::open(server("TEST_REDIS_URL"))?;
        CLIENTS.set((pool, try_block_on(redis.get_multiplexed_async_connection())?)).unwrap();
        GATE.block_carrier();
        HAS_RETURNED.store(true, SeqCst);
        Ok(())
    }
    fn query() -> Result<String, BoxError> {
        let (pool, redis) = CLIENTS.get().unwrap();
        try_block_on(redis.clone().incr("while_blocked", 1))?;
        Ok(try_block_on(sqlx::query_scalar("select 'fresh'").fetch_one(pool))?)
    }
    let router = Router::new()
        .route("/block", get(handler(|| connect_and_block().unwrap())))
        .route("/query", get(handler(|| query().unwrap())));
    let running = Running::on(hosted(2), Server::new(), router);
    let blocked = running.begin("/block");
    GATE.until_reached(1);

    let start = Instant::now();
    let client = || {
        let (client, mut latencies) = (running.client(), Vec::new());
        while start.elapsed() < Duration::from_secs(2) {
            let sent = Instant::now();
            assert_eq!(client.get("/query"), (200, "fresh".into()));
            latencies.push(sent.elapsed());
        }
        latencies
    };
    let latencies = std::thread::scope(|s| {
        [(); 8].map(|()| s.spawn(client)).map(|it| it.join().unwrap()).concat()
    });
    println!("{} requests, the slowest in {:?}", latencies.len(), latencies.iter().max().unwrap());
    assert!(!HAS_RETURNED.load(SeqCst));
    GATE.open();
    assert_eq!(blocked.status(), 200);
    assert_eq!(running.client().get("/query"), (200, "fresh".into()));
}
