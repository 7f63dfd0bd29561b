//! Where a started thread can be reached.

/// A thread's host, its slot there, and which of the slot's occupants it is, packed in one word.
///
/// An address owns nothing, so wakers cost nothing to make, copy or drop. One that outlives its
/// thread reaches nobody, or rarely a later thread, which takes it for a spurious wake-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address(pub(super) u64);

const SLOT_BITS: u32 = 28;
const GENERATION_BITS: u32 = 16;

impl Address {
    /// Reaches nobody: hosts are numbered from one.
    pub(super) const NOBODY: Self = Self(0);
    pub(super) const MAX_HOSTS: usize = (1 << (64 - SLOT_BITS - GENERATION_BITS)) - 1;

    #[inline]
    pub(super) fn new(host: u32, slot: u32, generation: u16) -> Self {
        let occupant = u64::from(host) << GENERATION_BITS | u64::from(generation);
        Self(occupant << SLOT_BITS | u64::from(slot))
    }

    #[inline]
    pub(super) fn host(self) -> u32 {
        (self.0 >> (SLOT_BITS + GENERATION_BITS)) as u32
    }

    #[inline]
    pub(super) fn slot(self) -> u32 {
        self.0 as u32 & ((1 << SLOT_BITS) - 1)
    }

    #[inline]
    pub(super) fn generation(self) -> u16 {
        (self.0 >> SLOT_BITS) as u16
    }
}
