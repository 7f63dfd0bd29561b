//! Spreading threads that wait over the carriers.
//!
//! A started thread never moves, so stealing alone is not enough. Eight forks that each fetch and
//! then parse would all start, and park, on one carrier before another had woken, and then all
//! compute there. So once one thread of a *family* (a scope, or one thread's spawns from one call
//! site) has waited, its siblings are dealt to the carriers in turn. Threads that never wait stay
//! local, and so does everything when no other carrier has time to spare.

use std::cell::Cell;

const REMEMBERED: usize = 64;

#[derive(Clone, Copy, Default)]
struct Family {
    key: u64,
    /// How many members this carrier has placed.
    placed: u32,
    /// How many in a row go to the same carrier.
    run: u32,
}

/// The families, lately seen on one carrier, whose members wait.
pub(super) struct Families([Cell<Family>; REMEMBERED]);

impl Families {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Cell::default()))
    }

    #[inline]
    fn entry(&self, key: u64) -> &Cell<Family> {
        &self.0[key as usize % REMEMBERED]
    }

    /// Notes a member's first wait. Members that may be waiting for each other are dealt in pairs,
    /// since a conversation is several times faster within a carrier.
    #[inline]
    pub(super) fn note_wait(&self, key: u64, is_external: impl FnOnce() -> bool) {
        if self.entry(key).get().key != key {
            self.entry(key).set(Family { key, placed: 1, run: if is_external() { 1 } else { 2 } });
        }
    }

    /// How many carriers along the next member belongs, if its family is dealt.
    #[inline]
    pub(super) fn next_offset(&self, key: u64) -> Option<usize> {
        let family = self.entry(key).get();
        (family.key == key).then(|| {
            self.entry(key).set(Family { placed: family.placed.wrapping_add(1), ..family });
            (family.placed >> (family.run - 1)) as usize
        })
    }
}
