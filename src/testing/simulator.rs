//! Starting a simulation, watching it from the caller's thread, and saying why it is stuck.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::engine::{
    Moment, RealWait, RuntimeHandle, Settings, Simulation, SpawnOptions, Stuck, dump_one, violation,
};
use crate::error::catch;
use crate::lowlevel::{WaitKind, park_shielded, waker};

/// How often the caller looks for progress within the limit on real time. Looks are counted rather
/// than timed, so a stop in a debugger does not use up the limit.
const LOOKS: u32 = 20;

const LEFT_RUNNING: &str = "its closure has ended, but a thread has not, although it was cancelled. \
                            A loop must end when a wait fails, as with `sleep(..)?`. Meanwhile, ";

/// [`simulate`](super::simulate) and [`explore`](super::explore), with settings.
///
/// The limits turn a test that would never end into a panic with a thread dump. Raise one if a test
/// really needs more.
///
/// ```should_panic
/// use std::time::Duration;
/// use loomlet::{sleep, spawn, sync::CountDownLatch, testing::Simulator};
///
/// Simulator::new().max_timer_firings(1000).simulate(1, || {
///     spawn(|| while sleep(Duration::from_secs(1)).is_ok() {}); // hides the deadlock below
///     CountDownLatch::new(1).wait().unwrap();
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Simulator {
    max_switches: u64,
    max_timer_firings: u64,
    real_time_limit: Duration,
    stack_size: Option<usize>,
}

impl Simulator {
    /// The default settings.
    pub const fn new() -> Self {
        Self {
            max_switches: 5_000_000,
            max_timer_firings: 2_000_000,
            real_time_limit: Duration::from_secs(10),
            stack_size: None,
        }
    }

    /// How many times threads may be switched while the clock stands still. It finds threads that
    /// yield, or wake each other, for ever. The default is five million.
    pub const fn max_switches(self, switches: u64) -> Self {
        Self { max_switches: switches, ..self }
    }

    /// How many timers may fire in one run, counting sleeps, deadlines and delayed packets. It finds
    /// a deadlock that a periodic job hides. The default is two million.
    pub const fn max_timer_firings(self, firings: u64) -> Self {
        Self { max_timer_firings: firings, ..self }
    }

    /// How much real time may pass without any thread waiting or ending. It finds a thread that
    /// spins or blocks, and a wait for [something real](super::real_time) that has no deadline and
    /// gets no answer. The default is ten seconds.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub const fn real_time_limit(self, limit: Duration) -> Self {
        assert!(
            !limit.is_zero(),
            "a limit of zero would fail every run; `Duration::MAX` means none"
        );
        Self { real_time_limit: limit, ..self }
    }

    /// The size of each thread's stack, as for a [runtime](crate::RuntimeBuilder::stack_size).
    pub const fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Like [`simulate`](super::simulate).
    ///
    /// # Cancellation
    ///
    /// The caller's does not reach `f`, or this wait.
    ///
    /// # Panics
    ///
    /// If `f` does, or the simulation is stuck.
    #[track_caller]
    pub fn simulate<T: Send + 'static>(
        &self,
        seed: u64,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let simulation = Simulation::new(seed, self.max_switches, self.max_timer_firings);
        let handle = match self.launch(simulation.clone()) {
            Ok(handle) => handle,
            Err(error) => panic!("the simulation cannot start: {error}"),
        };
        let runtime = handle.0.clone();
        let (main, mut result) = SpawnOptions::new().joinable(move |_| {
            let result = catch(f);
            runtime.close();
            (result, violation::first())
        });
        main.start_on(&handle);
        simulation.notify();

        // The caller may be in a simulation itself.
        let _real = RealWait::begin();
        match self.watch(&simulation, &handle) {
            Ok(threads) => threads.into_iter().for_each(|thread| drop(thread.join())),
            Err(cause) => {
                let dump = dump_one(&handle.0);
                let hint = if handle.0.is_closing() { LEFT_RUNNING } else { "" };
                handle.0.close();
                simulation.resume();
                panic!("the simulation with seed {seed} is stuck: {hint}{cause}\n{dump}");
            }
        }
        let (result, violation) = result.take().expect("every thread has ended");
        if let Some(message) = violation.get() {
            resume_unwind(Box::new(message.clone()));
        }
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Like [`explore`](super::explore).
    ///
    /// # Cancellation
    ///
    /// As for [`simulate`](Self::simulate).
    ///
    /// # Panics
    ///
    /// If a run does, with that run's seed and message.
    #[track_caller]
    pub fn explore(
        &self,
        seeds: impl IntoIterator<Item = u64>,
        f: impl Fn() + Send + Sync + 'static,
    ) {
        let f = Arc::new(f);
        for seed in seeds {
            let f = f.clone();
            if let Err(panic) = catch(|| self.simulate(seed, move || f())) {
                let failure = crate::Error::from_panic(panic);
                panic!("seed {seed} failed; `simulate({seed}, ..)` repeats it. It {failure}");
            }
        }
    }

    fn launch(&self, simulation: Arc<Simulation>) -> Result<RuntimeHandle, crate::BoxError> {
        let settings = Settings {
            parallelism: Some(1),
            max_pool_size: Some(1),
            stack_size: self.stack_size,
            ..Settings::default()
        };
        Ok(RuntimeHandle::simulate(settings.or_environment()?.check()?, simulation)?)
    }

    /// Waits for the simulation to end, and gives its OS thread to join, or why it is stuck.
    fn watch(
        &self,
        simulation: &Simulation,
        handle: &RuntimeHandle,
    ) -> Result<Vec<JoinHandle<()>>, String> {
        let (waker, period) = (waker(), self.real_time_limit / LOOKS);
        let (mut last_look, mut progress, mut waited) = (Instant::now(), 0, Duration::ZERO);
        let (mut idle_looks, mut is_outside) = (0, false);
        loop {
            if let Poll::Ready(threads) = handle.0.poll_closed(&waker) {
                return Ok(threads);
            }
            if let Poll::Ready(stuck) = simulation.poll_stuck(&waker) {
                return Err(self.explain(stuck, is_outside));
            }
            park_shielded(WaitKind::Scope.wait().until(Moment::after(period)));
            if last_look.elapsed() < period {
                continue;
            }
            last_look = Instant::now();
            let waited_before = std::mem::replace(&mut waited, simulation.real_time_waited());
            let has_moved = std::mem::replace(&mut progress, simulation.progress()) != progress;
            idle_looks = if has_moved { 0 } else { idle_looks + 1 };
            is_outside = waited > waited_before || (is_outside && idle_looks > 1);
            if idle_looks == LOOKS {
                simulation.halt(Stuck::NoProgress);
            } else if has_moved && (waited_before..waited).contains(&self.real_time_limit) {
                eprintln!(
                    "loomlet: the simulation with seed {} has followed real time for {waited:.0?}, \
                     because a thread waits for a real socket or another OS thread",
                    simulation.seed
                );
            }
        }
    }

    fn explain(&self, stuck: Stuck, is_outside: bool) -> String {
        let Self { max_switches, max_timer_firings, real_time_limit, .. } = self;
        let poll_with_sleep = "The clock moves only when every thread waits, so a loop that polls \
                               must `sleep` rather than spin or yield";
        match stuck {
            Stuck::Deadlock => "every thread waits, and no timer is left. A wait for something \
                                outside the simulation belongs in `testing::real_time`."
                .into(),
            Stuck::TooManySwitches => format!(
                "threads spin or yield for ever: they were switched {max_switches} times at one \
                 instant. {poll_with_sleep}. `Simulator::max_switches` raises the limit."
            ),
            Stuck::TooManyTimerFirings => format!(
                "{max_timer_firings} timers have fired and it has not ended. A periodic job may be \
                 hiding a deadlock. `Simulator::max_timer_firings` raises the limit."
            ),
            Stuck::NoProgress if is_outside => format!(
                "every thread waits, no timer is left, and nothing has come from outside for \
                 {real_time_limit:?} of real time. `Simulator::real_time_limit` raises the limit."
            ),
            Stuck::NoProgress => format!(
                "a thread spins, yields or blocks: none has waited or ended for {real_time_limit:?} \
                 of real time. {poll_with_sleep}. `Simulator::real_time_limit` raises the limit."
            ),
        }
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new()
    }
}
