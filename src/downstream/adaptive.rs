//! A concurrency limit that follows latency.
//!
//! Below its capacity a service is as fast for many callers as for few, and above it more callers
//! only make each one slower. So the limit grows while latency stays near its *baseline*, and is cut
//! when it does not. If halving it brings no gain, the service has become slower for another reason:
//! its latency is the new baseline, and the limit goes back to where it was.
//!
//! As in TCP's CUBIC, the limit grows slowly near the last overload, and fast when far from it.
//!
//! It changes once a *round*. A round averages the logarithms of latencies, so that a few very slow
//! attempts do not sway it, and goes on until that average is precise enough to act on.

use std::time::Duration;

const INITIAL_LIMIT: usize = 4;
/// Latency that is this much above the baseline, as a logarithm, means overload. It is about 16%.
const TOLERANCE: f64 = 0.15;
/// A round has at least this many samples, and at least as many as the limit.
const MIN_SAMPLES: usize = 16;
/// A round ends once the standard error of its average is this small,
const PRECISION: f64 = 0.06;
/// or once it has this many samples for each permit.
const MAX_SAMPLES_PER_PERMIT: usize = 16;
const MAX_HOLD_PER_PERMIT: f64 = 150.0;

pub(super) struct AdaptiveLimit {
    limit: usize,
    ceiling: usize,
    baseline: f64,
    /// The concurrency at which the last overload began, or zero.
    capacity: usize,
    /// For this many samples the limit stays just short of `capacity`. The worse the last overload
    /// was, the longer it is until the next is risked.
    samples_to_hold: usize,
    /// During a run of cuts: a concurrency and its latency, to measure the gain from.
    cutting_from: Option<(usize, f64)>,
    round: Round,
}

#[derive(Default)]
struct Round {
    /// The first attempts to end are left out. They began under the previous limit, or are the
    /// fastest of those that began under this one.
    to_skip: usize,
    samples: usize,
    timeouts: usize,
    sum: f64,
    sum_of_squares: f64,
    peak_in_flight: usize,
}

impl Round {
    /// The average, and its standard error.
    fn latency(&self) -> (f64, f64) {
        let samples = self.samples as f64;
        let mean = self.sum / samples;
        (mean, ((self.sum_of_squares / samples - mean * mean).max(0.0) / samples).sqrt())
    }
}

impl AdaptiveLimit {
    pub(super) fn new(ceiling: usize) -> Self {
        Self {
            limit: INITIAL_LIMIT.min(ceiling),
            ceiling,
            baseline: f64::INFINITY,
            capacity: 0,
            samples_to_hold: 0,
            cutting_from: None,
            round: Round { to_skip: INITIAL_LIMIT, ..Round::default() },
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// Notes an attempt that was answered, while `in_flight` were running.
    pub(super) fn record(&mut self, latency: Duration, in_flight: usize) {
        self.sample(logarithm(latency), false, in_flight);
    }

    /// Notes an attempt that was cut off. That says something only if it had run for long.
    pub(super) fn record_timeout(&mut self, ran_for: Duration, in_flight: usize) {
        let so_far = (self.round.samples > 0).then(|| self.round.latency().0);
        if logarithm(ran_for) > so_far.map_or(self.baseline, |mean| mean.min(self.baseline)) {
            self.sample(logarithm(ran_for), true, in_flight);
        }
    }

    fn sample(&mut self, latency: f64, is_timeout: bool, in_flight: usize) {
        let round = &mut self.round;
        if round.to_skip > 0 {
            round.to_skip -= 1;
            return;
        }
        round.samples += 1;
        round.timeouts += usize::from(is_timeout);
        round.sum += latency;
        round.sum_of_squares += latency * latency;
        round.peak_in_flight = round.peak_in_flight.max(in_flight);
        if round.samples < MIN_SAMPLES.max(self.limit) {
            return;
        }
        let (mean, error) = round.latency();
        let excess = mean - self.baseline - TOLERANCE;
        let is_far_from_overload = excess < 0.0 && self.limit >= 2 * self.capacity;
        if error <= PRECISION
            || round.samples >= self.limit.saturating_mul(MAX_SAMPLES_PER_PERMIT)
            || excess > 3.0 * error
            || is_far_from_overload
        {
            let limit = if excess > 2.0 * error { self.cut() } else { self.grow() };
            self.limit = limit.clamp(1, self.ceiling);
            self.round = Round { to_skip: in_flight.max(self.limit), ..Round::default() };
        }
    }

    fn grow(&mut self) -> usize {
        let (latency, error) = self.round.latency();
        // The baseline may rise only right after a cut. Otherwise it would creep up with the load.
        if self.cutting_from.take().is_some() {
            self.baseline = self.baseline.midpoint(latency);
        }
        self.baseline = self.baseline.min(latency + 2.0 * error);
        if self.round.peak_in_flight < self.limit {
            return self.limit;
        }
        let safe = self.capacity * 9 / 10;
        if self.samples_to_hold > 0 && self.limit >= safe {
            self.samples_to_hold = self.samples_to_hold.saturating_sub(self.round.samples);
            return self.limit;
        }
        let below = safe.saturating_sub(self.limit);
        let above = self.limit.saturating_sub(self.capacity);
        self.limit + self.limit.div_ceil(32).max(below / 2).max(above)
    }

    fn cut(&mut self) -> usize {
        let (latency, error) = self.round.latency();
        let used = self.limit.min(self.round.peak_in_flight);
        let Some((before, latency_before)) = self.cutting_from else {
            let slowdown = (latency - self.baseline).exp();
            // A single overload may be a passing stall. A second at the same level is the capacity.
            let is_repeat = used.abs_diff(self.capacity) <= used / 4;
            let hold = (25.0 * (slowdown - 1.2)).min(MAX_HOLD_PER_PERMIT) as usize;
            self.samples_to_hold = if is_repeat { hold * used } else { 0 };
            (self.capacity, self.cutting_from) = (used, Some((used, latency)));
            // This would undo a slowdown that is in proportion to the load, with a tenth to spare.
            return (used as f64 * (0.9 / slowdown).max(0.5)).round() as usize;
        };
        if used <= (before / 2).max(1) {
            // Timeouts would hide a gain, as they all take the same time.
            let is_timing_out = 2 * self.round.timeouts > self.round.samples;
            if !is_timing_out && latency_before - latency < TOLERANCE + error {
                (self.baseline, self.cutting_from, self.samples_to_hold) = (latency, None, 0);
                return before;
            }
            self.cutting_from = Some((used, latency));
        }
        used / 2
    }
}

/// Differences of a few microseconds are noise, and in a simulation a latency can be zero.
fn logarithm(latency: Duration) -> f64 {
    (latency.as_secs_f64() + 50e-6).ln()
}
