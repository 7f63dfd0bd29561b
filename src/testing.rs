//! Deterministic tests of concurrent code, on a virtual clock.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::Poll;

use crate::engine::{DeadlockSignal, RuntimeHandle, Settings, SpawnOptions, dump_one, violation};
use crate::error::catch;
use crate::lowlevel::{WaitKind, wait_for};
use crate::shield;

/// Runs `f` on a runtime of its own, with one carrier and a virtual clock.
///
/// The clock jumps to the next timer whenever every thread waits, so an hour of sleeps, timeouts and
/// retries takes microseconds. Read it with [`time::now`](crate::time::now). The seed picks the
/// order in which ready threads run, and the same seed repeats a run exactly, provided that no
/// OS thread or socket takes part. Threads that are left when `f` returns are cancelled.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{sleep, testing::simulate, time};
///
/// let slept = simulate(1, || {
///     let start = time::now();
///     sleep(Duration::from_secs(3600)).unwrap();
///     time::now() - start
/// });
/// assert_eq!(slept, Duration::from_secs(3600));
/// ```
///
/// # Cancellation
///
/// The caller's does not reach `f`, or this wait.
///
/// # Panics
///
/// If `f` does. Also, with a thread dump, as soon as every thread waits and no timer is left.
#[track_caller]
pub fn simulate<T: Send + 'static>(seed: u64, f: impl FnOnce() -> T + Send + 'static) -> T {
    let deadlock = Arc::new(DeadlockSignal::default());
    let handle = launch(seed, deadlock.clone());
    let pool = handle.0.clone();
    let (main, mut result) = SpawnOptions::new().joinable(move |_| {
        let result = catch(f);
        let result = violation::take().map_or(result, |message| Err(Box::new(message) as _));
        pool.close();
        result
    });
    main.start_on(&handle);
    handle.notify();

    let ended = |waker: &_| match handle.0.poll_closed(waker) {
        Poll::Ready(threads) => Poll::Ready(Some(threads)),
        Poll::Pending => deadlock.poll(waker).map(|()| None),
    };
    let Ok(Some(threads)) = shield(|| wait_for(WaitKind::Scope.wait(), ended)) else {
        let dump = dump_one(&handle.0);
        handle.0.close();
        panic!(
            "the simulation with seed {seed} is stuck: every thread waits, and no timer is left\n{dump}"
        );
    };
    threads.into_iter().for_each(|thread| drop(thread.join()));
    result.take().expect("every thread has ended").unwrap_or_else(|panic| resume_unwind(panic))
}

/// [Simulates](simulate) `f` with each seed, and names the first that fails.
///
/// ```
/// use loomlet::{Cancelled, scope, sync::Semaphore, testing::explore};
///
/// explore(0..100, || {
///     let one = Semaphore::new(1);
///     scope(|s| -> Result<(), Cancelled> {
///         for _ in 0..3 {
///             s.fork(|| one.acquire().map(drop));
///         }
///         Ok(())
///     })
///     .unwrap();
///     assert_eq!(one.available_permits(), 1);
/// });
/// ```
///
/// # Cancellation
///
/// As for [`simulate`].
///
/// # Panics
///
/// If a run does, with that run's seed and message.
#[track_caller]
pub fn explore(seeds: impl IntoIterator<Item = u64>, f: impl Fn() + Send + Sync + 'static) {
    let f = Arc::new(f);
    for seed in seeds {
        let f = f.clone();
        if let Err(panic) = catch(|| simulate(seed, move || f())) {
            let failure = crate::Error::from_panic(panic);
            panic!("seed {seed} failed; `simulate({seed}, ..)` repeats it. It {failure}");
        }
    }
}

#[track_caller]
fn launch(seed: u64, deadlock: Arc<DeadlockSignal>) -> RuntimeHandle {
    let settings = Settings { parallelism: Some(1), max_pool_size: Some(1), ..Settings::default() };
    let launch = || {
        Ok::<_, crate::BoxError>(RuntimeHandle::simulate(
            settings.or_environment()?.check()?,
            seed,
            deadlock,
        )?)
    };
    match launch() {
        Ok(handle) => handle,
        Err(error) => panic!("the simulation cannot start: {error}"),
    }
}
