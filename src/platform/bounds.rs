//! What stacks have in common on every system.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Wider than a page, because a C function's frame can skip over one.
pub(super) const GUARD: usize = 64 << 10;
/// About how much of its stack a shallow thread uses when it parks.
const PARKED_DEPTH: usize = 1024;

/// Where a stack lies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    /// The lowest address of its guard.
    pub(super) floor: usize,
    pub(super) top: usize,
}

impl Bounds {
    /// The usable size in KiB, less the slack for staggering.
    pub(crate) fn kib(self) -> usize {
        (self.top - self.floor - GUARD) >> 14 << 4
    }

    /// Starts fetching the part that a parked thread uses. With thousands of stacks in use, each is
    /// a miss in the TLB and the caches, and this overlaps that with the previous thread's work.
    #[inline]
    pub(crate) fn prefetch(self) {
        (0..PARKED_DEPTH / 64).for_each(|line| prefetch(self.top - line * 64));
    }

    pub(crate) fn guard_contains(self, address: usize) -> bool {
        self.floor != 0 && (self.floor..self.floor + GUARD).contains(&address)
    }
}

/// [`Bounds`] that other OS threads can read, with the top rounded up to a page.
#[derive(Default)]
pub(crate) struct AtomicBounds(AtomicU64);

impl AtomicBounds {
    /// The word holds two counts of this many bytes: the floor, and below it the length.
    const UNIT: usize = 4096;
    /// This leaves 36 bits for the floor, which covers the 48 bits in which systems pick addresses.
    const LENGTH_BITS: u32 = 28;

    #[inline]
    pub(crate) fn store(&self, Bounds { floor, top }: Bounds) {
        let word = ((floor / Self::UNIT) << Self::LENGTH_BITS) | (top - floor).div_ceil(Self::UNIT);
        self.0.store(word as u64, Relaxed);
    }

    pub(crate) fn load(&self) -> Bounds {
        let word = self.0.load(Relaxed) as usize;
        let floor = (word >> Self::LENGTH_BITS) * Self::UNIT;
        Bounds { floor, top: floor + word % (1 << Self::LENGTH_BITS) * Self::UNIT }
    }
}

/// Hints that the cache line at `address` will be used soon. Any address will do.
#[inline(always)]
#[allow(unsafe_code)]
fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
