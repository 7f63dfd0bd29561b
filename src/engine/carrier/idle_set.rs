//! Which carriers are out of work, and whom to wake when there is some.
//!
//! An idle carrier is *searching* (awake) or *asleep*. Waking one costs a system call, so nobody is
//! woken while someone searches, and the last searcher to find work wakes the next if more is left.
//!
//! No work may be missed. So whoever adds some then fences and reads the counts, while a carrier
//! changes the counts, fences and looks for work.

use crossbeam_utils::CachePadded;

use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{AtomicU64, SpinLock, fence};

const SEARCHING: u64 = 1;
const ASLEEP: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct IdleSet {
    /// How many search, and how many sleep.
    counts: CachePadded<AtomicU64>,
    /// The sleepers' indices. The last to fall asleep is woken first, as its caches are warmest.
    sleepers: SpinLock<Vec<usize>>,
}

impl IdleSet {
    pub(crate) fn begin_search(&self) {
        self.counts.fetch_add(SEARCHING, SeqCst);
    }

    /// Returns true to the last searcher, which must then wake another if any work is left.
    pub(crate) fn end_search(&self) -> bool {
        let before = self.counts.fetch_sub(SEARCHING, SeqCst);
        fence(SeqCst);
        before % ASLEEP == 1
    }

    /// Marks a searcher as asleep. It must look for work once more before it blocks.
    pub(crate) fn begin_sleep(&self, carrier: usize) {
        let mut sleepers = self.sleepers.lock();
        sleepers.push(carrier);
        self.counts.fetch_add(ASLEEP - SEARCHING, SeqCst);
        drop(sleepers);
        fence(SeqCst);
    }

    /// Marks a sleeping carrier as searching, unless its waker already has.
    pub(crate) fn end_sleep(&self, carrier: usize) {
        let mut sleepers = self.sleepers.lock();
        if let Some(position) = sleepers.iter().rposition(|index| *index == carrier) {
            sleepers.remove(position);
            self.counts.fetch_sub(ASLEEP - SEARCHING, SeqCst);
        }
    }

    /// Marks a busy carrier as asleep, with no search first. It must look for work before it blocks.
    pub(crate) fn join_asleep(&self, carrier: usize) {
        let mut sleepers = self.sleepers.lock();
        sleepers.push(carrier);
        self.counts.fetch_add(ASLEEP, SeqCst);
        drop(sleepers);
        fence(SeqCst);
    }

    /// The reverse. Returns true if the carrier was chosen for some work, which it must then start or
    /// wake another for.
    pub(crate) fn leave_asleep(&self, carrier: usize) -> bool {
        let mut sleepers = self.sleepers.lock();
        let position = sleepers.iter().rposition(|index| *index == carrier);
        let was_chosen = position.map(|position| sleepers.remove(position)).is_none();
        self.counts.fetch_sub(if was_chosen { SEARCHING } else { ASLEEP }, SeqCst);
        was_chosen
    }

    /// Called after adding work. Gives the sleeper to wake, now marked as searching, if one is needed.
    #[inline]
    pub(crate) fn choose_sleeper(&self) -> Option<usize> {
        fence(SeqCst);
        let counts = self.counts.load(Relaxed);
        if counts == 0 || !counts.is_multiple_of(ASLEEP) {
            return None;
        }
        let mut sleepers = self.sleepers.lock();
        sleepers.pop().inspect(|_| _ = self.counts.fetch_sub(ASLEEP - SEARCHING, SeqCst))
    }

    pub(crate) fn is_anyone_idle(&self) -> bool {
        self.counts.load(Relaxed) != 0
    }
}
