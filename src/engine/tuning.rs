//! The constants of the scheduler's heuristics, each with the reason for its value. Figures are from
//! two x86-64 cores.
//!
//! The other constants of the engine are bit layouts, the sizes of tables and caches, defaults of
//! settings, and the limits of diagnostics. They stay with the code that they describe.

use std::time::Duration;

use crate::shim::spin_micros;

// Amounts of work

/// Up to this many threads are one request's handful of calls, which is best kept together. It is
/// also the most fibers that a carrier caches, the most shards that a larger scope gets, and the most
/// threads that a carrier can run in a [`WATCHDOG_PERIOD`] and still be suspected of blocking.
pub(crate) const FEW: usize = 16;

/// From this many threads on, work is done in bulk. It is the most that are stolen at once, woken at
/// once by a cancel, or run between two maintenances, and about as many stacks as stay in the caches.
/// An OS thread that runs continuations checks for stacks to trim after this many switches.
pub(crate) const MANY: usize = 256;

/// The most links that a cancellation check or a scoped value's lookup follows. Ordinary programs
/// nest less deeply, and so never pay for the shortcut that is made at this depth.
pub(crate) const MAX_WALK: u8 = 8;

/// Of the last eight waits or threads that were timed, this many may have been long only because an
/// OS thread lost its core.
pub(crate) const OUTLIERS: u32 = 1;

// Sharing a carrier's time

/// How often a busy carrier reads the clock, fires timers and takes wake-ups from other OS threads.
/// That costs about 60 ns, which is 0.3% of this.
pub(crate) const MAINTENANCE_PERIOD: Duration = Duration::from_micros(20);

/// How often a busy carrier polls for I/O. It is a system call, and so ten times the cost.
pub(crate) const IO_POLL_PERIOD: Duration = Duration::from_micros(100);

/// How long one queue, or one tree of forks, has a carrier while others wait. It is long enough to
/// keep the caches warm, and short beside a request's deadline.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(1);

/// Added to the time that unstarted threads have used, so that started ones go first until that is
/// unfair. Finishing work before starting more keeps the number of stacks low.
pub(crate) const UNSTARTED_HANDICAP: Duration = Duration::from_micros(500);

/// The same for threads that have yielded. An unused queue is one slice ahead, and this is more, so
/// they go last until they have waited for a slice.
pub(crate) const YIELDED_HANDICAP: Duration = Duration::from_micros(1500);

/// The most time that a queue must pay back after it has overrun its slice. Without a bound, one
/// long stall would go on delaying that queue after it was over.
pub(crate) const MAX_DEBT: Duration = Duration::from_millis(10);

/// How many calls that could have waited a thread may make before it yields. The yield then costs
/// about 1% of the cheapest such calls. tokio's budget is the same.
pub(crate) const YIELD_BUDGET: u32 = 128;

/// After this long, a thread yields at one such call or another. Its neighbours' timers then stay
/// punctual, and a pipeline's stages overlap even if its channels hold only half a millisecond of work.
pub(crate) const LONG_TURN: Duration = Duration::from_micros(200);

/// A thread first checks for a long turn at this many calls. Most threads wait before they get this
/// far, and so never pay for reading the clock.
pub(crate) const CALLS_BEFORE_TIMING: u32 = 8;

/// Sweeping the queues for cancelled threads, and trimming stacks that are in use, each take at most
/// one part in this many of a carrier's time.
pub(crate) const HOUSEKEEPING_SHARE: u32 = 32;

// Placement and stealing

/// Work that takes longer than this is worth waking another carrier for, which costs about 10 µs.
/// It is also how long a carrier gets to start a thread with short turns, if that is first in its
/// queue, before the queue may be stolen from.
pub(crate) const WORTH_A_WAKE_UP: Duration = Duration::from_micros(100);

/// What it costs, in cache misses, to run a thread on another carrier than the one that made it.
pub(crate) const COST_OF_A_MOVE: Duration = Duration::from_micros(1);

/// The same for a thread that waits, whose wake-ups then cross between carriers.
pub(crate) const COST_OF_A_REMOTE_WAIT: Duration = Duration::from_micros(25);

/// A thread whose turns are shorter than this on average mostly passes messages on. It adds little load
/// to a carrier, and parting it from the threads that it talks to costs about as much as its turns.
pub(crate) const SHORT_TURN: Duration = Duration::from_micros(5);

/// A thread is timed no further than this. That is enough to call it costly, and a thread that never
/// ends is then judged early.
pub(crate) const MAX_SAMPLED_COST: Duration = WORTH_A_WAKE_UP.saturating_mul(2);

/// How many of a few siblings are timed in a row, since they may differ as a pipeline's stages do. It
/// is as many as a profile remembers.
pub(crate) const SAMPLE_BURST: u32 = u8::BITS;

/// Carriers count as evenly loaded while they differ by less than one part in this many, plus
/// [`FEW`] threads. Evening out less would part siblings for no gain.
pub(crate) const BALANCE_TOLERANCE: u64 = 8;

// Waiting

/// How long an OS thread spins before it sleeps: about what sleeping and being woken cost.
pub(crate) const SPIN: Duration = spin_micros(40);

/// An OS thread spins only after waits that were shorter than this. It is more than [`SPIN`], since a
/// wait that slept includes the time that waking took.
pub(crate) const SHORT_WAIT: Duration = SPIN.saturating_mul(2);

/// How long a carrier stays away from a wait list's lock after a collision. The other carrier then
/// takes it many times while the cache line is its own, which doubles a contended semaphore's speed.
pub(crate) const COLLISION_PAUSE: Duration = spin_micros(4);

// Stalls

/// How often the watchdog looks at busy carriers. Each look costs a wake-up.
pub(crate) const WATCHDOG_PERIOD: Duration = Duration::from_millis(2);

/// The most time that counts between two looks. After a longer gap the watchdog could not run, and so
/// probably no carrier could.
pub(crate) const MAX_LOOK_GAP: Duration = WATCHDOG_PERIOD.saturating_mul(2);

/// Once one thread has computed for this long, another OS thread runs its carrier's async tasks. It is
/// more than one [`WATCHDOG_PERIOD`], so that a brief computation does not move them.
pub(crate) const STAND_IN_AFTER: Duration = Duration::from_millis(3);

/// A carrier that has run one thread for this long is stuck, and one whose assigned threads have kept
/// waiting for this long is overloaded. One that only lost its core to another process, or got a
/// burst of threads, is usually back sooner. It also paces checks that cost a system call or a
/// scan: whether a stall should be reported, and whether a trim is worth it.
pub(crate) const STUCK_AFTER: Duration = Duration::from_millis(10);

/// A stall is long after this time, and only then gets the remedies that cost something: a spare for
/// a carrier that computes, although that adds no core, and a second round of passing over its waiters.
pub(crate) const LONG_STALL: Duration = Duration::from_millis(50);

/// A held wait checks whether it waits for a neighbour once its carrier is stuck, and then at gaps that
/// double up to this. At a steady pace, hundreds of held waits would leave little time for anything else.
pub(crate) const MAX_NEIGHBOUR_CHECK_GAP: Duration = Duration::from_millis(500);

/// How long an unused spare stays, so that a call that blocks now and then finds one ready.
pub(crate) const SPARE_KEEP_ALIVE: Duration = Duration::from_secs(30);

// Giving memory back

/// The least time between trims. Memory that is used more often than this would only come back.
pub(crate) const TRIM_PERIOD: Duration = Duration::from_secs(1);

/// How long a step of a trim lasts, and how long threads get after it. With the piece of work that
/// overruns it, a step stays within a time slice.
pub(crate) const TRIM_STEP: Duration = Duration::from_micros(400);

/// A trim of the stacks in use is not worth waking up for fewer pages than this.
pub(crate) const MIN_TRIMMED_PAGES: usize = 32;

/// Visiting this many stacks costs about as much as the page fault of one page that is wasted.
pub(crate) const STACKS_PER_PAGE: usize = 4;
