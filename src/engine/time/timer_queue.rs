//! When each of a carrier's parked threads must be woken.
//!
//! Most deadlines never come, so leaving a wait does not touch the queue. A slot's entry stays, and
//! serves any later deadline of that slot: when it comes up early, it is put back with the new time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::engine::time::clock::Moment;

#[derive(Clone, Copy)]
struct Timer {
    /// When the thread wants to be woken.
    wanted: Moment,
    /// The time of the slot's one valid entry. It is never later than `wanted`.
    armed: Moment,
}

#[derive(Default)]
pub(crate) struct TimerQueue {
    slots: Vec<Timer>,
    entries: Entries,
}

type Entry = (Moment, u32);

/// Entries by time. Threads that wait equally long add theirs in order, and need no heap.
#[derive(Default)]
struct Entries {
    in_order: VecDeque<Entry>,
    others: BinaryHeap<Reverse<Entry>>,
}

impl Entries {
    fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    fn push(&mut self, entry: Entry) {
        // Otherwise one distant entry would send all that follow it to the heap.
        let is_later = |last: &mut Entry| last.0 > entry.0;
        self.others.extend(self.in_order.pop_back_if(is_later).map(Reverse));
        match self.in_order.back() {
            Some(last) if last.0 > entry.0 => self.others.push(Reverse(entry)),
            _ => self.in_order.push_back(entry),
        }
    }

    #[inline]
    fn first(&self) -> Option<Entry> {
        let other = self.others.peek().map(|Reverse(entry)| entry);
        self.in_order.front().into_iter().chain(other).min().copied()
    }

    fn pop(&mut self) -> Option<Entry> {
        let first = self.first()?;
        self.in_order.pop_front_if(|entry| *entry == first).or_else(|| Some(self.others.pop()?.0))
    }
}

impl TimerQueue {
    /// Replaces the slot's deadline.
    #[inline]
    pub(crate) fn set(&mut self, slot: u32, wanted: Moment) {
        match self.slots.get_mut(slot as usize) {
            Some(timer) if timer.armed <= wanted => timer.wanted = wanted,
            None if wanted == Moment::NEVER => {}
            _ => self.arm(slot, wanted),
        }
    }

    fn arm(&mut self, slot: u32, wanted: Moment) {
        if self.slots.len() <= slot as usize {
            let unset = Timer { wanted: Moment::NEVER, armed: Moment::NEVER };
            self.slots.resize(slot as usize + 1, unset);
        }
        self.slots[slot as usize] = Timer { wanted, armed: wanted };
        if wanted != Moment::NEVER {
            self.entries.push((wanted, slot));
        }
        self.drop_stale_entries();
    }

    /// No timer is due before this.
    #[inline]
    pub(crate) fn earliest(&self) -> Moment {
        self.entries.first().map_or(Moment::NEVER, |(at, _)| at)
    }

    /// When the next timer is due, exactly.
    pub(crate) fn next(&mut self) -> Moment {
        while let Some((at, slot)) = self.entries.first()
            && self.slots.get(slot as usize).is_none_or(|timer| timer.wanted != at)
        {
            self.pop(Moment::default());
        }
        self.earliest()
    }

    /// Calls `wake` with each slot that is due, in order.
    #[inline]
    pub(crate) fn fire(&mut self, now: Moment, mut wake: impl FnMut(u32)) {
        while self.earliest() <= now {
            if let Some(slot) = self.pop(self.earliest()) {
                wake(slot);
            }
        }
    }

    /// Removes the first entry. Gives its slot if that is due by `now`, and otherwise re-arms it.
    fn pop(&mut self, now: Moment) -> Option<u32> {
        let (at, slot) = self.entries.pop()?;
        let Timer { wanted, armed } = *self.slots.get(slot as usize)?;
        if armed != at {
            return None;
        }
        let due = wanted <= now;
        self.arm(slot, if due { Moment::NEVER } else { wanted });
        due.then_some(slot)
    }

    /// Forgets every timer at once.
    pub(crate) fn clear(&mut self) {
        self.slots.clear();
        self.entries.in_order.clear();
        self.entries.others.clear();
    }

    /// Forgets all slots from `len` on, and frees spare room.
    pub(crate) fn shrink(&mut self, len: usize) {
        self.slots.truncate(len);
        self.slots.shrink_to_fit();
        self.drop_stale_entries();
        self.entries.in_order.shrink_to(2 * self.entries.in_order.len());
        self.entries.others.shrink_to(2 * self.entries.others.len());
    }

    /// Rebuilds the entries, if most of them are stale.
    fn drop_stale_entries(&mut self) {
        if self.entries.len() <= 2 * self.slots.len() + 64 {
            return;
        }
        self.slots.iter_mut().for_each(|timer| timer.armed = timer.wanted);
        let entries = self.slots.iter().zip(0..).map(|(timer, slot)| Reverse((timer.armed, slot)));
        let others = entries.filter(|Reverse((at, _))| *at != Moment::NEVER).collect();
        self.entries = Entries { in_order: VecDeque::new(), others };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fires_exactly_what_a_plain_table_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut table) = (TimerQueue::default(), [Moment::NEVER; 20]);
        for now in (1..20_000).map(Moment) {
            let slot = random.usize(..table.len());
            table[slot] =
                if random.bool() { Moment(now.0 + random.u64(..99)) } else { Moment::NEVER };
            timers.set(slot as u32, table[slot]);
            if random.u8(..10) == 0 {
                assert_eq!(Some(timers.next()), table.into_iter().min());
            }
            timers.fire(now, |slot| {
                assert_eq!(std::mem::replace(&mut table[slot as usize], Moment::NEVER), now);
            });
            assert!(table.iter().all(|wanted| *wanted > now));
        }
    }
}
