//! Where a started thread can be reached.

/// A thread's OS thread, its slot there, and that slot's generation, packed in one word.
///
/// A key owns nothing, so wakers cost nothing to make, copy or drop. One that outlives its
/// thread reaches nobody, or rarely a later thread, which takes it for a spurious wake-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WakeKey(pub(crate) u64);

const SLOT_BITS: u32 = 28;
const GENERATION_BITS: u32 = 16;

impl WakeKey {
    /// Reaches nobody: OS threads are numbered from one.
    pub(crate) const NOBODY: Self = Self(0);
    pub(crate) const MAX_OS_THREADS: usize = (1 << (64 - SLOT_BITS - GENERATION_BITS)) - 1;

    #[inline]
    pub(crate) fn new(os_thread: u32, slot: u32, generation: u16) -> Self {
        let occupant = u64::from(os_thread) << GENERATION_BITS | u64::from(generation);
        Self(occupant << SLOT_BITS | u64::from(slot))
    }

    /// The key of a [callback](super::callbacks), which is on no OS thread. Numbers repeat only after
    /// 2^44 keys.
    pub(crate) fn of_callback(number: u64) -> Self {
        Self(number % (1 << (SLOT_BITS + GENERATION_BITS)))
    }

    #[inline]
    pub(crate) fn os_thread(self) -> u32 {
        (self.0 >> (SLOT_BITS + GENERATION_BITS)) as u32
    }

    #[inline]
    pub(crate) fn slot(self) -> u32 {
        self.0 as u32 & ((1 << SLOT_BITS) - 1)
    }

    #[inline]
    pub(crate) fn generation(self) -> u16 {
        (self.0 >> SLOT_BITS) as u16
    }
}
