//! The circuit breaker.
//!
//! | From      | When                                    | To        |
//! |-----------|-----------------------------------------|-----------|
//! | closed    | too many of the last attempts failed    | open      |
//! | open      | an attempt comes after the pause        | half-open |
//! | half-open | a probe fails                           | open      |
//! | half-open | enough probes have succeeded            | closed    |
//!
//! Each change begins a new *epoch*. An attempt counts only in the epoch that let it in, so a slow
//! one from before an outage cannot pass for a probe.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use super::ending::Ending;
use crate::time;

/// When a [`Downstream`](crate::Downstream) stops calling a service that keeps failing.
///
/// By default the circuit opens when half of the last 100 attempts have failed, once there have been
/// 20. Calls are then refused for 5 s. After that, three attempts go through as *probes*. If all
/// succeed the circuit closes, and if one fails it opens again.
///
/// An attempt whose caller was cancelled or ran out of time never counts. To count a service that
/// hangs, give the downstream an [attempt timeout](crate::DownstreamBuilder::attempt_timeout).
///
/// ```
/// use loomlet::{CircuitBreaker, Downstream, Error, Rejection};
///
/// let breaker = CircuitBreaker::new().min_attempts(2);
/// let mail = Downstream::builder("mail").circuit_breaker(breaker).build();
/// let send = || mail.call(|| Err::<(), _>(Error::new("down"))).unwrap_err();
/// assert_eq!([send().to_string(), send().to_string()], ["down", "down"]);
/// assert!(matches!(send(), Error::Rejected(Rejection::CircuitOpen { downstream: "mail" })));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct CircuitBreaker {
    failure_ratio: f64,
    window: u32,
    min_attempts: u32,
    open_for: Duration,
    probes: u32,
}

impl CircuitBreaker {
    /// The default.
    pub const fn new() -> Self {
        Self {
            failure_ratio: 0.5,
            window: 100,
            min_attempts: 20,
            open_for: Duration::from_secs(5),
            probes: 3,
        }
    }

    /// Sets the share of failures in the window that opens the circuit.
    ///
    /// # Panics
    ///
    /// Unless it is above 0 and at most 1.
    #[track_caller]
    pub const fn failure_ratio(self, failure_ratio: f64) -> Self {
        assert!(
            failure_ratio > 0.0 && failure_ratio <= 1.0,
            "a failure ratio is above 0 and at most 1; for 50% use 0.5"
        );
        Self { failure_ratio, ..self }
    }

    /// Sets how many of the latest attempts are looked at.
    ///
    /// # Panics
    ///
    /// If that is zero.
    #[track_caller]
    pub const fn window(self, attempts: u32) -> Self {
        assert!(attempts > 0, "a window of 0 attempts would see no failure; use 1 or more");
        Self { window: attempts, ..self }
    }

    /// Sets how many attempts must have ended before the circuit can open. A full window is always
    /// enough.
    pub const fn min_attempts(self, min_attempts: u32) -> Self {
        Self { min_attempts, ..self }
    }

    /// Sets how long the circuit stays open before it probes. If probes hang for this long, another
    /// is let through.
    pub const fn open_for(self, open_for: Duration) -> Self {
        Self { open_for, ..self }
    }

    /// Sets how many probes must succeed to close the circuit. They may run at the same time.
    ///
    /// A request that fans out may cancel its probes when its other calls are refused. Each time
    /// that this leaves no probe running, twice as many are let through, until such a request fits.
    ///
    /// # Panics
    ///
    /// If that is zero.
    #[track_caller]
    pub const fn probes(self, probes: u32) -> Self {
        assert!(probes > 0, "with 0 probes the circuit would never close; use 1 or more");
        Self { probes, ..self }
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new()
    }
}

/// The state of a [`CircuitBreaker`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CircuitState {
    /// Attempts go through.
    #[default]
    Closed,
    /// Attempts are refused. The first that comes after the pause makes the circuit half-open.
    Open,
    /// A few attempts go through as probes, and the rest are refused.
    HalfOpen,
}

impl fmt::Display for CircuitState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// A breaker at work. It reads the clock only while it is not closed.
pub(super) struct Circuit {
    settings: CircuitBreaker,
    phase: Phase,
    epoch: Epoch,
}

enum Phase {
    /// `window` says of each recent attempt whether it failed.
    Closed {
        window: VecDeque<bool>,
        failures: u32,
    },
    Open {
        since: Instant,
    },
    /// The last probe started at `since`.
    HalfOpen {
        since: Instant,
        round: Round,
        successes: u32,
    },
}

impl Phase {
    const CLOSED: Self = Self::Closed { window: VecDeque::new(), failures: 0 };
}

/// The probes that a half-open circuit lets through together.
///
/// A request that makes several calls at once may cancel its probes because its other calls were
/// refused. If their slots went to the next such request, no probe would ever end. So those slots
/// stay empty, and a round that ends without a verdict is followed by one of twice the size.
struct Round {
    size: u32,
    /// How many more probes may start.
    vacant: u32,
    running: usize,
    has_refused: bool,
}

impl Round {
    fn new(size: u32) -> Self {
        Self { size, vacant: size, running: 0, has_refused: false }
    }

    fn start_probe(&mut self) {
        self.vacant = self.vacant.saturating_sub(1);
        self.running += 1;
    }

    fn end_probe(&mut self, ending: Ending) {
        self.running -= 1;
        if ending == Ending::CallerTimedOut || (ending == Ending::Abandoned && !self.has_refused) {
            self.vacant = self.size.min(self.vacant.saturating_add(1));
        }
        if self.vacant == 0 && self.running == 0 {
            *self = Self::new(self.size.saturating_mul(2));
        }
    }
}

impl Circuit {
    pub(super) fn new(settings: CircuitBreaker) -> Self {
        Self { settings, phase: Phase::CLOSED, epoch: Epoch::default() }
    }

    #[inline]
    pub(super) fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed { .. } => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen { .. } => CircuitState::HalfOpen,
        }
    }

    /// Whether an attempt that came after `delay` would be refused, as things stand.
    #[inline]
    pub(super) fn refuses_after(&self, delay: Duration) -> bool {
        match self.phase {
            Phase::Closed { .. } | Phase::HalfOpen { round: Round { vacant: 1.., .. }, .. } => {
                false
            }
            Phase::Open { since } | Phase::HalfOpen { since, .. } => {
                (time::now() - since).saturating_add(delay) < self.settings.open_for
            }
        }
    }

    /// Lets an attempt in, or refuses it. The caller must [`record`](Self::record) its end.
    #[inline]
    pub(super) fn admit(&mut self) -> Option<Epoch> {
        if self.refuses_after(Duration::ZERO) {
            return None;
        }
        if let Phase::Open { since } = self.phase {
            let round = Round::new(self.settings.probes);
            self.enter(Phase::HalfOpen { since, round, successes: 0 });
        }
        if let Phase::HalfOpen { since, round, .. } = &mut self.phase {
            *since = time::now();
            round.start_probe();
        }
        Some(self.epoch)
    }

    /// Notes how an attempt ended.
    #[inline]
    pub(super) fn record(&mut self, epoch: Epoch, ending: Ending) {
        if epoch != self.epoch {
            return;
        }
        let CircuitBreaker { failure_ratio, window: size, min_attempts, probes, .. } =
            self.settings;
        let has_failed = matches!(ending, Ending::Failed | Ending::TimedOut);
        match &mut self.phase {
            Phase::Closed { window, failures } if has_failed || ending == Ending::Answered => {
                if window.len() == size as usize {
                    *failures -= u32::from(window.pop_front() == Some(true));
                }
                window.push_back(has_failed);
                *failures += u32::from(has_failed);
                let seen = window.len() as u32;
                if has_failed
                    && seen >= min_attempts.min(size)
                    && f64::from(*failures) / f64::from(seen) >= failure_ratio
                {
                    self.enter(Phase::Open { since: time::now() });
                }
            }
            Phase::HalfOpen { .. } if has_failed => self.enter(Phase::Open { since: time::now() }),
            Phase::HalfOpen { round, successes, .. } => {
                round.end_probe(ending);
                *successes += u32::from(ending == Ending::Answered);
                if *successes == probes {
                    self.enter(Phase::CLOSED);
                }
            }
            Phase::Closed { .. } | Phase::Open { .. } => {}
        }
    }

    /// Notes that a caller is told of a refusal.
    pub(super) fn record_refusal(&mut self) {
        if let Phase::HalfOpen { round, .. } = &mut self.phase {
            round.has_refused = true;
        }
    }

    #[cold]
    fn enter(&mut self, phase: Phase) {
        (self.phase, self.epoch) = (phase, Epoch(self.epoch.0 + 1));
    }
}
