//! When an idle carrier takes unstarted threads from a busy one.
//!
//! Moving a thread costs both carriers some cache misses, which is more than a tiny thread costs to
//! run. So a thief takes only from a backlog that it has seen twice, and the pause between its
//! looks, its *patience*, grows while thefts do not pay and shrinks when one does.

use std::time::Duration;

use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state;
use crate::engine::time::clock::Moment;

const MIN_PATIENCE: Duration = Duration::from_micros(4);
const MAX_PATIENCE: Duration = Duration::from_micros(512);
/// The longest that a thief keeps away after a run of thefts that did not pay.
const MAX_REST: Duration = Duration::from_millis(4);
/// A theft has paid if it kept the thief busy this long for each thread taken.
const WORTH_MOVING: Duration = Duration::from_micros(2);
/// Dealt threads are left to their carrier for this long, which is ample for it to wake.
const DEALT_GRACE: Duration = Duration::from_micros(500);
/// They are left for longer if taking them would upset an even share of the waiting threads.
const CROWDED_GRACE: Duration = Duration::from_millis(5);
const MAX_BATCH: usize = 128;

pub(crate) struct Thief {
    patience: Duration,
    /// How long to keep away after a theft that did not pay. It shrinks slowly, since cache misses
    /// alone can make one seem to pay.
    rest: Duration,
    next_look: Moment,
    /// The remote that had a backlog at the last look, and since when it has had one.
    suspect: Option<(usize, Moment)>,
    /// How many threads all other carriers had queued by the last look.
    queued: u64,
    /// Whether the last look saw a backlog, or new threads.
    saw_life: bool,
    /// When the last theft will have paid, until that is judged.
    pays_at: Option<Moment>,
}

impl Thief {
    pub(crate) fn new() -> Self {
        let next_look = Moment::default();
        Self {
            patience: MIN_PATIENCE,
            rest: MIN_PATIENCE,
            next_look,
            suspect: None,
            queued: 0,
            saw_life: false,
            pays_at: None,
        }
    }

    /// Judges the last theft, now that the carrier is out of work again.
    pub(crate) fn out_of_work(&mut self, now: Moment) {
        match self.pays_at.take() {
            Some(pays_at) if now >= pays_at => {
                (self.patience, self.next_look) = (MIN_PATIENCE, now);
                self.rest = (self.rest / 2).max(MIN_PATIENCE);
            }
            Some(_) => {
                self.patience = (self.patience * 4).min(MAX_PATIENCE);
                self.rest = (self.rest * 4).min(MAX_REST);
                (self.suspect, self.next_look) = (None, now + self.rest.max(self.patience));
            }
            None => {}
        }
    }

    /// Counts the last theft as paid if a thread has begun a long wait: its cost is then in its
    /// stack and its later work, which the time until the thief is idle again does not show.
    #[inline]
    pub(crate) fn note_wait(&mut self, is_long: impl FnOnce() -> bool) {
        if self.pays_at.is_some_and(|at| at != Moment::default()) && is_long() {
            self.pays_at = Some(Moment::default());
        }
    }

    /// Looks at once after a sleep, and with fresh patience if it was a long one.
    pub(crate) fn wake(&mut self, now: Moment, slept_long: bool) {
        (self.next_look, self.suspect) = (now, None);
        if slept_long {
            (self.patience, self.rest) = (MIN_PATIENCE, MIN_PATIENCE);
        }
    }

    /// When to look again, if there is any point.
    pub(crate) fn next_look(&self) -> Option<Moment> {
        self.saw_life.then_some(self.next_look)
    }

    /// Looks around if it is time to, and says whether threads were moved to `carrier`.
    pub(crate) fn prowl(&mut self, carrier: &Carrier, now: Moment) -> bool {
        if now < self.next_look {
            return false;
        }
        let queued = victims(carrier).map(|remote| remote.progress.queued.get()).sum();
        let is_lively = std::mem::replace(&mut self.queued, queued) != queued;
        let persisting =
            self.suspect.filter(|(index, _)| carrier.pool.remotes[*index].backlog() > 0);
        if let Some((index, since)) = persisting
            && let taken @ 1.. = rob(carrier, &carrier.pool.remotes[index], now.since(since))
        {
            carrier.remote.progress.stolen.add(taken as u64);
            self.pays_at = Some(now + WORTH_MOVING * taken as u32);
            self.saw_life = true;
            return true;
        }
        let fullest = victims(carrier)
            .map(|remote| (remote.stealer.len(), remote.backlog(), remote.index))
            .max();
        let found = fullest.filter(|(_, backlog, _)| *backlog > 0).map(|(.., index)| index);
        let is_new_lead = found.is_some() && self.suspect.is_none();
        self.suspect = found
            .map(|index| persisting.filter(|(same, _)| *same == index).unwrap_or((index, now)));
        self.saw_life = is_lively || found.is_some();
        if self.saw_life && !is_new_lead {
            self.patience = (self.patience * 2).min(MAX_PATIENCE);
        }
        self.next_look = now + self.patience;
        false
    }
}

/// The remotes whose backlog `carrier` may take: its own lane's, and all of them at the end.
pub(crate) fn victims(carrier: &Carrier) -> impl Iterator<Item = &Remote> {
    let (own, closing) = (&carrier.remote, carrier.pool.is_closing());
    let all = carrier.pool.remotes().map(|remote| &**remote);
    all.filter(move |other| other.index != own.index && (closing || other.lane() == own.lane()))
}

/// Moves threads to `carrier`, and says how many.
fn rob(carrier: &Carrier, victim: &Remote, lingered: Duration) -> usize {
    let batch = runtime_state::retry(|| {
        victim.stealer.steal_batch_with_limit_and_pop(&carrier.deque, MAX_BATCH)
    });
    let dealt = || {
        let is_crowded = share(&carrier.remote) >= share(victim);
        let grace = if is_crowded { CROWDED_GRACE } else { DEALT_GRACE };
        (lingered >= grace).then(|| runtime_state::take(&victim.dealt))?
    };
    let Some(task) = batch.or_else(dealt) else { return 0 };
    carrier.remote.dealt.push(task);
    carrier.deque.len() + 1
}

/// How many threads live on a remote, or have been dealt to it.
fn share(remote: &Remote) -> u64 {
    let live = remote.progress.started.get().saturating_sub(remote.progress.finished.get());
    live + remote.dealt.len() as u64
}
