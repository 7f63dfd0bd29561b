//! A pool, a single flight and a downstream that all the programs of a round share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use loomlet::sync::{Pool, Pooled, SingleFlight};
use loomlet::{Backoff, CircuitBreaker, Downstream, yield_now};

use crate::actor::{Actor, Outcome};
use crate::ledger::Token;

const LIMIT: usize = 3;
const KEYS: usize = 2;

pub struct Services {
    pool: Pool<Counted>,
    resources: Gauge,
    flights: SingleFlight<usize, (usize, Token)>,
    loads: [Gauge; KEYS],
    downstream: Downstream,
    running_attempts: Gauge,
    attempts: AtomicU64,
}

/// How many of something there are now.
#[derive(Clone, Default)]
struct Gauge(Arc<AtomicUsize>);

struct Counted(Gauge);

impl Gauge {
    #[track_caller]
    fn add(&self, limit: usize) -> Counted {
        assert!(self.0.fetch_add(1, SeqCst) < limit, "a limit of {limit} was passed");
        Counted(self.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

impl Services {
    pub fn new(rng: &mut Rng, fault_percent: u8) -> Self {
        let resources = Gauge::default();
        Self {
            pool: new_pool(rng, fault_percent, resources.clone()),
            resources,
            flights: SingleFlight::new(),
            loads: Default::default(),
            downstream: new_downstream(rng, fault_percent),
            running_attempts: Gauge::default(),
            attempts: AtomicU64::new(0),
        }
    }

    pub fn assert_at_rest(self) {
        assert_eq!((self.pool.in_use(), self.pool.queue_length()), (0, 0));
        assert_eq!(self.pool.idle(), self.resources.0.load(SeqCst), "a resource was leaked");
        assert_eq!(self.flights.in_flight(), 0);
        let it = self.downstream.metrics();
        assert_eq!((it.in_flight, it.queued), (0, 0), "{it:?}");
        assert_eq!(it.attempts, it.successes + it.failures + it.cancelled, "{it:?}");
        // A hedge may be cancelled before its thread starts.
        let may_have_run = it.attempts - it.hedges..=it.attempts;
        assert!(may_have_run.contains(&self.attempts.into_inner()), "{it:?}");
    }
}

fn new_pool(rng: &mut Rng, fault_percent: u8, resources: Gauge) -> Pool<Counted> {
    let make = move || {
        let resource = resources.add(LIMIT);
        yield_now()?;
        if fastrand::u8(..100) < fault_percent { Err("no resource".into()) } else { Ok(resource) }
    };
    let pool = Pool::new(LIMIT, make).check(|_| yield_now().is_ok() && fastrand::u8(..8) > 0);
    if rng.bool() { pool.idle_timeout(Duration::from_micros(200)) } else { pool }
}

fn new_downstream(rng: &mut Rng, fault_percent: u8) -> Downstream {
    let micros = Duration::from_micros;
    let mut builder = Downstream::builder("chaos").max_concurrency(LIMIT);
    if rng.bool() {
        builder = builder.retry(Backoff::new().delays(micros(10), micros(200)));
    }
    if rng.bool() {
        builder = builder.hedge_after(micros(30));
    }
    if rng.bool() {
        builder = builder.adaptive_concurrency().rate_limit(20, micros(1000));
    }
    // These can fail a call in which nothing else goes wrong.
    if fault_percent > 0 && rng.bool() {
        let breaker = CircuitBreaker::new().window(8).min_attempts(4).open_for(micros(500));
        builder = builder.attempt_timeout(micros(200)).max_queue(4).circuit_breaker(breaker);
    }
    builder.build()
}

pub fn pool(actor: &mut Actor) -> Outcome<()> {
    let world = actor.world.clone();
    let resource = world.services.pool.get()?;
    actor.pause()?;
    actor.stumble()?;
    match actor.rng.u8(..8) {
        0 => Pooled::discard(resource),
        1 => world.services.pool.remove_expired(),
        _ => {}
    }
    Ok(())
}

pub fn single_flight(actor: &mut Actor) -> Outcome<()> {
    let (world, key) = (actor.world.clone(), actor.rng.usize(..KEYS));
    let (loaded, _) = world.services.flights.run(key, || {
        let _load = world.services.loads[key].add(1);
        actor.pause()?;
        actor.stumble().map(|()| (key, Token::new()))
    })?;
    assert_eq!(loaded, key, "a caller got another key's value");
    Ok(())
}

pub fn downstream(actor: &mut Actor) -> Outcome<()> {
    let (caller, services) = (Mutex::new(actor.child()), &actor.world.services);
    let attempt = || {
        let _attempt = services.running_attempts.add(LIMIT);
        services.attempts.fetch_add(1, Relaxed);
        let mut actor = caller.lock().unwrap().child();
        actor.pause()?;
        actor.stumble().map(|()| Token::new())
    };
    services.downstream.call(attempt).map(drop)
}
