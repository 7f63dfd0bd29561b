//! A token bucket.
//!
//! The first waiter sleeps until the bucket has its tokens. It then serves itself, and everyone behind
//! it whose tokens are there too. Nothing is reserved ahead, so a caller that is cancelled wastes none.

use std::fmt;
use std::time::{Duration, Instant};

use crate::error::Cancelled;
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList, checkpoint};
use crate::time::{self, PerSimulation};

/// Limits how often something is done. Tokens flow into a bucket at a steady rate, and each call
/// takes some out. Waiters are served in the order that they came, except that one whose carrier
/// is stuck holds up nobody.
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
    waiters: WaitList<Rate>,
    simulated: PerSimulation<WaitList<Rate>>,
    burst: u32,
}

#[derive(Clone, Copy)]
struct Rate {
    tokens: u32,
    period: Duration,
}

/// So that nothing is rounded, a token counts as `period` in nanoseconds, and each nanosecond adds
/// `tokens`.
struct Bucket {
    /// How far it is from full.
    missing: u128,
    /// When that was last worked out.
    at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Request {
    count: u32,
    burst: u32,
}

impl Resource for Rate {
    type State = Bucket;
    type Request = Request;

    fn before_lock(&self) -> impl FnOnce(&mut Bucket) {
        let now = time::now();
        move |bucket| {
            let before = bucket.at.unwrap_or(now);
            let added = now.saturating_duration_since(before).as_nanos() * u128::from(self.tokens);
            *bucket =
                Bucket { missing: bucket.missing.saturating_sub(added), at: Some(before.max(now)) };
        }
    }

    fn offer(&self, bucket: &mut Bucket, request: &mut Request, _: bool) -> Offer {
        let pause = self.time_until(bucket, *request);
        if !pause.is_zero() {
            return Offer::Retry(pause);
        }
        bucket.missing += self.weigh(request.count);
        Offer::Grant
    }

    fn revoke(&self, bucket: &mut Bucket, request: &mut Request) {
        bucket.missing = bucket.missing.saturating_sub(self.weigh(request.count));
    }
}

impl Rate {
    const fn with_full_bucket(self) -> WaitList<Self> {
        WaitList::new(self, Bucket { missing: 0, at: None })
    }

    fn time_until(&self, bucket: &Bucket, request: Request) -> Duration {
        let missing = bucket.missing + self.weigh(request.count);
        match missing.saturating_sub(self.weigh(request.burst)) {
            0 => Duration::ZERO,
            short => u64::try_from(short.div_ceil(self.tokens.into()))
                .map_or(Duration::MAX, Duration::from_nanos),
        }
    }

    fn weigh(&self, tokens: u32) -> u128 {
        u128::from(tokens) * self.period.as_nanos()
    }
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
        let waiters = Rate { tokens, period }.with_full_bucket();
        Self { waiters, simulated: PerSimulation::new(), burst: tokens }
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
        self.with(count, |waiters, request| waiters.acquire(request, WaitKind::Permit.wait()))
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
        self.with(count, WaitList::try_acquire)
    }

    /// How long until `count` tokens have come, if nobody else takes any. It suits a `Retry-After`
    /// header.
    pub fn time_until(&self, count: u32) -> Duration {
        self.with(count, |waiters, request| {
            waiters.with_state(|bucket| waiters.resource().time_until(bucket, request))
        })
    }

    /// Each simulation has a bucket of its own, so that a limiter in a `static` never mixes two clocks.
    #[inline]
    fn with<R>(&self, count: u32, f: impl FnOnce(&WaitList<Rate>, Request) -> R) -> R {
        let simulated = self.simulated.get_or_init(|| self.waiters.resource().with_full_bucket());
        f(simulated.as_deref().unwrap_or(&self.waiters), Request { count, burst: self.burst })
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter")
            .field("tokens", &self.waiters.resource().tokens)
            .field("period", &self.waiters.resource().period)
            .field("burst", &self.burst)
            .finish_non_exhaustive()
    }
}
