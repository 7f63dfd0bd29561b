//! Sharing a carrier's time among its queues.
//!
//! This is fair queueing: of the queues that have a thread, the one that has used the least time
//! goes first. So a queue with little to do is served at once, and busy queues get equal shares.
//! The order is worked out once a time slice, so choosing a thread is one look in a table.

use std::cell::Cell;
use std::time::Duration;

use crate::engine::tuning::{MAX_DEBT, TIME_SLICE, UNSTARTED_HANDICAP, YIELDED_HANDICAP};

/// A queue that a carrier takes threads from, in their order on a carrier that has just been idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Unstarted threads that end other work: those of timeouts and hooks, and cancelled ones.
    Urgent,
    Woken,
    /// Unstarted threads that were made on this carrier, or stolen by it.
    Local,
    /// Unstarted threads that came from outside the runtime, or were placed here by another carrier.
    Remote,
    Yielded,
}

const SOURCES: [Source; 5] =
    [Source::Urgent, Source::Woken, Source::Local, Source::Remote, Source::Yielded];

/// A set of sources, a bit for each.
pub(crate) type Sources = u8;

impl Source {
    /// The set that holds this source if `is_in`, and is otherwise empty.
    #[inline(always)]
    pub(crate) fn when(self, is_in: bool) -> Sources {
        Sources::from(is_in) << self as u8
    }

    /// Added to the time that this source has used, to keep the usual order until that is unfair.
    fn handicap(self) -> Duration {
        match self {
            Self::Urgent | Self::Woken => Duration::ZERO,
            Self::Local | Self::Remote => UNSTARTED_HANDICAP,
            Self::Yielded => YIELDED_HANDICAP,
        }
    }
}

fn nanos(time: Duration) -> i64 {
    time.as_nanos() as i64
}

pub(crate) struct TimeShares {
    /// The nanoseconds that each source has used, beyond those of the waiting one with the least.
    used: [Cell<i64>; 5],
    order: Cell<[Source; 5]>,
    /// For each set of sources, the first of them in `order`.
    first: [Cell<Option<Source>>; 32],
    had_yielders: Cell<bool>,
}

impl TimeShares {
    pub(crate) fn new() -> Self {
        let (used, first, had_yielders) = Default::default();
        let shares = Self { used, order: Cell::new(SOURCES), first, had_yielders };
        shares.fill_table();
        shares
    }

    /// Which of the sources that have a thread goes first.
    #[inline(always)]
    pub(crate) fn choose(&self, waiting: Sources) -> Option<Source> {
        self.first[usize::from(waiting) % self.first.len()].get()
    }

    #[inline]
    pub(crate) fn charge(&self, source: Source, time: Duration) {
        self.used[source as usize].update(|used| used + nanos(time));
    }

    /// Orders the sources for the next slice, and says whether that changed their order.
    pub(crate) fn end_slice(&self, waiting: Sources) -> bool {
        let used = |source: Source| self.used[source as usize].get();
        let has_yielders = waiting & Source::Yielded.when(true) != 0;
        if !(self.had_yielders.replace(has_yielders) && has_yielders) {
            // The time that a thread ran for before it yielded is no reason to resume it first.
            self.used[Source::Yielded as usize]
                .set(SOURCES.map(used).into_iter().fold(0, i64::max));
        }
        let is_waiting = |source: &Source| waiting & source.when(true) != 0;
        let least = SOURCES.into_iter().filter(is_waiting).map(used).min().unwrap_or(0);
        for used in &self.used {
            used.update(|used| (used - least).clamp(-nanos(TIME_SLICE), nanos(MAX_DEBT)));
        }
        let mut order = SOURCES;
        order.sort_by_key(|&source| used(source) + nanos(source.handicap()));
        self.set_order(order)
    }

    /// Forgets the past, once no source waits.
    pub(crate) fn reset(&self) {
        self.used.iter().for_each(|used| used.set(0));
        self.had_yielders.set(false);
        self.set_order(SOURCES);
    }

    fn set_order(&self, order: [Source; 5]) -> bool {
        let has_changed = self.order.replace(order) != order;
        if has_changed {
            self.fill_table();
        }
        has_changed
    }

    fn fill_table(&self) {
        for (first, set) in self.first.iter().zip(0..) {
            first.set(self.order.get().into_iter().find(|source| set & source.when(true) != 0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs sources that never empty, whose threads take these many slices each, and gives each one's
    /// total.
    fn totals<const N: usize>(shares: &TimeShares, busy: [(Source, u32); N]) -> [u32; N] {
        let waiting = busy.iter().map(|(source, _)| source.when(true)).sum();
        let mut totals = [0; N];
        for _ in 0..1000 {
            let chosen = shares.choose(waiting);
            let index = busy.iter().position(|(source, _)| Some(*source) == chosen).unwrap();
            shares.charge(busy[index].0, TIME_SLICE * busy[index].1);
            shares.end_slice(waiting);
            totals[index] += busy[index].1;
        }
        totals
    }

    #[test]
    fn busy_sources_get_equal_time_however_long_their_threads_run() {
        let busy = [(Source::Woken, 8), (Source::Local, 1), (Source::Yielded, 2)];
        let totals = totals(&TimeShares::new(), busy);
        assert!(totals.iter().all(|total| total.abs_diff(totals[0]) <= 16), "{totals:?}");
    }

    #[test]
    fn a_source_with_little_to_do_goes_ahead_of_a_busy_one_unless_it_has_yielded() {
        let shares = TimeShares::new();
        totals(&shares, [(Source::Woken, 1)]);
        let beside_woken = |it: Source| shares.choose(it.when(true) | Source::Woken.when(true));
        assert_eq!(beside_woken(Source::Local), Some(Source::Local));
        assert_eq!(beside_woken(Source::Yielded), Some(Source::Woken));
    }

    #[test]
    fn woken_threads_go_ahead_of_unstarted_ones_until_they_have_had_half_a_slice_more() {
        let (shares, both) =
            (TimeShares::new(), Source::Woken.when(true) | Source::Local.when(true));
        let firsts = [(); 2].map(|()| {
            shares.charge(Source::Woken, TIME_SLICE / 3);
            shares.end_slice(both);
            shares.choose(both).unwrap()
        });
        assert_eq!(firsts, [Source::Woken, Source::Local]);
    }

    #[test]
    fn a_long_stall_is_not_paid_back_in_full() {
        let shares = TimeShares::new();
        shares.charge(Source::Woken, Duration::from_secs(10));
        let [woken, local] = totals(&shares, [(Source::Woken, 1), (Source::Local, 1)]);
        assert!(local - woken <= 12, "{woken} and {local}");
    }
}
