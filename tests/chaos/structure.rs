//! Operations that nest others: scopes, threads, regions, `blocking` and continuations.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loomlet::continuation::Step;
use loomlet::sync::{CountDownLatch, Semaphore};
use loomlet::{
    AwaitAll, CancelToken, Continuation, Error, ScopedValue, ShutdownOnFailure, ShutdownOnSuccess,
    StructuredTaskScope, VCompletableFuture, block_on, blocking, channel, check_cancelled,
    map_concurrent, on_cancel, scope, shield, sleep, spawn, timeout,
};

use crate::actor::{Actor, Outcome};
use crate::ledger::Token;
use crate::sockets;

static BOUND: ScopedValue<Token> = ScopedValue::new();

/// Counts the closures and results that borrow it. All must be gone before it is, on every way out.
#[derive(Default)]
struct Frame(AtomicUsize);

struct Borrower<'a>(&'a Frame);

impl Frame {
    fn lend(&self) -> Borrower<'_> {
        self.0.fetch_add(1, Relaxed);
        Borrower(self)
    }

    /// A job that borrows the frame, and so does its result. It must see its maker's binding.
    fn job<'a>(&'a self, actor: Actor) -> impl FnOnce() -> Outcome<Borrower<'a>> + Send {
        let (borrower, bound) = (self.lend(), bound());
        move || {
            assert_eq!(self::bound(), bound, "a scoped value was lost");
            actor.run().map(|_| borrower)
        }
    }
}

impl Drop for Borrower<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        assert_eq!(*self.0.get_mut(), 0, "a subtask outlived its scope");
    }
}

fn bound() -> Option<u64> {
    BOUND.is_bound().then(|| BOUND.with(Token::mark))
}

fn open<P>(actor: &mut Actor, policy: P) -> StructuredTaskScope<P> {
    let scope = StructuredTaskScope::new(policy);
    match actor.rng.u8(..6) {
        0 => scope.max_concurrency(actor.rng.usize(1..4)),
        1 => scope.name("chaos"),
        _ if actor.is_unlucky() => scope.timeout(actor.moment()),
        _ => scope,
    }
}

pub fn fail_fast(actor: &mut Actor) -> Outcome<()> {
    let frame = &Frame::default();
    open(actor, ShutdownOnFailure).run(|s| {
        let mut subtasks = Vec::new();
        for child in actor.brood() {
            let job = frame.job(child);
            match actor.rng.u8(..4) {
                0 => drop(s.fork(job)),
                1 => drop(s.fork(move || Ok(s.fork(job).join()?))),
                _ => subtasks.push(s.fork(job)),
            }
            actor.pause()?;
        }
        actor.stumble()?;
        if actor.is_unlucky() {
            s.shutdown();
        }
        for subtask in subtasks {
            if actor.is_unlucky() {
                subtask.cancel();
            }
            actor.hurry(|_| subtask.join())?;
        }
        if actor.one_in(2) { Ok(actor.insist(|| s.join())?) } else { Ok(()) }
    })
}

pub fn await_all(actor: &mut Actor) -> Outcome<()> {
    let frame = Frame::default();
    open(actor, AwaitAll).run(|s| {
        let subtasks: Vec<_> = actor.brood().into_iter().map(|it| s.fork(frame.job(it))).collect();
        if actor.is_unlucky() {
            s.shutdown_gracefully(actor.moment());
        }
        subtasks.into_iter().try_for_each(|subtask| subtask.outcome().map(drop))
    })
}

pub fn race(actor: &mut Actor) -> Outcome<()> {
    let frame = Frame::default();
    let winner = open(actor, ShutdownOnSuccess).run(|race| {
        for child in actor.children(3) {
            race.fork(frame.job(child));
        }
        actor.stumble()
    });
    winner.map(drop)
}

pub fn fan_out(actor: &mut Actor) -> Outcome<()> {
    let frame = Frame::default();
    let jobs: Vec<_> = actor.brood().into_iter().map(|child| frame.job(child)).collect();
    let (count, limit) = (jobs.len(), actor.rng.usize(1..6));
    let results = map_concurrent(jobs.into_iter().enumerate(), limit, |(index, job)| {
        job().map(|borrower| (index, borrower))
    })?;
    assert!(results.iter().map(|(index, _)| *index).eq(0..count), "results are out of order");
    Ok(())
}

/// Takes a pipeline's results, in order or as they come, and perhaps stops halfway.
pub fn pipeline(actor: &mut Actor) -> Outcome<()> {
    let frame = Frame::default();
    let jobs: Vec<_> = actor.brood().into_iter().map(|child| frame.job(child)).collect();
    let (count, limit, is_ordered) = (jobs.len(), actor.rng.usize(1..6), actor.rng.bool());
    let wanted = if actor.one_in(4) { actor.rng.usize(..count) } else { usize::MAX };
    scope(|s| {
        let jobs = jobs.into_iter().enumerate();
        let results = match is_ordered {
            true => s.map_ordered(jobs, limit, |(index, job)| job().map(|it| (index, it))),
            false => s.map_unordered(jobs, limit, |(index, job)| job().map(|it| (index, it))),
        };
        let mut seen = Vec::new();
        for result in results.take(wanted) {
            let (index, _) = result?;
            assert!(!seen.contains(&index), "a result came twice");
            assert!(!is_ordered || index == seen.len(), "results are out of order");
            seen.push(index);
            actor.pause()?;
        }
        assert_eq!(seen.len(), wanted.min(count), "a pipeline ended too soon");
        Ok(())
    })
}

/// A cancel hook runs only after a cancel, and is gone when its call returns.
pub fn hooked(actor: &mut Actor) -> Outcome<()> {
    let (frame, runs) = (Frame::default(), &AtomicUsize::new(0));
    let (borrower, mut helper, child) = (frame.lend(), actor.child(), actor.child());
    let hook = move || {
        runs.fetch_add(1, Relaxed);
        _ = helper.pause();
        drop(borrower);
    };
    let outcome = on_cancel(hook, || child.run());
    assert!(runs.load(Relaxed) == 0 || check_cancelled().is_err(), "a hook ran with no cancel");
    outcome.map(drop)
}

/// Waits where no cancel can reach, so that only a cancel hook can end the wait.
pub fn rescue_by_hook(actor: &mut Actor) -> Outcome<()> {
    let latch = CountDownLatch::new(1);
    let wait = || on_cancel(|| latch.count_down(), || shield(|| latch.wait()));
    if actor.one_in(2) {
        return Ok(timeout(actor.moment(), wait)?);
    }
    let token = CancelToken::new();
    cancel_soon(actor, token.clone());
    Ok(token.run(wait)?)
}

pub fn region(actor: &mut Actor) -> Outcome<()> {
    let child = actor.child();
    let outcome = match actor.rng.u8(..4) {
        0 => shield(|| child.run()),
        1 => timeout(Duration::from_secs(3600), || child.run()),
        2 => BOUND.run(Token::new(), || child.run()),
        _ => {
            let token = CancelToken::new();
            if actor.is_unlucky() {
                cancel_soon(actor, token.clone());
            }
            token.run(|| child.run())
        }
    };
    outcome.map(drop)
}

/// Has another thread cancel `token`, even if that thread is never allowed to start.
fn cancel_soon(actor: &mut Actor, token: CancelToken) {
    struct Trigger(CancelToken);
    impl Drop for Trigger {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    let (mut helper, trigger) = (actor.child(), Trigger(token));
    let job = move || {
        _ = helper.pause();
        drop(trigger);
    };
    if actor.one_in(4) { drop(spawn(|| blocking(job))) } else { drop(spawn(job)) }
}

/// Waits for something that never comes, so that only a cancel or a deadline can end the wait.
pub fn rescue(actor: &mut Actor) -> Outcome<()> {
    let mut waiter = actor.child();
    let mut wait = move || wait_for_ever(&mut waiter);
    let error = match actor.rng.u8(..4) {
        0 => timeout(actor.moment(), wait),
        1 => {
            let thread = spawn(wait);
            _ = actor.pause();
            thread.cancel();
            thread.join().flatten()
        }
        2 => scope(|s| {
            let subtask = s.fork(wait);
            actor.pause()?;
            s.shutdown();
            Ok(subtask.join()?)
        }),
        _ => {
            let token = CancelToken::new();
            cancel_soon(actor, token.clone());
            token.run(&mut wait)
        }
    };
    match error {
        Err(Error::Cancelled(_)) => Ok(()),
        // The runtime is closing, and the waiter never started.
        Err(Error::Rejected(_)) => error,
        _ => panic!("an endless wait gave {error:?}"),
    }
}

fn wait_for_ever(actor: &mut Actor) -> Outcome<()> {
    match actor.rng.u8(..9) {
        0 => sleep(Duration::MAX)?,
        1 => drop(Semaphore::new(0).acquire()?),
        2 => channel::bounded::<()>(0).1.recv().map_err(Error::from)?,
        3 => CountDownLatch::new(1).wait()?,
        4 => VCompletableFuture::pending().1.join()?,
        5 => block_on(std::future::pending())?,
        6 => sockets::read_silence()?,
        7 => blocking(|| wait_for_ever(actor))??,
        _ => scope(|s| -> Outcome<()> { Ok(s.fork(|| wait_for_ever(actor)).join()?) })?,
    }
    Ok(())
}

pub fn thread(actor: &mut Actor) -> Outcome<()> {
    let child = actor.child();
    let mut builder = loomlet::thread::Builder::new();
    if actor.one_in(8) {
        builder = builder.name("chaos").stack_size(3 << 20);
    }
    let thread = builder.spawn(|| child.run())?;
    actor.pause()?;
    if actor.is_unlucky() {
        thread.cancel();
    }
    match actor.rng.u8(..4) {
        0 => Ok(()),
        1 => block_on(thread)??.map(drop),
        _ => thread.join()?.map(drop),
    }
}

pub fn offload(actor: &mut Actor) -> Outcome<()> {
    let frame = Frame::default();
    blocking(frame.job(actor.child()))?.map(drop)
}

/// Runs steps inside a continuation, which may be dropped halfway.
pub fn continuation(actor: &mut Actor) -> Outcome<()> {
    let children = actor.children(3);
    let mut steps = Continuation::new(move |yielder, ()| -> Outcome<()> {
        children.into_iter().try_for_each(|child| Ok(yielder.suspend(child.run()?)?))
    });
    while !actor.one_in(4) {
        if let Step::Returned(outcome) = steps.run(()).map_err(Error::new)? {
            return outcome;
        }
        actor.stumble()?;
    }
    Ok(())
}
