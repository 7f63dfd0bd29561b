//! The manual's recipe for transactions, cancelled at every point.

mod recipe;

use std::time::Duration;

use loomlet::{Error, block_on, map_concurrent, spawn, timeout, try_block_on};
use recipe::transaction;
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::common::*;
use crate::web::hosted;

/// A pool whose sessions have this name, and a table that has it too.
struct Database {
    name: &'static str,
    pool: PgPool,
    /// For looking at the others from outside.
    observer: PgPool,
}

impl Database {
    fn new(name: &'static str, size: u32) -> Result<Self, Error> {
        let options: PgConnectOptions = server("TEST_POSTGRES_URL").parse().map_err(Error::new)?;
        let observer = try_block_on(PgPoolOptions::new().connect_with(options.clone()))?;
        try_block_on(sqlx::query(&format!("create table {name} (id int)")).execute(&observer))?;
        let pool = PgPoolOptions::new().max_connections(size);
        Ok(Self {
            name,
            pool: try_block_on(pool.connect_with(options.application_name(name)))?,
            observer,
        })
    }

    fn insert(&self, connection: &mut sqlx::PgConnection, id: i32) -> Result<(), Error> {
        let insert = format!("insert into {} values ($1)", self.name);
        try_block_on(sqlx::query(&insert).bind(id).execute(connection)).map(drop)
    }

    fn committed(&self) -> Vec<i32> {
        let select = format!("select id from {} order by id", self.name);
        try_block_on(sqlx::query_scalar(&select).fetch_all(&self.observer)).unwrap()
    }

    fn sessions_where(&self, condition: &str) -> i64 {
        let count = format!(
            "select count(*) from pg_stat_activity where application_name = $1 and {condition}"
        );
        try_block_on(sqlx::query_scalar(&count).bind(self.name).fetch_one(&self.observer)).unwrap()
    }
}

/// It takes longer than any test waits.
fn endless_query(connection: &mut sqlx::PgConnection) -> Result<(), Error> {
    try_block_on(sqlx::query("select pg_sleep(600)").execute(connection)).map(drop)
}

#[test]
fn the_manual_shows_the_recipe_that_is_tested() {
    assert!(include_str!("../../../../docs/ecosystem.md").contains(include_str!("recipe.rs")));
}

#[test]
fn under_random_deadlines_just_the_acknowledged_writes_are_committed() -> Result<(), Error> {
    hosted(2).build().unwrap().run(|| {
        let database = Database::new("deadlines", 12)?;
        let write = |id: i32| {
            // From 30 µs to 120 ms, so that on any machine some fall in each step.
            let mut random = fastrand::Rng::with_seed(id as u64);
            let limit = Duration::from_micros(30).mul_f64(2_f64.powf(12.0 * random.f64()));
            let mut has_begun = false;
            let body = |connection: &mut _| {
                has_begun = true;
                database.insert(connection, id)?;
                if random.u8(..100) == 0 {
                    endless_query(connection)?;
                }
                database.insert(connection, id)
            };
            match timeout(limit, || transaction(&database.pool, body)) {
                Err(error) if !error.is_timeout() => Err(error),
                result => Ok((id, has_begun, result.is_ok())),
            }
        };
        let outcomes = map_concurrent(0..3000, 6, write)?;
        let acknowledged: Vec<_> =
            outcomes.iter().filter(|it| it.2).flat_map(|it| [it.0; 2]).collect();
        let begun = outcomes.iter().filter(|it| it.1).count();
        let counts = [3000 - begun, begun - acknowledged.len() / 2, acknowledged.len() / 2];
        println!("cancelled before the body, cancelled in it, and acknowledged: {counts:?}");
        assert!(counts.iter().all(|count| *count > 0));
        assert!(
            database.committed() == acknowledged,
            "other writes were committed than acknowledged"
        );
        until(|| database.sessions_where("state <> 'idle'") == 0);
        Ok(())
    })
}

#[test]
fn a_cancel_stops_the_query_on_the_server_and_frees_its_place_in_the_pool() -> Result<(), Error> {
    one_carrier_with_tokio().run(|| {
        let database = Database::new("cancels", 1)?;
        let pool = database.pool.clone();
        let querying = spawn(move || transaction(&pool, endless_query));
        until(|| database.sessions_where("wait_event = 'PgSleep'") == 1);
        querying.cancel();
        assert!(querying.join()?.unwrap_err().is_cancelled());
        until(|| database.sessions_where("state <> 'idle'") == 0);
        timeout(PATIENCE, || {
            transaction(&database.pool, |connection| database.insert(connection, 1))
        })?;
        assert_eq!(database.committed(), [1]);
        Ok(())
    })
}

#[test]
fn an_error_or_a_panic_rolls_back_and_keeps_the_connection() -> Result<(), Error> {
    one_carrier_with_tokio().run(|| {
        let database = Database::new("failures", 1)?;
        let session = || {
            block_on(
                sqlx::query_scalar::<_, i32>("select pg_backend_pid()").fetch_one(&database.pool),
            )
        };
        let first_session = session()?.ok();
        let insert_then = |end: fn() -> Result<(), Error>| {
            transaction(&database.pool, |connection| {
                database.insert(connection, 1).and_then(|()| end())
            })
        };
        insert_then(|| Err(Error::new("out of stock"))).unwrap_err();
        let panicking = || insert_then(|| std::panic::resume_unwind(Box::new("a bug")));
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).unwrap_err();
        insert_then(|| Ok(()))?;
        assert_eq!((database.committed(), session()?.ok()), (vec![1], first_session));
        Ok(())
    })
}
