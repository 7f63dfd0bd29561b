//! One thread's part of a random program.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use loomlet::{Cancelled, Error, check_cancelled, sleep, timeout, yield_now};

use crate::ledger::Token;
use crate::sharing::World;
use crate::{futures, services, sharing, sockets, structure, timing};

pub static OPERATIONS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Those of the operations that were done on this OS thread.
    pub static OPERATIONS_HERE: Cell<u64> = const { Cell::new(0) };
}

const STEPS: usize = 6;
const DEPTH: u32 = 4;

pub type Outcome<T = Token> = Result<T, Error>;
type Operation = fn(&mut Actor) -> Outcome<()>;

/// Operations that run no further random steps.
const LEAVES: &[Operation] = &[
    |actor| Ok(actor.pause()?),
    sharing::permits,
    sharing::permits,
    sharing::mutex,
    sharing::rwlock,
    sharing::condvar,
    sharing::channels,
    sockets::echo,
    structure::rescue,
    structure::rescue_by_hook,
    services::pool,
    services::single_flight,
    services::downstream,
    timing::ticker,
    timing::held_pauses,
];

const BRANCHES: &[Operation] = &[
    structure::fail_fast,
    structure::fail_fast,
    structure::await_all,
    structure::race,
    structure::fan_out,
    structure::pipeline,
    structure::hooked,
    structure::region,
    structure::thread,
    structure::offload,
    structure::continuation,
    futures::graph,
    futures::graph,
    futures::executor,
];

pub struct Actor {
    pub rng: Rng,
    pub world: Arc<World>,
    /// How many more levels of operations may nest.
    depth: u32,
    /// Makes every closure that holds an actor count in the ledger.
    _token: Token,
}

impl Actor {
    pub fn new(world: &Arc<World>, seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), world: world.clone(), depth: DEPTH, _token: Token::new() }
    }

    pub fn child(&mut self) -> Self {
        Self { depth: self.depth.saturating_sub(1), ..Self::new(&self.world, self.rng.u64(..)) }
    }

    /// Between one and `most` children.
    pub fn children(&mut self, most: usize) -> Vec<Self> {
        (0..self.rng.usize(1..=most)).map(|_| self.child()).collect()
    }

    /// A few children, or now and then a crowd that does little.
    pub fn brood(&mut self) -> Vec<Self> {
        if !self.one_in(24) {
            return self.children(4);
        }
        self.children(64).into_iter().map(|child| Self { depth: 0, ..child }).collect()
    }

    /// Runs a whole program. With no faults, every step of it must succeed.
    pub fn perform(mut self) {
        for _ in 0..STEPS {
            let outcome = contain(|| self.child().run());
            assert!(
                outcome.is_ok() || !self.world.is_calm(),
                "nothing went wrong, yet {outcome:?}"
            );
        }
    }

    /// Does one random operation, or fails, or panics.
    pub fn run(mut self) -> Outcome {
        let choices = if self.depth == 0 || self.one_in(5) { LEAVES } else { BRANCHES };
        let operation = choices[self.rng.usize(..choices.len())];
        self.count();
        self.hurry(operation)?;
        self.stumble()?;
        Ok(Token::new())
    }

    pub fn count(&self) {
        OPERATIONS.fetch_add(1, Relaxed);
        OPERATIONS_HERE.set(OPERATIONS_HERE.get() + 1);
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// Whether to inject a fault here.
    pub fn is_unlucky(&mut self) -> bool {
        self.rng.u8(..100) < self.world.fault_percent
    }

    /// A time from nothing to half a millisecond, spread over the orders of magnitude.
    pub fn moment(&mut self) -> Duration {
        Duration::from_nanos(self.rng.u64(..1 << 19) >> self.rng.u32(..10))
    }

    /// Perhaps fails or panics.
    pub fn stumble(&mut self) -> Outcome<()> {
        match self.is_unlucky() {
            false => Ok(()),
            true if self.one_in(3) => resume_unwind(Box::new(Token::new())),
            true => Err(Error::new(Planted(Token::new()))),
        }
    }

    /// Runs `f`, perhaps under a deadline that it may well miss.
    pub fn hurry<R>(&mut self, f: impl FnOnce(&mut Self) -> R) -> R {
        if self.is_unlucky() { timeout(self.moment(), || f(self)) } else { f(self) }
    }

    /// Repeats `attempt`, under tiny deadlines and at last under none, until it does not time out.
    pub fn insist<T>(
        &mut self,
        mut attempt: impl FnMut() -> Result<T, Cancelled>,
    ) -> Result<T, Cancelled> {
        self.count();
        while self.one_in(3) {
            match timeout(self.moment(), &mut attempt) {
                Ok(value) => return Ok(value),
                Err(_) => check_cancelled()?,
            }
        }
        attempt()
    }

    /// Perhaps lets other threads in.
    pub fn pause(&mut self) -> Result<(), Cancelled> {
        match self.rng.u8(..8) {
            0 => sleep(self.moment()),
            1..4 => yield_now(),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a planted failure")]
struct Planted(Token);

/// Turns a panic into a failure.
pub fn contain<T>(f: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(f)).unwrap_or_else(|_| Err(Error::new("a planted panic")))
}
