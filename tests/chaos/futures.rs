//! Random graphs of futures, and executors.

use std::time::Duration;

use loomlet::{VCompletableFuture, VirtualThreadPerTaskExecutor, block_on, spawn};

use crate::actor::{Actor, Outcome};
use crate::ledger::Token;

type Future = VCompletableFuture<Token>;

pub fn graph(actor: &mut Actor) -> Outcome<()> {
    let future = build(actor, 3);
    actor.pause()?;
    if actor.is_unlucky() {
        future.cancel();
    }
    match actor.rng.u8(..6) {
        0 => Ok(()),
        1 => block_on(future)?.map(drop),
        _ => future.join().map(drop),
    }
}

fn source(actor: &mut Actor) -> Future {
    let mut child = actor.child();
    match actor.rng.u8(..5) {
        0 => Future::completed(Token::new()),
        1 => Future::supply_after(actor.moment(), || Ok(Token::new())),
        2 => Future::supply_async(|| Ok(child.run()?)),
        _ => {
            let (promise, future) = Future::pending();
            spawn(move || {
                _ = child.pause();
                if !child.is_unlucky() {
                    promise.settle(child.stumble().map(|()| Token::new()));
                }
            });
            future
        }
    }
}

fn build(actor: &mut Actor, height: u32) -> Future {
    actor.count();
    let Some(height) = height.checked_sub(1) else { return source(actor) };
    let (mut future, mut child) = (build(actor, height), actor.child());
    if actor.one_in(4) {
        _ = actor.pause();
        future = future.on_new_thread();
    }
    match actor.rng.u8(..14) {
        0 => future.try_then_apply(|_| Ok(child.run()?)),
        1 => future.then_compose(move |_| build(&mut child, height)),
        2 => future.exceptionally(|_| Token::new()),
        3 => future.when_complete(move |_| _ = child.pause()),
        4 => future.then_combine(source(actor), |first, _| first),
        5 => Future::any_of([future, source(actor)]),
        6 => Future::first_success([future, source(actor)]),
        7 => Future::all_of([future, source(actor)]).then_apply(|mut all| all.remove(1)),
        8 => future.complete_on_timeout(Token::new(), actor.moment()),
        9 if actor.is_unlucky() => future.or_timeout(actor.moment()),
        9 => future.or_timeout(Duration::from_secs(3600)),
        10 => future.shielded(),
        11 => {
            let shared = future.shared();
            let other = shared.clone();
            spawn(move || child.hurry(|_| other.join()));
            shared.into()
        }
        _ => future.then_apply(move |token| {
            _ = child.stumble();
            token
        }),
    }
}

pub fn executor(actor: &mut Actor) -> Outcome<()> {
    let executor = VirtualThreadPerTaskExecutor::new();
    let submit = |child: Actor| executor.submit(|| Ok(child.run()?));
    let futures: Vec<_> = actor.children(3).into_iter().map(submit).collect();
    actor.pause()?;
    if actor.is_unlucky() {
        executor.shutdown_now();
    }
    actor.stumble()?;
    executor.close();
    assert_eq!(executor.in_flight(), 0, "a task outlived its executor");
    futures.into_iter().try_for_each(|future| future.join().map(drop))
}
