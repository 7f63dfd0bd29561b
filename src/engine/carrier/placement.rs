//! Spreading threads that wait over the carriers.
//!
//! A started thread never moves, so stealing alone is not enough. Eight forks that each fetch and
//! then parse would all start, and park, on one carrier before another had woken, and then all
//! compute there. So once one thread of a *sibling_key* (a scope, or one thread's spawns from one call
//! site) has waited, its siblings are dealt to the carriers in turn. Threads that never wait stay
//! local, and so does everything when no other carrier has time to spare. The exception is a large
//! sibling_key that waits on sockets: connections outlast a busy spell, so they are always shared out.

use std::cell::Cell;

use crate::engine::observe::status::WaitKind;
use crate::engine::wake::ready_queue::ReadyQueue;

const REMEMBERED: usize = 64;
/// A sibling_key with more members than this is no single request's handful of calls.
const LARGE: u32 = 8;
/// A backlog of more threads than this lasts until thieves have woken.
const DEEP: usize = 256;
const CROWD: usize = 64;

/// Whether this carrier has so many threads that throughput matters more than any one's latency.
pub(crate) fn is_crowded() -> bool {
    ReadyQueue::with(|queue| queue.live() >= CROWD)
}

#[derive(Clone, Copy, Default)]
struct Family {
    key: u64,
    /// How many members this carrier has placed.
    placed: u32,
    /// How many in a row go to the same carrier.
    run: u16,
    waits_on_sockets: bool,
}

/// Where a member of a dealt sibling_key belongs.
pub(crate) struct Turn {
    /// How many carriers along.
    pub(crate) offset: usize,
    /// Whether it goes there even if that carrier is busy.
    pub(crate) is_firm: bool,
}

/// The families, lately seen on one carrier, whose members wait.
pub(crate) struct Families([Cell<Family>; REMEMBERED]);

impl Families {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Cell::default()))
    }

    #[inline]
    fn entry(&self, key: u64) -> &Cell<Family> {
        &self.0[key as usize % REMEMBERED]
    }

    /// Notes a member's first wait. Members that may be waiting for each other are dealt in pairs,
    /// since a conversation is several times faster within a carrier. So are a busy server's calls,
    /// where splitting a pair costs more in wake-ups than it gains.
    #[inline]
    pub(crate) fn note_wait(&self, key: u64, kind: impl FnOnce() -> Option<WaitKind>) {
        if self.entry(key).get().key != key {
            let kind = kind();
            let waits_on_sockets = kind == Some(WaitKind::Io);
            let is_serving = waits_on_sockets && is_crowded();
            let run = if kind.is_some_and(WaitKind::is_external) && !is_serving { 1 } else { 2 };
            self.entry(key).set(Family { key, placed: 1, run, waits_on_sockets });
        }
    }

    /// Where the next member belongs, if its sibling_key is dealt.
    #[inline]
    pub(crate) fn next_turn(
        &self,
        key: u64,
        carriers: usize,
        backlog: impl FnOnce() -> usize,
    ) -> Option<Turn> {
        let sibling_key = self.entry(key).get();
        // Threads that wait for long leave thieves free to come back, and a batch is cheaper to move.
        let is_left_to_thieves =
            || sibling_key.run == 1 && !sibling_key.waits_on_sockets && backlog() > DEEP;
        (sibling_key.key == key && !is_left_to_thieves()).then(|| {
            self.entry(key)
                .set(Family { placed: sibling_key.placed.wrapping_add(1), ..sibling_key });
            // Each round gives every carrier one turn, but starts at a different one. Otherwise, if
            // every tenth member were heavy, say, the heavy ones would all land together.
            let turn = sibling_key.placed >> (sibling_key.run - 1);
            let start = (turn / carriers as u32).wrapping_mul(0x9e37_79b9) >> 16;
            Turn {
                offset: (turn.wrapping_add(start) % carriers as u32) as usize,
                is_firm: sibling_key.waits_on_sockets && sibling_key.placed >= LARGE,
            }
        })
    }
}
