//! The attempts of one call: the first, its retries and its hedges.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::ending::Ending;
use super::gate::{Admission, Gate, Refusal};
use super::state::AttemptKind;
use crate::cancel::{CancelToken, check_cancelled, timeout};
use crate::error::{Cancelled, Rejection};
use crate::lowlevel::checkpoint;
use crate::retry::Backoff;
use crate::scope::{AwaitAll, StructuredTaskScope};
use crate::time::{self, sleep};

pub(super) struct Call<'a, P, F> {
    pub(super) gate: &'a Gate,
    /// The user's line, which reports give for a hedge's thread.
    pub(super) site: &'static std::panic::Location<'static>,
    pub(super) is_transient: P,
    pub(super) attempt: F,
}

/// What an attempt returned, and what that means for its call.
enum Outcome<T, E> {
    /// A value, or an error that is not transient.
    Final(Result<T, E>),
    Transient(E),
    /// Whatever it returned after its caller was cancelled, or the other attempt won.
    Cancelled(Result<T, E>),
}

impl<T, E> Outcome<T, E> {
    /// Of two attempts that raced, the one with the higher rank speaks for both.
    fn rank(&self) -> u8 {
        match self {
            Self::Transient(_) => 0,
            Self::Cancelled(Err(_)) => 1,
            Self::Cancelled(Ok(_)) => 2,
            Self::Final(Err(_)) => 3,
            Self::Final(Ok(_)) => 4,
        }
    }
}

impl<T, E, P, F> Call<'_, P, F>
where
    T: Send,
    E: From<Cancelled> + From<Rejection> + Send,
    P: Fn(&E) -> bool + Sync,
    F: Fn() -> Result<T, E> + Sync,
{
    #[inline]
    pub(super) fn run(&self) -> Result<T, E> {
        checkpoint()?;
        let admission = self.gate.admit(AttemptKind::First).map_err(|refusal| match refusal {
            Refusal::Rejected(rejection) => E::from(rejection),
            Refusal::Cancelled(cancelled) => E::from(cancelled),
        })?;
        let mut attempts = 0;
        match self.run_and_hedge(admission, &mut attempts) {
            Outcome::Final(result) | Outcome::Cancelled(result) => result,
            Outcome::Transient(error) => self.retry(error, attempts),
        }
    }

    /// Goes on after `attempts` have failed, the last of them with `error`.
    #[cold]
    fn retry(&self, mut error: E, mut attempts: u32) -> Result<T, E> {
        let config = &self.gate.config;
        let instead_of_hedge = config.hedge_after.filter(|_| attempts == 1).map(|_| Duration::ZERO);
        let backoff = config.backoff.into_iter().flat_map(Backoff::pauses);
        let mut pauses = instead_of_hedge.into_iter().chain(backoff);
        while attempts < config.max_attempts()
            && let Some(pause) = pauses.next()
            && self.gate.pay_for_attempt(pause)
        {
            sleep(pause)?;
            let admission = match self.gate.admit(AttemptKind::Retry) {
                Ok(admission) => admission,
                Err(Refusal::Rejected(_)) => break,
                Err(Refusal::Cancelled(cancelled)) => return Err(cancelled.into()),
            };
            match self.run_and_hedge(admission, &mut attempts) {
                Outcome::Final(result) | Outcome::Cancelled(result) => return result,
                Outcome::Transient(later) => error = later,
            }
        }
        Err(error)
    }

    /// Runs an attempt, and a hedge if that is slow. Adds them to `attempts`.
    #[inline]
    fn run_and_hedge(&self, admission: Admission<'_>, attempts: &mut u32) -> Outcome<T, E> {
        *attempts += 1;
        let config = &self.gate.config;
        let Some(delay) = config.hedge_after.filter(|_| *attempts < config.max_attempts()) else {
            return self.run_attempt(admission);
        };
        let (first, hedge) = self.race(admission, delay);
        *attempts += u32::from(hedge.is_some());
        hedge.filter(|hedge| hedge.rank() > first.rank()).unwrap_or(first)
    }

    /// Runs the first attempt here, and a hedge in a subtask. A final outcome cancels the other.
    #[inline(never)]
    fn race(
        &self,
        admission: Admission<'_>,
        delay: Duration,
    ) -> (Outcome<T, E>, Option<Outcome<T, E>>) {
        let (began, cancel_first) = (time::now(), CancelToken::new());
        // Set when the delay is over or the first attempt is, by whichever comes sooner.
        let is_decided = AtomicBool::new(false);
        let (mut first, mut hedge) = (None, None);
        let run_hedge = || {
            if sleep(delay.saturating_sub(time::now() - began)).is_ok()
                && !is_decided.swap(true, Relaxed)
                && let Some(admission) = self.gate.admit_hedge()
                && let Outcome::Final(_) = hedge.insert(self.run_attempt(admission))
            {
                cancel_first.cancel();
            }
            Ok(())
        };
        // The scope's own result is only ever a cancel, which the attempts have seen for themselves.
        _ = StructuredTaskScope::new(AwaitAll).run(|s| -> Result<(), Cancelled> {
            s.fork_at(self.site, run_hedge);
            let outcome = first.insert(cancel_first.run(|| self.run_attempt(admission)));
            if !is_decided.swap(true, Relaxed) || matches!(outcome, Outcome::Final(_)) {
                s.shutdown();
            }
            Ok(())
        });
        (first.expect("a scope always runs its body"), hedge)
    }

    #[inline]
    fn run_attempt(&self, mut admission: Admission<'_>) -> Outcome<T, E> {
        let (result, has_timed_out) = match self.gate.config.attempt_timeout {
            Some(limit) => timeout(limit, || {
                let result = (self.attempt)();
                let has_timed_out = result.is_err() && check_cancelled().is_err();
                (result, has_timed_out)
            }),
            None => ((self.attempt)(), false),
        };
        // Only this check tells a cancel from a failure, since a cancel can come back as any error.
        if let Err(cancelled) = check_cancelled() {
            if cancelled.is_timeout() {
                admission.ending = Ending::CallerTimedOut;
            }
            return Outcome::Cancelled(result);
        }
        let (ending, outcome) = match result {
            Err(error) if (self.is_transient)(&error) => {
                (Ending::Failed, Outcome::Transient(error))
            }
            result => (Ending::Answered, Outcome::Final(result)),
        };
        admission.ending = if has_timed_out { Ending::TimedOut } else { ending };
        outcome
    }
}
