//! How long a carrier has been stuck, for those who are about to grant something to its threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The low byte of the word is the level, and the rest counts the stalls.
const LEVEL: u64 = 0xff;

/// Zero while the carrier runs, one when it has been found stuck, and more as the stall goes on.
#[derive(Default)]
pub(crate) struct StallLevel(AtomicU64);

/// One level of one stall.
#[derive(Clone, Copy)]
pub(crate) struct Stall(u64);

impl StallLevel {
    #[inline]
    pub(crate) fn get(&self) -> u8 {
        (self.0.load(Relaxed) & LEVEL) as u8
    }

    /// Records a new stall, at `level` or at the present one if that is higher.
    pub(crate) fn begin(&self, level: u8) -> Stall {
        let next = |word: u64| (word | LEVEL) + 1 + (word & LEVEL).max(level.into());
        Stall(next(self.0.update(Relaxed, Relaxed, next)))
    }

    /// Goes up one level, unless `stall` is over.
    pub(crate) fn raise(&self, stall: Stall) -> Option<Stall> {
        let next = Some(stall.0 + 1).filter(|next| next & LEVEL != 0)?;
        self.0.compare_exchange(stall.0, next, Relaxed, Relaxed).ok().map(|_| Stall(next))
    }

    /// Called by the carrier between threads.
    #[inline]
    pub(crate) fn end(&self) {
        if self.get() != 0 {
            self.0.fetch_and(!LEVEL, Relaxed);
        }
    }
}
