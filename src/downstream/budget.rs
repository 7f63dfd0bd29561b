//! The budget that all retries and hedges of one downstream share.
//!
//! Each call earns a fraction of a retry. Savings are cut back once a second, or else a long healthy
//! spell would pay for a storm of retries at the start of an outage.

use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);
/// Savings up to this are never cut back, so that a rarely called downstream can earn whole retries.
const KEPT_RETRIES: f64 = 10.0;

pub(super) struct Budget {
    ratio: f64,
    per_second: u32,
    /// Retries that are earned and not spent.
    balance: f64,
    second_began: Option<Instant>,
    earned_this_second: f64,
    /// What is left of `per_second`.
    allowance: u32,
}

impl Budget {
    pub(super) fn new(ratio: f64, per_second: u32) -> Self {
        Self {
            ratio,
            per_second,
            balance: 0.0,
            second_began: None,
            earned_this_second: 0.0,
            allowance: per_second,
        }
    }

    /// Credits one call.
    #[inline]
    pub(super) fn deposit(&mut self) {
        self.balance += self.ratio;
        self.earned_this_second += self.ratio;
    }

    /// Pays for one retry or hedge, if it can.
    pub(super) fn withdraw(&mut self, now: Instant) -> bool {
        self.advance(now);
        // Five times 0.2 may fall short of 1 by a rounding error.
        if self.balance >= 1.0 - 1e-9 {
            self.balance -= 1.0;
        } else if self.allowance > 0 {
            self.allowance -= 1;
        } else {
            return false;
        }
        true
    }

    /// Begins a new second, if one is due. Deposits do not read the clock, so call this now and then.
    pub(super) fn advance(&mut self, now: Instant) {
        if now - *self.second_began.get_or_insert(now) >= SECOND {
            self.balance = self.balance.min(self.earned_this_second.max(KEPT_RETRIES));
            self.second_began = Some(now);
            self.earned_this_second = 0.0;
            self.allowance = self.per_second;
        }
    }
}
