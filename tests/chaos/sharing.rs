//! Permits, locks and channels, and the sums that they must keep.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use fastrand::Rng;
use loomlet::channel::{self, Receiver, RecvError, Select, SendError, Sender};
use loomlet::sync::{Condvar, Mutex, RwLock, Semaphore};
use loomlet::{Cancelled, blocking, scope, timeout};

use crate::actor::{Actor, Outcome, contain};
use crate::ledger::Token;
use crate::services::Services;

const PERMITS: usize = 4;

/// What all the programs of one round contend for.
pub struct World {
    pub fault_percent: u8,
    pub services: Services,
    permits: Semaphore,
    permits_held: AtomicUsize,
    counter: Mutex<u64>,
    increments: AtomicU64,
    /// Equal, except while a writer is at work.
    twins: RwLock<(u64, u64)>,
}

impl World {
    pub fn new(rng: &mut Rng) -> Self {
        let fault_percent = rng.choice([0, 1, 4, 16]).unwrap();
        Self {
            fault_percent,
            services: Services::new(rng, fault_percent),
            permits: Semaphore::new(PERMITS),
            permits_held: AtomicUsize::new(0),
            counter: Mutex::new(0),
            increments: AtomicU64::new(0),
            twins: RwLock::new((0, 0)),
        }
    }

    pub fn is_calm(&self) -> bool {
        self.fault_percent == 0
    }

    pub fn assert_at_rest(self) {
        assert_eq!((self.permits.available_permits(), self.permits.queue_length()), (PERMITS, 0));
        assert_eq!(self.counter.try_lock().as_deref(), Some(&self.increments.into_inner()));
        assert!(self.twins.try_write().is_some(), "a lock was left held");
        self.services.assert_at_rest();
    }
}

pub fn permits(actor: &mut Actor) -> Outcome<()> {
    let (world, count) = (actor.world.clone(), actor.rng.usize(1..=3));
    let _permit = actor.insist(|| world.permits.acquire_many(count))?;
    let held = world.permits_held.fetch_add(count, Relaxed) + count;
    assert!(held <= PERMITS, "{held} permits are out");
    _ = actor.pause();
    world.permits_held.fetch_sub(count, Relaxed);
    actor.stumble()
}

pub fn mutex(actor: &mut Actor) -> Outcome<()> {
    let world = actor.world.clone();
    let mut counter = match actor.one_in(2) {
        true => world.counter.lock(),
        false => actor.insist(|| world.counter.lock_cancellable())?,
    };
    let before = *counter;
    actor.pause()?;
    *counter = before + 1;
    world.increments.fetch_add(1, Relaxed);
    actor.stumble()
}

pub fn rwlock(actor: &mut Actor) -> Outcome<()> {
    let world = actor.world.clone();
    if actor.one_in(3) {
        let mut twins = actor.insist(|| world.twins.write_cancellable())?;
        twins.0 += 1;
        _ = actor.pause();
        twins.1 += 1;
    } else {
        let twins = actor.insist(|| world.twins.read_cancellable())?;
        actor.pause()?;
        assert_eq!(twins.0, twins.1, "a reader met a writer");
    }
    Ok(())
}

/// Hands one ticket, with one notification, to each waiter.
pub fn condvar(actor: &mut Actor) -> Outcome<()> {
    let (tickets, arrival) = (&Mutex::new(0), &Condvar::new());
    scope(|s| {
        for mut waiter in actor.children(3) {
            s.fork(move || {
                let mut tickets = tickets.lock();
                while *tickets == 0 {
                    waiter.insist(|| {
                        if *tickets == 0 { arrival.wait(&mut tickets) } else { Ok(()) }
                    })?;
                }
                *tickets -= 1;
                Ok(())
            });
            actor.pause()?;
            *tickets.lock() += 1;
            arrival.notify_one();
        }
        Ok(())
    })
}

/// Passes items through two channels. Whatever was sent is received once, or is still inside.
pub fn channels(actor: &mut Actor) -> Outcome<()> {
    let mut open = || match actor.rng.usize(..4) {
        3 => channel::unbounded(),
        capacity => channel::bounded(capacity),
    };
    let (first, second) = (open(), open());
    let (senders, receivers) = ([first.0, second.0], &[first.1, second.1]);
    let balance = &AtomicU64::new(0);
    let outcome = contain(|| {
        scope(|s| {
            for producer in actor.children(3) {
                let senders = senders.clone();
                s.fork(move || anywhere(producer, |actor| produce(actor, &senders, balance)));
            }
            drop(senders);
            for consumer in actor.children(2) {
                s.fork(move || anywhere(consumer, |actor| consume(actor, receivers, balance)));
            }
            Ok(())
        })
    });
    for item in receivers.iter().flat_map(Receiver::try_iter) {
        assert!(outcome.is_err(), "a channel reported its end too soon");
        balance.fetch_sub(item.mark(), Relaxed);
    }
    assert_eq!(balance.load(Relaxed), 0, "an item was lost or delivered twice");
    outcome
}

/// Runs `f` here, or on an OS thread.
pub fn anywhere(mut actor: Actor, f: impl FnOnce(&mut Actor) -> Outcome<()> + Send) -> Outcome<()> {
    if actor.one_in(8) { blocking(|| f(&mut actor))? } else { f(&mut actor) }
}

fn produce(actor: &mut Actor, to: &[Sender<Token>; 2], balance: &AtomicU64) -> Outcome<()> {
    for _ in 0..actor.rng.usize(..8) {
        let (mut items, way) = ([Some(Token::new()), Some(Token::new())], actor.rng.usize(..3));
        let marks = items.each_ref().map(|item| item.as_ref().unwrap().mark());
        let [left, right] = &mut items;
        let sent = actor.insist(|| match way {
            2 => Select::new()
                .send(&to[0], left, |sent| sent.map(|()| 0).unwrap())
                .send(&to[1], right, |sent| sent.map(|()| 1).unwrap())
                .wait(),
            _ => match to[way].send(left.take().unwrap()) {
                Ok(()) => Ok(0),
                Err(SendError::Cancelled(item, cancelled)) => {
                    *left = Some(item);
                    Err(cancelled)
                }
                Err(closed) => panic!("{closed}"),
            },
        })?;
        assert!(items[sent].is_none() && items[1 - sent].is_some(), "not exactly one was sent");
        balance.fetch_add(marks[sent], Relaxed);
        actor.stumble()?;
    }
    Ok(())
}

fn consume(actor: &mut Actor, from: &[Receiver<Token>; 2], balance: &AtomicU64) -> Outcome<()> {
    let note = |item: Token| balance.fetch_sub(item.mark(), Relaxed);
    if actor.one_in(3) {
        let (max, linger) = (actor.rng.usize(1..5), actor.moment());
        // Waiting for ever on one channel could leave the producers waiting on the other.
        let patience = actor.moment();
        if let Ok(batch) = timeout(patience, || from[0].recv_batch(max, linger)) {
            assert!((1..=max).contains(&batch.len()), "a batch of {} for {max}", batch.len());
            batch.into_iter().for_each(|item| _ = note(item));
        }
    }
    let either = || Select::new().recv(&from[0], Result::ok).recv(&from[1], Result::ok).wait();
    while actor.insist(either)?.map(note).is_some() {
        actor.pause()?;
    }
    for receiver in from {
        while actor.insist(|| next(receiver))?.map(note).is_some() {}
    }
    Ok(())
}

fn next(receiver: &Receiver<Token>) -> Result<Option<Token>, Cancelled> {
    match receiver.recv() {
        Err(RecvError::Cancelled(cancelled)) => Err(cancelled),
        received => Ok(received.ok()),
    }
}
