//! Who is out of work, and whom to wake when there is some.
//!
//! An idle carrier is *searching* (awake), *napping* (it will look again soon) or *asleep*. Waking
//! one costs a system call, so nobody is woken while someone searches, and a searcher that finds
//! work calls the next if more is left.
//!
//! Work in a shared queue has no owner, so it must never be missed: the pusher pushes, fences and
//! reads the counts, while a carrier changes the counts, fences and reads the queue. Work in a
//! carrier's own deque needs no fence, as its owner will run it if nobody comes.

use crossbeam_utils::CachePadded;

use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{AtomicU64, SpinLock, fence};

const SEARCHING: u64 = 1;
const NAPPING: u64 = 1 << 20;
const ASLEEP: u64 = 1 << 40;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Rest {
    Nap = NAPPING,
    Sleep = ASLEEP,
}

#[derive(Default)]
pub(crate) struct IdleSet {
    /// The three counts.
    counts: CachePadded<AtomicU64>,
    /// Stations at rest. The last to lie down is woken first, as its caches are warmest.
    resting: SpinLock<Vec<(usize, Rest)>>,
}

impl IdleSet {
    pub(crate) fn begin_search(&self) {
        self.counts.fetch_add(SEARCHING, SeqCst);
    }

    /// Returns true to the last searcher, which must then call another if any work is left.
    pub(crate) fn end_search(&self) -> bool {
        let before = self.counts.fetch_sub(SEARCHING, SeqCst);
        fence(SeqCst);
        before % NAPPING == 1
    }

    /// Turns a searcher into a rester. It must look at the shared queue again before it blocks.
    pub(crate) fn lie_down(&self, remote: usize, rest: Rest) {
        let mut resting = self.resting.lock();
        resting.push((remote, rest));
        self.counts.fetch_add(rest as u64 - SEARCHING, SeqCst);
        drop(resting);
        fence(SeqCst);
    }

    /// Turns a rester back into a searcher, unless whoever called it has done so.
    pub(crate) fn get_up(&self, remote: usize) {
        let mut resting = self.resting.lock();
        if let Some(position) = resting.iter().rposition(|(index, _)| *index == remote) {
            self.counts.fetch_sub(resting.remove(position).1 as u64 - SEARCHING, SeqCst);
        }
    }

    /// The remote to notify, if any, after a push to the shared queue.
    #[inline]
    pub(crate) fn call_for_shared(&self) -> Option<usize> {
        fence(SeqCst);
        let counts = self.counts.load(Relaxed);
        if counts != 0 && counts.is_multiple_of(NAPPING) { self.call() } else { None }
    }

    /// The remote to notify, if any, after a push to a carrier's own deque.
    #[inline]
    pub(crate) fn call_for_local(&self) -> Option<usize> {
        let counts = self.counts.load(Relaxed);
        if counts != 0 && counts.is_multiple_of(ASLEEP) { self.call() } else { None }
    }

    #[inline(never)]
    fn call(&self) -> Option<usize> {
        let mut resting = self.resting.lock();
        let (remote, rest) = resting.pop()?;
        self.counts.fetch_sub(rest as u64 - SEARCHING, SeqCst);
        Some(remote)
    }

    pub(crate) fn is_anyone_idle(&self) -> bool {
        self.counts.load(Relaxed) != 0
    }
}
