//! The scheduler's constants, each with the reason for its value. Figures are from two x86-64 cores.

use std::time::Duration;

use crate::shim::spin_micros;

/// How often a busy carrier reads the clock, fires timers and takes wake-ups from other OS threads.
/// That costs about 60 ns, which is 0.3% of this.
pub(crate) const MAINTENANCE_PERIOD: Duration = Duration::from_micros(20);

/// How often a busy carrier polls for I/O. It is a system call, and so ten times the cost.
pub(crate) const IO_POLL_PERIOD: Duration = Duration::from_micros(100);

/// How long one queue, or one tree of forks, has a carrier while others wait. It is long enough to
/// keep the caches warm, and short beside a request's deadline.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(1);

/// The most time that a queue must pay back after it has overrun its slice. Without a bound, one
/// long stall would go on delaying that queue after it was over.
pub(crate) const MAX_DEBT: Duration = Duration::from_millis(10);

/// Work that takes longer than this is worth waking another carrier for, which costs about 10 µs.
pub(crate) const WORTH_A_WAKE_UP: Duration = Duration::from_micros(100);

/// What it costs, in cache misses, to run a thread on another carrier than the one that made it.
pub(crate) const COST_OF_A_MOVE: Duration = Duration::from_micros(1);

/// The same for a thread that waits, whose wake-ups then cross between carriers.
pub(crate) const COST_OF_A_REMOTE_WAIT: Duration = Duration::from_micros(25);

/// Up to this many threads are one request's handful of calls, which is best kept together.
pub(crate) const FEW: usize = 16;

/// From this many threads on, work is done in bulk. It is the most that are stolen at once or run
/// between two maintenances, and about as many stacks as stay in the caches.
pub(crate) const MANY: usize = 256;

/// How long an idle carrier spins before it sleeps: about what sleeping and being woken cost.
pub(crate) const SPIN: Duration = spin_micros(40);

/// Looking through the queues for cancelled and overdue threads takes at most one part in this many
/// of a carrier's time.
pub(crate) const SWEEP_SHARE: u32 = 32;

/// How often the watchdog looks at busy carriers. Each look costs a wake-up.
pub(crate) const WATCHDOG_PERIOD: Duration = Duration::from_millis(2);

/// A carrier that has run one thread for this long is stuck. A carrier that only lost its core to
/// another process is usually back sooner.
pub(crate) const STUCK_AFTER: Duration = Duration::from_millis(10);

/// A carrier that has computed for this long may get a spare. A spare adds no core, so this waits
/// longer than for a carrier that is blocked.
pub(crate) const LONG_COMPUTATION: Duration = Duration::from_millis(50);

/// How long an unused spare stays, so that a call that blocks now and then finds one ready.
pub(crate) const SPARE_KEEP_ALIVE: Duration = Duration::from_secs(30);
