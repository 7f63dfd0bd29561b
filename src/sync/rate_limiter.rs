//! A token bucket.
//!
//! Callers that must wait pass a fair turnstile one at a time, and the one inside sleeps until the
//! bucket has its tokens. Nothing is reserved ahead, so a caller that is cancelled wastes none.

use std::fmt;
use std::time::Duration;

use super::semaphore::Semaphore;
use crate::engine::Moment;
use crate::error::Cancelled;
use crate::lowlevel::{WaitKind, checkpoint, park};
use crate::shim::SpinLock;
use crate::time::PerSimulation;

/// Limits how often something is done. Tokens flow into a bucket at a steady rate, and each call
/// takes some out. Waiters are served strictly in the order that they came.
///
/// ```
/// use std::time::Duration;
/// use loomlet::{sync::RateLimiter, testing::simulate, time};
///
/// let took = simulate(0, || {
///     let api = RateLimiter::new(10, Duration::from_secs(1)).with_burst(2);
///     let start = time::now();
///     (0..12).for_each(|_| api.acquire().unwrap());
///     time::now() - start
/// });
/// assert_eq!(took, Duration::from_secs(1)); // two at once, then one each 100 ms
/// ```
pub struct RateLimiter {
    tokens: u32,
    period: Duration,
    burst: u32,
    turnstile: Semaphore,
    bucket: SpinLock<Bucket>,
    simulated: PerSimulation<Self>,
}

/// So that nothing is rounded, a token counts as `period` in nanoseconds, and each nanosecond adds
/// `tokens`.
#[derive(Clone, Copy)]
struct Bucket {
    missing: u128,
    at: Option<Moment>,
}

impl RateLimiter {
    /// Allows `tokens` in each `period`, evenly spread. The bucket holds that many, and starts full.
    ///
    /// # Panics
    ///
    /// If either is zero.
    #[track_caller]
    pub const fn new(tokens: u32, period: Duration) -> Self {
        assert!(tokens > 0, "a rate of 0 tokens would let nothing pass; use 1 or more");
        assert!(!period.is_zero(), "a rate needs a period that is longer than zero");
        let bucket = SpinLock::new(Bucket { missing: 0, at: None });
        Self {
            tokens,
            period,
            burst: tokens,
            turnstile: Semaphore::new(1),
            bucket,
            simulated: PerSimulation::new(),
        }
    }

    /// Sets the size of the bucket: how many tokens can be taken at once after a quiet spell.
    ///
    /// Tokens that come while the bucket is full are lost, also while a waiter is late to wake. To
    /// reach a high rate, leave room for a millisecond's worth.
    ///
    /// # Panics
    ///
    /// If `burst` is zero.
    #[must_use]
    #[track_caller]
    pub const fn with_burst(mut self, burst: u32) -> Self {
        assert!(burst > 0, "a burst of 0 would let nothing pass; use 1 or more");
        self.burst = burst;
        self
    }

    /// Waits for a token.
    ///
    /// # Cancellation
    ///
    /// Fails taking nothing, even if there is a token.
    pub fn acquire(&self) -> Result<(), Cancelled> {
        self.acquire_many(1)
    }

    /// Waits for `count` tokens, and takes them all at once. Later callers wait behind it.
    ///
    /// # Cancellation
    ///
    /// As for [`acquire`](Self::acquire).
    ///
    /// # Panics
    ///
    /// If the bucket cannot hold that many.
    #[track_caller]
    pub fn acquire_many(&self, count: u32) -> Result<(), Cancelled> {
        assert!(
            count <= self.burst,
            "{count} tokens never fit in a bucket of {}; take fewer at a time, or raise `with_burst`",
            self.burst
        );
        checkpoint()?;
        self.on_own_clock(|limiter| limiter.wait_and_take(count))
    }

    fn wait_and_take(&self, count: u32) -> Result<(), Cancelled> {
        if self.try_take(count) {
            return Ok(());
        }
        let _turn = self.turnstile.acquire()?;
        while let Err(due) = self.take(count) {
            park(WaitKind::Permit.wait().until(due))?;
        }
        Ok(())
    }

    /// Takes a token if there is one and nobody is waiting.
    #[must_use]
    #[doc(alias = "tryAcquire")]
    pub fn try_acquire(&self) -> bool {
        self.try_acquire_many(1)
    }

    /// Takes `count` tokens if there are that many and nobody is waiting.
    #[must_use]
    pub fn try_acquire_many(&self, count: u32) -> bool {
        self.on_own_clock(|limiter| limiter.try_take(count))
    }

    fn try_take(&self, count: u32) -> bool {
        self.turnstile.available_permits() > 0 && self.take(count).is_ok()
    }

    /// How long until `count` tokens have come, if nobody else takes any. It suits a `Retry-After`
    /// header.
    pub fn time_until(&self, count: u32) -> Duration {
        let (rate, token, now) = (u128::from(self.tokens), self.period.as_nanos(), Moment::now());
        let bucket = self.on_own_clock(|limiter| *limiter.bucket.lock());
        let refill = now.since(bucket.at.unwrap_or(now)).as_nanos() * rate;
        let missing = bucket.missing.saturating_sub(refill) + u128::from(count) * token;
        let short = missing.saturating_sub(u128::from(self.burst) * token);
        u64::try_from(short.div_ceil(rate)).map_or(Duration::MAX, Duration::from_nanos)
    }

    /// Each simulation has a limiter of its own, so that one in a `static` never mixes two clocks.
    fn on_own_clock<R>(&self, f: impl FnOnce(&Self) -> R) -> R {
        let new = || Self::new(self.tokens, self.period).with_burst(self.burst);
        f(self.simulated.get_or_init(new).as_deref().unwrap_or(self))
    }

    /// Takes the tokens, or says when they will be there.
    fn take(&self, count: u32) -> Result<(), Moment> {
        let (rate, token, now) = (u128::from(self.tokens), self.period.as_nanos(), Moment::now());
        let mut bucket = self.bucket.lock();
        let now = bucket.at.map_or(now, |at| at.max(now));
        let elapsed = now.since(bucket.at.replace(now).unwrap_or(now));
        bucket.missing = bucket.missing.saturating_sub(elapsed.as_nanos() * rate);
        let missing = bucket.missing + u128::from(count) * token;
        match missing.saturating_sub(u128::from(self.burst) * token) {
            0 => {
                bucket.missing = missing;
                Ok(())
            }
            short => Err(u64::try_from(short.div_ceil(rate))
                .map_or(Moment::NEVER, |nanos| now + Duration::from_nanos(nanos))),
        }
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter")
            .field("tokens", &self.tokens)
            .field("period", &self.period)
            .field("burst", &self.burst)
            .finish_non_exhaustive()
    }
}
