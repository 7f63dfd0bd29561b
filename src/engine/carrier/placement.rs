//! Choosing the carrier that a thread starts on.
//!
//! A started thread never moves, so stealing alone is not enough. Two workers that wait for jobs
//! would both start and park on one carrier before another had woken, and share a core for good.
//! What is known of a thread's [kind](super::profile) decides:
//!
//! | Its kind                            | Where it starts                                          |
//! |-------------------------------------|----------------------------------------------------------|
//! | never waits                         | Where it is. Stealing balances these.                    |
//! | waits, and is costly or long-lived  | On the carrier after that of its last similar sibling.   |
//! | waits, and is cheap                 | Where it is, unless it is one of many and that is fuller.|
//!
//! While the backlog is long, none is sent round in turn. Thieves move those in bulk, which is cheaper.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::local::Carrier;
use super::remote::{Offer, Remote};
use super::runtime_state::RuntimeState;
use crate::engine::task::raw::{Origin, Runnable};
use crate::engine::tuning::{BALANCE_TOLERANCE, FEW, MANY};

/// The carrier that the last of each set of siblings started on, in a hash table that forgets a
/// set at a collision.
pub(crate) struct LastCarriers(Box<[AtomicU64]>);

/// One set of siblings in [`LastCarriers`].
#[derive(Clone, Copy)]
struct Last {
    carrier: u16,
    /// How many have been placed, modulo 256.
    count: u8,
}

impl LastCarriers {
    const BITS: u32 = 10;

    pub(crate) fn new() -> Self {
        Self((0..1 << Self::BITS).map(|_| AtomicU64::new(0)).collect())
    }

    /// Replaces what is known of the set `key` with what `next` makes of it, and gives that.
    fn update(&self, key: u64, next: impl Fn(Option<Last>) -> Last) -> Last {
        let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (entry, tag) = (&self.0[(hash >> (64 - Self::BITS)) as usize], hash >> 24);
        let after = |word: u64| {
            next(
                (word >> 24 == tag)
                    .then_some(Last { carrier: word as u16, count: (word >> 16) as u8 }),
            )
        };
        let mut chosen = None;
        _ = entry.fetch_update(Relaxed, Relaxed, |word| {
            let Last { carrier, count } = *chosen.insert(after(word));
            Some(tag << 24 | u64::from(count) << 16 | u64::from(carrier))
        });
        chosen.expect("the closure has run")
    }
}

impl Carrier {
    /// Gives the thread back if it should start here, and otherwise sends it to its carrier.
    #[inline(always)]
    pub(super) fn place(&self, task: Runnable) -> Option<Runnable> {
        let profile = self.runtime.profiles.of(task.kind());
        if !profile.waits() || task.origin.sibling_key == Origin::NO_SIBLINGS {
            return Some(task);
        }
        let is_bulk = self.remote.local_len() >= MANY;
        if is_bulk {
            if self.remote.raise_offer(Offer::Behind) {
                self.runtime.wake_idle_carrier();
            }
            if profile.gain_of_moving().is_zero() {
                return Some(task);
            }
        }
        let target = if !is_bulk && profile.is_often_costly() {
            self.after_last_sibling(&task, profile.has_short_turns(task.ordinal))
        } else if self.remote.live() > FEW as u64 && task.is_one_of(FEW) {
            self.emptier_carrier()
        } else {
            return Some(task);
        };
        if target.index == self.remote.index {
            return Some(task);
        }
        target.assign(task);
        None
    }

    /// The carrier after the one that the last similar sibling got.
    ///
    /// Siblings are similar if both have short turns or neither has, which parts a pipeline's busy
    /// stages. One of the same kind is preferred. If none is similar, the last sibling of all counts.
    #[inline(never)]
    fn after_last_sibling(&self, task: &Runnable, has_short_turns: bool) -> &Remote {
        let RuntimeState { last_carriers, last_carriers_by_kind, .. } = &*self.runtime;
        // These differ in their top bits, and so never collide in the table.
        let all = task.origin.sibling_key;
        let similar = all ^ 1 << (61 + u32::from(has_short_turns));
        let after = |last: Option<Last>| {
            let Some(Last { carrier, count }) = last else {
                return Last {
                    carrier: self.available_from(self.remote.index).index as u16,
                    count: 1,
                };
            };
            let mut next = self.available_from(usize::from(carrier) + 1);
            // Now and then a carrier is passed over. Otherwise, if every second sibling were the
            // busy one, all of those would land together.
            if usize::from(count).is_multiple_of(FEW) {
                next = self.available_from(next.index + 1);
            }
            Last { carrier: next.index as u16, count: count.wrapping_add(1) }
        };
        let after_or = |wider: Last| {
            move |last: Option<Last>| last.map_or(Last { count: 1, ..wider }, |_| after(last))
        };
        let chosen = last_carriers.update(all, after);
        let chosen = last_carriers.update(similar, after_or(chosen));
        let of_its_kind = similar ^ (task.kind() as u64).rotate_left(20);
        let chosen = last_carriers_by_kind.update(of_its_kind, after_or(chosen));
        for set in [all, similar] {
            last_carriers.update(set, |_| Last { count: 1, ..chosen });
        }
        &self.runtime.remotes[usize::from(chosen.carrier)]
    }

    /// The next carrier in rotation if it has clearly fewer threads, and otherwise this one.
    #[inline(never)]
    fn emptier_carrier(&self) -> &Remote {
        let other = self.available_from(self.last_compared.get() + 1);
        self.last_compared.set(other.index);
        let is_clearly_fewer =
            |theirs| theirs + theirs / BALANCE_TOLERANCE + (FEW as u64) < self.remote.live();
        // Its backlog changes all the time, so reading that is a cache miss, and comes last.
        let live = other.load.live.get();
        let is_emptier = is_clearly_fewer(live) && is_clearly_fewer(live + other.backlog() as u64);
        if is_emptier { other } else { &self.remote }
    }

    /// The first carrier from `index` on, wrapping around, that would start a thread soon; or else
    /// this one.
    fn available_from(&self, index: usize) -> &Remote {
        let (remotes, count) = (&self.runtime.remotes, self.runtime.remotes.count());
        let candidates = (index..index + count).filter_map(|index| remotes.get(index % count));
        candidates
            .filter(|remote| !remote.is_overloaded())
            .find(|remote| remote.is_available() && self.runtime.process.is_current())
            .unwrap_or(&self.remote)
    }
}
