//! Tickers, and sleeps that hold the carrier.

use std::time::{Duration, Instant};

use loomlet::channel::Select;
use loomlet::thread::hold_carrier;
use loomlet::time::Ticker;

use crate::actor::{Actor, OPERATIONS_HERE, Outcome};

/// Ticks come in order, on their schedule and never early, however many waits for them time out.
pub fn ticker(actor: &mut Actor) -> Outcome<()> {
    let (first, period) = (Instant::now(), actor.moment() + Duration::from_micros(1));
    let (mut ticker, mut last) = (Ticker::starting_at(first, period), None);
    for _ in 0..actor.rng.usize(1..4) {
        let due = match actor.one_in(2) {
            true => actor.insist(|| ticker.tick())?,
            false => actor.insist(|| Select::new().tick(&mut ticker, |due| due).wait())?,
        };
        assert!(last.replace(due) < Some(due) && due <= Instant::now(), "a tick came too soon");
        assert_eq!((due - first).as_nanos() % period.as_nanos(), 0, "a ticker drifted");
    }
    Ok(())
}

pub fn held_pauses(actor: &mut Actor) -> Outcome<()> {
    hold_carrier(|| {
        let before = OPERATIONS_HERE.get();
        let paused = (0..3).try_for_each(|_| actor.hurry(Actor::pause));
        assert_eq!(OPERATIONS_HERE.get(), before, "a neighbour ran on a held carrier");
        paused?;
        actor.stumble()
    })
}
