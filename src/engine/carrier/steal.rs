//! Taking unstarted threads from another carrier.
//!
//! Moving a thread costs more than a tiny thread costs to run, so a carrier steals only what the
//! owner has [offered](Offer), or what a stuck or overloaded carrier cannot start.

use super::backlog::Batch;
use super::local::Carrier;
use super::remote::{Offer, Remote};
use super::runtime_state::take;
use crate::engine::task::raw::Runnable;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::MANY;

impl Carrier {
    /// Whether [`steal`](Self::steal) would find anything, now or once a brief reservation ends.
    pub(crate) fn can_steal(&self, least: Offer) -> bool {
        self.victims(least).next().is_some()
    }

    /// Steals from a carrier whose offer is `least` or stronger, and says whether it got anything.
    pub(crate) fn steal(&self, least: Offer) -> bool {
        self.victims(least).any(|victim| {
            let offer = self.runtime.offer_of(victim);
            let is_stuck = offer == Offer::Stuck;
            let swept_before = victim.progress.swept_at.get();
            let steal_local = || victim.with_local(|local| local.threads.steal(is_stuck));
            let is_reserved = !is_stuck && Moment::recent().0 < victim.load.reserved_until.get();
            let local = (offer >= least && !is_reserved).then(steal_local).flatten();
            let count = match is_stuck {
                true => MANY,
                false if victim.offers_assigned(least) => {
                    victim.assigned.len().div_ceil(2).min(MANY)
                }
                false => 0,
            };
            let assigned = std::iter::from_fn(|| take(&victim.assigned)).take(count);
            let assigned = Batch::Roots(assigned.collect());
            // A cancel that this carrier has already swept for may have hit these threads.
            let swept_at = &self.remote.progress.swept_at;
            swept_at.set(swept_at.get().min(swept_before).min(victim.progress.swept_at.get()));
            local.is_some_and(|local| self.keep(local)) | self.keep(assigned)
        })
    }

    /// Queues stolen threads here, and says whether there were any.
    fn keep(&self, stolen: Batch<Runnable>) -> bool {
        let Some(first) = stolen.first() else { return false };
        let (count, gain) = (stolen.len() as u32, self.gain_of_moving(first));
        self.remote.progress.stolen.add(count.into());
        // This carrier starts one of them at once.
        self.add_local(gain * (count - 1), |threads| threads.push_batch(stolen));
        true
    }

    /// Each carrier looks at the others in an order of its own, so that thieves spread out.
    fn victims(&self, least: Offer) -> impl Iterator<Item = &Remote> {
        let (remotes, count) = (&self.runtime.remotes, self.runtime.remotes.count());
        let others =
            (1..count).filter_map(move |step| remotes.get((self.remote.index + step) % count));
        others.map(|other| &**other).filter(move |other| self.runtime.offers(other, least))
    }
}
