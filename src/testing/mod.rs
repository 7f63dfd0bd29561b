//! Deterministic tests of concurrent code, on a virtual clock and a simulated network.

pub mod network;
mod simulator;

pub use self::simulator::Simulator;
use crate::engine::RealWait;

/// Runs `f` on a runtime of its own, with one carrier and a virtual clock.
///
/// The clock jumps to the next timer whenever every thread waits, so an hour of sleeps, timeouts and
/// retries takes microseconds. Read it with [`time::now`](crate::time::now). The seed picks the
/// order in which ready threads run, and the same seed repeats a run exactly, provided that
/// [nothing real](real_time) takes part. Its sockets are on a [network] in memory.
/// Threads that are left when `f` returns are cancelled.
///
/// [`blocking`](crate::blocking()) runs its closure on the calling thread.
///
/// Each simulation has a clock of its own, so do not keep an `Instant` in a `static`. A `RateLimiter`
/// or a `Downstream` in a `static` is safe, as it has separate state for each simulation. A `static`
/// `Pool` or `SingleFlight` is shared by simulations that run at the same time, and they then do not
/// repeat from their seeds.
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
/// If `f` does. Also, with a thread dump, as soon as every thread waits and no timer is left, or
/// when it reaches one of the limits that a [`Simulator`] can set.
#[track_caller]
pub fn simulate<T: Send + 'static>(seed: u64, f: impl FnOnce() -> T + Send + 'static) -> T {
    Simulator::new().simulate(seed, f)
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
    Simulator::new().explore(seeds, f);
}

/// Runs `f`, which waits for something outside the simulation. Until it returns, the virtual clock
/// runs no faster than real time. Outside a simulation it only calls `f`.
///
/// It is not needed for a real socket, for joining an outside thread, or for a lock that one holds.
/// On Linux it is also not needed for an OS thread that the simulation has started. Use it for the
/// rest, such as a channel or a future that an earlier thread or a tokio runtime completes.
///
/// To recognise the OS threads that it starts, a simulation on Linux blocks some of the real-time
/// signals from 48 to 63, and they inherit that, as do child processes. Such a thread counts as busy
/// unless it waits for another thread with no timeout, or its name begins with `tokio-`. So start any
/// other background thread before the simulation, or it will hold the clock to real time. If one
/// waits for a virtual thread of another runtime, use `real_time` after all.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{VCompletableFuture, sleep, testing, timeout};
///
/// let outside = VCompletableFuture::supply_async(|| Ok(sleep(Duration::from_millis(5))?));
/// let wait = || timeout(Duration::from_secs(60), || outside.join());
/// testing::simulate(1, || testing::real_time(wait))?;
/// # Ok::<(), loomlet::Error>(())
/// ```
pub fn real_time<R>(f: impl FnOnce() -> R) -> R {
    let _real = RealWait::begin();
    f()
}
