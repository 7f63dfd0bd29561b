//! Futures made of several, and timeouts.

use std::panic::Location;
use std::time::Duration;

use super::chain::Chain;
use super::chain::stage::{Outcome, discard, erased, typed};
use super::gather::{Outcomes, Rule};
use super::handle::{Hold, VCompletableFuture};
use super::timeout;
use crate::engine::{Moment, Site};
use crate::error::{CancelReason, Error};

/// Every input must succeed; `values` makes the result from theirs.
const fn all(values: fn(Outcomes, usize, Site) -> Outcome) -> Rule {
    let reason = CancelReason::SiblingFailed;
    Rule { decides: Result::is_err, reason, otherwise: values, expects_failures: false }
}

const FIRST: Rule = Rule {
    decides: |_| true,
    reason: CancelReason::Requested,
    otherwise: earliest_failure,
    expects_failures: false,
};

const FIRST_SUCCESS: Rule = Rule { decides: Result::is_ok, expects_failures: true, ..FIRST };

fn earliest_failure(failures: Outcomes, earliest: usize, site: Site) -> Outcome {
    let mut failures: Vec<_> = failures.collect();
    if failures.is_empty() {
        return Err(Box::new(Error::Cancelled(CancelReason::EmptyRace.into())));
    }
    let earliest = failures.swap_remove(earliest);
    failures.into_iter().for_each(|failure| discard(failure, site));
    earliest
}

#[track_caller]
fn gather<R>(rule: Rule, inputs: impl IntoIterator<Item = Chain>) -> VCompletableFuture<R> {
    VCompletableFuture::of(rule.gather(Location::caller(), inputs.into_iter()))
}

impl<T: Send + 'static> VCompletableFuture<T> {
    /// All the values, in the order of the inputs. The earliest failure fails it at once, and cancels
    /// the other inputs. With no inputs it is complete.
    ///
    /// ```
    /// use loomlet::VCompletableFuture;
    ///
    /// let squares = (1..=3).map(|n| VCompletableFuture::supply_async(move || Ok(n * n)));
    /// assert_eq!(VCompletableFuture::all_of(squares).join()?, [1, 4, 9]);
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "allOf")]
    pub fn all_of(inputs: impl IntoIterator<Item = Self>) -> VCompletableFuture<Vec<T>> {
        let rule = all(|values, _, _| erased(values.map(typed).collect::<Result<Vec<T>, _>>()));
        gather(rule, inputs.into_iter().map(Self::into_chain))
    }

    /// Every outcome, in the order of the inputs. A failure cancels nothing.
    #[track_caller]
    pub fn all_settled(
        inputs: impl IntoIterator<Item = Self>,
    ) -> VCompletableFuture<Vec<Result<T, Error>>> {
        let rule = all(|outcomes, _, _| erased(Ok(outcomes.map(typed::<T>).collect::<Vec<_>>())));
        gather(Rule { decides: |_| false, ..rule }, inputs.into_iter().map(Self::into_chain))
    }

    /// The first outcome, even if it is a failure; of inputs that are done already, the leftmost's.
    /// The others are cancelled. With no inputs it fails with [`CancelReason::EmptyRace`].
    #[track_caller]
    #[doc(alias = "anyOf")]
    pub fn any_of(inputs: impl IntoIterator<Item = Self>) -> Self {
        gather(FIRST, inputs.into_iter().map(Self::into_chain))
    }

    /// The first value; the other inputs are then cancelled. If all fail it has the earliest failure,
    /// and with no inputs it fails with [`CancelReason::EmptyRace`].
    ///
    /// ```
    /// use loomlet::VCompletableFuture;
    ///
    /// let mirrors = [VCompletableFuture::failed("down"), VCompletableFuture::completed("page")];
    /// assert_eq!(VCompletableFuture::first_success(mirrors).join()?, "page");
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[track_caller]
    pub fn first_success(inputs: impl IntoIterator<Item = Self>) -> Self {
        gather(FIRST_SUCCESS, inputs.into_iter().map(Self::into_chain))
    }
}

impl<T: Send + 'static, H: Hold> VCompletableFuture<T, H> {
    /// Maps the values of two futures. The first failure skips `f`, and cancels the other input.
    ///
    /// ```
    /// use loomlet::VCompletableFuture;
    ///
    /// let name = VCompletableFuture::supply_async(|| Ok("ada"));
    /// let age = VCompletableFuture::supply_async(|| Ok(36));
    /// assert_eq!(name.then_combine(age, |name, age| format!("{name}, {age}")).join()?, "ada, 36");
    /// # Ok::<(), loomlet::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("thenCombine", "thenAcceptBoth", "runAfterBoth", "zip"))]
    pub fn then_combine<U: Send + 'static, R: Send + 'static>(
        self,
        other: VCompletableFuture<U, impl Hold>,
        f: impl FnOnce(T, U) -> R + Send + 'static,
    ) -> VCompletableFuture<R> {
        let rule = all(|mut values, _, _| {
            let mut next = || values.next().expect("there are two inputs");
            erased(Ok((typed::<T>(next())?, typed::<U>(next())?)))
        });
        self.with(other, rule).then_apply(|(first, second)| f(first, second))
    }

    /// Maps the value of whichever future finishes first, and cancels the other. If the first to
    /// finish fails, that skips `f`. If both are done already, this one counts.
    #[track_caller]
    #[doc(alias("applyToEither", "acceptEither", "runAfterEither"))]
    pub fn apply_to_either<R: Send + 'static>(
        self,
        other: VCompletableFuture<T, impl Hold>,
        f: impl FnOnce(T) -> R + Send + 'static,
    ) -> VCompletableFuture<R> {
        self.with(other, FIRST).then_apply(f)
    }

    /// Fails with a [timeout](Error::is_timeout) unless this future is done within `limit` from now,
    /// and then cancels the work. Later stages are outside the limit; after a timeout they run on a
    /// new virtual thread. A duration too large for the clock means never.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (_promise, future) = loomlet::VCompletableFuture::<u8>::pending();
    /// assert!(future.or_timeout(Duration::from_millis(1)).join().unwrap_err().is_timeout());
    /// ```
    #[track_caller]
    #[doc(alias = "orTimeout")]
    pub fn or_timeout(self, limit: Duration) -> VCompletableFuture<T> {
        self.or_after(limit, None)
    }

    /// Like [`or_timeout`](Self::or_timeout), but gives `fallback` when the time is up.
    #[track_caller]
    #[doc(alias = "completeOnTimeout")]
    pub fn complete_on_timeout(self, fallback: T, limit: Duration) -> VCompletableFuture<T> {
        self.or_after(limit, Some(erased(Ok(fallback))))
    }

    #[track_caller]
    fn or_after(self, limit: Duration, fallback: Option<Outcome>) -> VCompletableFuture<T> {
        let deadline = Moment::after(limit);
        if self.is_done() || deadline == Moment::NEVER {
            return VCompletableFuture::of(self.into_chain());
        }
        let (executor, site) = (self.take_executor(), Location::caller());
        VCompletableFuture::of(timeout::limit(self.into_chain(), deadline, fallback, site))
            .at(executor)
    }

    /// Gathers two futures, and keeps this one's wish for where the next stage runs.
    #[track_caller]
    fn with<U, R: Send + 'static>(
        self,
        other: VCompletableFuture<U, impl Hold>,
        rule: Rule,
    ) -> VCompletableFuture<R> {
        let executor = self.take_executor();
        gather(rule, [self.into_chain(), other.into_chain()]).at(executor)
    }
}
