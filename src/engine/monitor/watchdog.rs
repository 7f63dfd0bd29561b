//! The OS thread that notices stuck carriers. It sleeps while the runtime is idle.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use crate::engine::carrier::remote::{Activity, Remote};
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::diagnostics::PinReporter;
use crate::engine::monitor::spares::{Condition, Spares};
use crate::engine::time::clock::Moment;

const TICK: Duration = Duration::from_millis(2);
/// The tick while every carrier was idle at the last look.
const SLOW_TICK: Duration = Duration::from_millis(5);
/// It stays up this long after the last thread ran, so that carriers rarely have to wake it.
const LINGER: Duration = Duration::from_millis(20);
/// A carrier that takes more turns than this in a tick is plainly well, and is not probed.
const BRISK: u32 = 8;
/// A thread that computes for this long without a switch counts as holding its carrier.
const LONG_COMPUTATION: Duration = Duration::from_millis(50);

/// The same, while it keeps making threads: a million take a fraction of this.
const LONG_FORKING: Duration = Duration::from_secs(2);

/// What is known of one carrier.
#[derive(Default)]
struct Watch {
    activity: Activity,
    /// When that activity was first seen.
    since: Moment,
    /// How many probes in a row found it asleep in the kernel.
    asleep: u32,
    /// Whether the running thread has been blamed for blocking.
    is_blamed: bool,
    /// How many threads the carrier had queued at the last look.
    queued: u64,
    /// When that count last rose.
    last_fork: Moment,
    /// When to see whether the running thread delays others.
    next_report: Moment,
}

struct Watchdog {
    pool: Arc<RuntimeState>,
    watches: Vec<Watch>,
    spares: Spares,
    reporter: PinReporter,
}

pub(crate) fn start(pool: &Arc<RuntimeState>) -> io::Result<()> {
    let watchdog = Watchdog {
        pool: pool.clone(),
        watches: Vec::new(),
        spares: Spares::default(),
        reporter: PinReporter::default(),
    };
    let thread = crate::platform::start_thread("loomlet-watchdog", move || watchdog.run())?;
    pool.watchdog.get_or_init(|| thread.thread().clone());
    pool.os_threads().threads.push(thread);
    Ok(())
}

impl Watchdog {
    fn run(mut self) {
        let pool = self.pool.clone();
        let mut last_life = Moment::default();
        while !pool.is_closing() || pool.os_threads().carriers > 0 {
            let now = Moment::now();
            let remotes: Vec<_> = pool.remotes().collect();
            self.watches.resize_with(remotes.len(), Watch::default);
            let conditions: Vec<_> =
                remotes.iter().map(|&remote| (remote, self.examine(remote, now))).collect();
            self.spares.rebalance(&pool, &conditions, now);

            let is_busy = self.is_busy();
            last_life = if is_busy {
                now
            } else {
                self.watches.iter().map(|watch| watch.since).fold(last_life, Moment::max)
            };
            if now.since(last_life) < LINGER {
                std::thread::park_timeout(if is_busy { TICK } else { SLOW_TICK });
            } else {
                self.sleep();
                last_life = Moment::now();
            }
        }
    }

    fn is_busy(&self) -> bool {
        self.pool.remotes().any(|remote| remote.load.is_busy.load(Relaxed))
            || self.pool.backlog() > 0
    }

    /// A carrier marks itself busy, fences and reads the flag; this does the reverse.
    fn sleep(&self) {
        self.pool.watchdog_asleep.store(true, SeqCst);
        fence(SeqCst);
        if !self.is_busy() {
            match self.spares.next_expiry().remaining() {
                Some(time) => std::thread::park_timeout(time),
                None => std::thread::park(),
            }
        }
        self.pool.watchdog_asleep.store(false, SeqCst);
    }

    fn examine(&mut self, remote: &Arc<Remote>, now: Moment) -> Condition {
        let (watch, activity) = (&mut self.watches[remote.index], remote.progress.activity());
        let turns = activity.turn.wrapping_sub(watch.activity.turn);
        if activity != watch.activity {
            let next_report = now + self.pool.config.pin_threshold;
            *watch = Watch {
                activity,
                since: now,
                asleep: watch.asleep,
                is_blamed: false,
                queued: watch.queued,
                last_fork: watch.last_fork,
                next_report,
            };
        }
        let Some(slot) = activity.running.filter(|_| turns <= BRISK) else {
            watch.asleep = 0;
            return Condition::Well;
        };
        remote.progress.poked.store(true, Relaxed);
        let is_asleep = remote.is_blocked() && remote.progress.activity() == activity;
        watch.asleep = if is_asleep { watch.asleep.saturating_add(1) } else { 0 };

        let held = now.since(watch.since);
        // A thread that is still forking is feeding the other carriers, not holding up its forks.
        let queued = remote.progress.queued.get();
        if std::mem::replace(&mut watch.queued, queued) != queued {
            // It may have slept on the way, for the kernel to grow the heap.
            (watch.last_fork, watch.asleep) = (now, 0);
        }
        if now.since(watch.last_fork) < LONG_COMPUTATION && held < LONG_FORKING && watch.asleep < 2
        {
            return Condition::Well;
        }
        if now >= watch.next_report {
            let is_reported = self.reporter.consider(&self.pool, remote, slot, held, is_asleep);
            watch.next_report =
                if is_reported { Moment::NEVER } else { now + self.pool.config.pin_threshold };
        }
        if watch.asleep >= 3 && held >= 2 * TICK && !std::mem::replace(&mut watch.is_blamed, true) {
            self.spares.blame(remote.site_of(slot), now);
        }
        let condition = match watch.asleep {
            2.. => Condition::Blocked,
            _ if held >= LONG_COMPUTATION => Condition::Computing,
            _ => return Condition::Well,
        };
        remote.load.lately_idle.store(false, Relaxed);
        condition
    }
}
