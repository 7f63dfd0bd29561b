//! Puts results that come in any order into a `Vec`, in place.
//!
//! A value whose own place is past the end lodges in the place of one that is still to come, and
//! moves when either is needed. There are no more lodgers than items in flight, so the bookkeeping
//! follows the limit, however slow one item is.

use std::collections::{BTreeMap, VecDeque};

pub(super) struct InOrder<T> {
    values: Vec<T>,
    /// The index of the lodger in each place that has one.
    lodgers: BTreeMap<usize, usize>,
    /// For each index from `values.len()` on, where its value lodges, if it has come.
    lodgings: VecDeque<Option<usize>>,
}

impl<T> InOrder<T> {
    pub(super) fn new() -> Self {
        Self { values: Vec::new(), lodgers: BTreeMap::new(), lodgings: VecDeque::new() }
    }

    /// Adds the value for `index`, which comes once.
    #[inline]
    pub(super) fn insert(&mut self, mut index: usize, value: T) {
        let last = self.values.len();
        self.values.push(value);
        if let Some(evicted) = self.lodgers.remove(&index) {
            self.values.swap(index, last);
            index = evicted;
        }
        // The last place now holds the value for `index`, which belongs there or further on.
        let lodging_of_last = self.lodgings.pop_front().flatten();
        if index == last {
            return;
        }
        let place = lodging_of_last.unwrap_or(last);
        self.values.swap(place, last);
        self.lodgers.insert(place, index);
        let ahead = index - self.values.len();
        self.lodgings.resize(self.lodgings.len().max(ahead + 1), None);
        self.lodgings[ahead] = Some(place);
    }

    /// The values, once no index below the highest is missing.
    pub(super) fn into_vec(self) -> Vec<T> {
        debug_assert!(self.lodgers.is_empty());
        self.values
    }
}
