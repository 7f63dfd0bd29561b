//! Waiting for several chains under one rule.

use std::mem::take;
use std::sync::Arc;

use super::chain::Chain;
use super::chain::endpoints::{Consumer, Sink, Upstream};
use super::chain::stage::{Outcome, discard, drop_unread};
use super::state::FutureState;
use crate::engine::Site;
use crate::error::CancelReason;
use crate::shim::Ordering::{Acquire, Release};
use crate::shim::{AtomicBool, SpinLock};

/// A list of inputs that is shorter than this is not searched for finished ones.
const PRUNE_FROM: usize = 128;

/// How the outcomes of several inputs make one.
pub(super) struct Rule {
    /// Whether this outcome is the result, so that the other inputs are not needed.
    pub(super) decides: fn(&Outcome) -> bool,
    /// Why those are then cancelled.
    pub(super) reason: CancelReason,
    /// The result if none decides, from all the outcomes and the index of the earliest.
    pub(super) otherwise: fn(Outcomes, usize, Site) -> Outcome,
    /// Whether inputs are expected to fail, so that their unread errors are not reported.
    pub(super) expects_failures: bool,
}

/// In the order of the inputs.
pub(super) type Outcomes = std::iter::Flatten<std::vec::IntoIter<Option<Outcome>>>;

struct Gather {
    rule: Rule,
    site: Site,
    state: SpinLock<State>,
    /// Set once an input has decided, so that attaching the rest needs no lock.
    is_decided: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Whoever takes this concludes.
    output: Option<Chain>,
    /// Those that may still be pending. Empty until every input is attached.
    inputs: Vec<Chain>,
    /// Unknown until every input is attached.
    expected: Option<usize>,
    arrived: usize,
    earliest: Option<usize>,
    outcomes: Vec<Option<Outcome>>,
}

impl Rule {
    /// A chain that gets the outcome which this rule makes of `inputs`.
    pub(super) fn gather(self, site: Site, inputs: impl Iterator<Item = Chain>) -> Chain {
        let mut outcomes = Vec::with_capacity(inputs.size_hint().0);
        let mut inputs = inputs.peekable();
        // Until an input is pending or decides, nothing has to be shared.
        while let Some(outcome) = inputs.peek().and_then(|it| it.read_unless(self.decides)) {
            outcomes.push(Some(outcome));
            inputs.next();
        }
        if inputs.peek().is_none() {
            return Chain::finished(
                site,
                (self.otherwise)(outcomes.into_iter().flatten(), 0, site),
            );
        }
        let ([output, claim], arrived) = (Chain::new(site), outcomes.len());
        let earliest = (arrived > 0).then_some(0);
        let state = State { output: Some(output), arrived, earliest, outcomes, ..State::default() };
        let gather = Arc::new(Gather {
            rule: self,
            site,
            state: SpinLock::new(state),
            is_decided: AtomicBool::new(false),
        });

        let (mut count, mut pending) = (arrived, Vec::new());
        for (index, input) in (arrived..).zip(inputs) {
            count += 1;
            match input.read_or_deliver_to(|| Consumer::Sink(gather.clone(), index)) {
                Some(outcome) => gather.arrive(index, outcome, input.site()),
                None => push_pending(&mut pending, input),
            }
            if gather.is_decided.load(Acquire) {
                cancel_all(pending.drain(..), gather.rule.reason);
            }
        }
        let mut state = gather.state.lock();
        if state.output.is_none() {
            drop(state);
            cancel_all(pending, gather.rule.reason);
            return claim;
        }
        (state.expected, state.inputs) = (Some(count), pending);
        if state.is_complete() {
            let state = take(&mut *{ state });
            gather.conclude(state, None, gather.rule.reason);
        } else {
            drop(state);
            claim.set_upstream(gather);
        }
        claim
    }
}

/// Whenever the list is full, the inputs that have finished are removed first. So a long run of quick
/// inputs keeps only their values.
fn push_pending(pending: &mut Vec<Chain>, input: Chain) {
    if pending.len() == pending.capacity() && pending.len() >= PRUNE_FROM {
        pending.retain(|input| input.status() == FutureState::Pending);
        pending.reserve(pending.len());
    }
    pending.push(input);
}

fn cancel_all(inputs: impl IntoIterator<Item = Chain>, reason: CancelReason) {
    inputs.into_iter().for_each(|input| _ = input.cancel(reason));
}

#[inline]
fn put<T>(slots: &mut Vec<Option<T>>, index: usize, value: T) {
    if slots.len() <= index {
        slots.resize_with(index + 1, || None);
    }
    slots[index] = Some(value);
}

impl State {
    fn is_complete(&self) -> bool {
        self.expected == Some(self.arrived)
    }
}

impl Gather {
    /// Cancels the inputs that are still pending, and completes the output if `state` has it.
    fn conclude(&self, state: State, decisive: Option<Outcome>, reason: CancelReason) {
        let is_complete = state.is_complete();
        let State { output, inputs, earliest, outcomes, .. } = state;
        if is_complete {
            drop(inputs);
        } else {
            cancel_all(inputs, reason);
        }
        let outcomes = outcomes.into_iter().flatten();
        let result = if is_complete && decisive.is_none() && output.is_some() {
            Some((self.rule.otherwise)(outcomes, earliest.unwrap_or(0), self.site))
        } else {
            outcomes.for_each(|unread| self.drop_unread(unread, self.site));
            decisive
        };
        if let Some((output, result)) = output.zip(result) {
            output.resume(result);
        }
    }

    fn drop_unread(&self, unread: Outcome, site: Site) {
        if self.rule.expects_failures { discard(unread, site) } else { drop_unread(unread, site) }
    }

    #[inline]
    fn arrive(&self, index: usize, outcome: Outcome, site: Site) {
        let mut state = self.state.lock();
        if state.output.is_none() {
            drop(state);
            return self.drop_unread(outcome, site);
        }
        state.arrived += 1;
        let mut decisive = None;
        if (self.rule.decides)(&outcome) {
            decisive = Some(outcome);
            self.is_decided.store(true, Release);
        } else {
            put(&mut state.outcomes, index, outcome);
            state.earliest.get_or_insert(index);
        }
        if decisive.is_some() || state.is_complete() {
            let state = take(&mut *{ state });
            self.conclude(state, decisive, self.rule.reason);
        }
    }
}

impl Sink for Gather {
    fn accept(self: Arc<Self>, index: usize, outcome: Outcome, site: Site) {
        self.arrive(index, outcome, site);
    }
}

impl Upstream for Gather {
    fn cancel(&self, reason: CancelReason) {
        let state = take(&mut *self.state.lock());
        self.conclude(State { output: None, ..state }, None, reason);
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use std::panic::Location;

    use super::*;
    use crate::future::chain::stage::erased;

    #[test]
    fn finished_inputs_are_let_go_and_pending_ones_are_kept() {
        let (mut pending, site) = (Vec::new(), Location::caller());
        for index in 0..10_000 {
            let [unfinished] = Chain::new(site);
            let is_slow = index % 1000 == 0;
            let input = if is_slow { unfinished } else { Chain::finished(site, erased(Ok(()))) };
            push_pending(&mut pending, input);
        }
        assert!(pending.len() <= PRUNE_FROM);
        assert_eq!(pending.iter().filter(|it| it.status() == FutureState::Pending).count(), 10);
    }
}
