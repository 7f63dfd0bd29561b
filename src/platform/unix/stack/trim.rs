//! Giving a pool's memory back, a small piece at a time. The engine decides when.
//!
//! A trim first releases the idle stacks that have gone unused since the last one. Then it walks the
//! slabs, and frees the pages and page tables of those stacks. A *deep* trim also frees the pages
//! below the frames of every other stack. The pool may be used between any two pieces.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{StackId, StackPool, State};
use crate::platform::bounds::GUARD;
use crate::platform::os::memory::PAGE;
use crate::platform::usage::{Trim, WARM};

/// The most address space that one piece discards. If all of it is backed, that takes about 0.1 ms.
const PIECE: usize = 4 << 20;
/// The most idle stacks that one piece releases.
const RELEASE_BATCH: usize = 1024;

/// How far a trim has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    is_deep: bool,
    /// How many stacks it may still release.
    to_release: usize,
    slab: usize,
    /// In bytes, within that slab.
    offset: usize,
    /// Whether the last piece asked for the pointer of the stack there.
    has_asked: bool,
}

impl StackPool {
    /// Has the next trim release the stacks that are idle now, unless they are used before it.
    pub(crate) fn count_idle_as_unused(&mut self) {
        self.unused = self.idle.len();
    }

    /// Starts a trim, and says whether it has stacks to release.
    pub(crate) fn begin_trim(&mut self, is_deep: bool) -> bool {
        let to_release = self.releasable();
        if is_deep {
            self.usage.kept_pages = 0;
        }
        let slab = if is_deep || to_release > 0 { 0 } else { self.slabs.capacity() };
        self.trim = Some(Progress { is_deep, to_release, slab, offset: 0, has_asked: false });
        to_release > 0
    }

    /// Does one piece of the trim.
    pub(crate) fn continue_trim(&mut self) -> Trim {
        let Some(mut trim) = self.trim.take() else { return Trim::Done };
        if trim.to_release > 0 {
            let count = trim.to_release.min(self.releasable()).min(RELEASE_BATCH);
            self.release(count);
            trim.to_release = if count == 0 { 0 } else { trim.to_release - count };
        } else if trim.slab >= self.slabs.capacity() {
            self.count_idle_as_unused();
            self.idle.shrink_to(2 * self.idle.len());
            return Trim::Done;
        } else if let Some(owner) = self.owner_to_ask(trim) {
            self.trim = Some(Progress { has_asked: true, ..trim });
            return Trim::NeedsPointer { owner };
        } else if let Some(offset) = self.trim_slab(trim) {
            trim.offset = offset;
        } else {
            (trim.slab, trim.offset) = (trim.slab + 1, 0);
        }
        self.trim = Some(Progress { has_asked: false, ..trim });
        Trim::Unfinished
    }

    /// The stack that the trim has come to, unless it is past the end of a slab.
    fn stack_at(&self, trim: Progress) -> Option<(StackId, State)> {
        let index = trim.offset / self.stride;
        let state = *self.slabs.get(trim.slab)?.states.get(index)?;
        Some((StackId { slab: trim.slab as u32, index: index as u32 }, state))
    }

    fn owner_to_ask(&self, trim: Progress) -> Option<u32> {
        let (id, state) = self.stack_at(trim)?;
        let bounds = self.bounds(id);
        let may_ask = trim.is_deep && !trim.has_asked && state == State::Backed;
        // SAFETY: the stack is in a slab of this pool, which never leaves its OS thread.
        unsafe { (may_ask && bounds.in_use().is_none()).then(|| bounds.owner()) }
    }

    fn releasable(&self) -> usize {
        self.unused.min(self.idle.len().saturating_sub(WARM))
    }

    /// Takes the stacks that have been idle for longest off the idle list.
    fn release(&mut self, count: usize) {
        for StackId { slab, index } in self.idle.drain(..count).map(|stack| stack.id) {
            self.slabs[slab as usize].states[index as usize] = State::Released;
            self.slabs[slab as usize].backed -= 1;
            self.first_with_room = self.first_with_room.min(slab as usize);
        }
        self.unused -= count;
        self.usage.backed -= count;
    }

    /// Does one piece of a slab, and returns the offset of the next. `None` means that it is done.
    fn trim_slab(&mut self, trim: Progress) -> Option<usize> {
        match self.stack_at(trim) {
            Some((id, State::Released)) => Some(self.discard_released(id, trim.offset)),
            Some((id, State::Backed)) if trim.is_deep => {
                Some(self.discard_below_frames(id, trim.offset))
            }
            Some((id, _)) => Some(self.extent(id).end),
            None if self.slabs.get(trim.slab)?.backed > 0 => None,
            None => {
                self.slabs.remove(trim.slab);
                self.forget_removed_guards();
                None
            }
        }
    }

    fn discard_below_frames(&mut self, id: StackId, offset: usize) -> usize {
        let (mapping, extent) = (&self.slabs[id.slab as usize].mapping, self.extent(id));
        let bounds = self.bounds(id);
        // SAFETY: the stack is in a slab of this pool, which never leaves its OS thread.
        let Some(in_use) = (unsafe { bounds.in_use() }) else { return extent.end };
        let unused = offset.max(extent.start + GUARD)..in_use.from - mapping.start();
        if !in_use.is_trimmed && !unused.is_empty() {
            mapping.discard(unused.start..unused.end.min(unused.start + PIECE));
            if unused.len() > PIECE {
                return unused.start + PIECE;
            }
            // SAFETY: as above.
            unsafe { bounds.note_trimmed() };
        }
        self.usage.kept_pages += in_use.extra_pages;
        extent.end
    }

    /// Discards pages from `offset` on, in the run of free stacks that `id` is in. Once no pages are
    /// left in the run, it frees its page tables.
    fn discard_released(&mut self, id: StackId, offset: usize) -> usize {
        let (slab, index) = (&mut self.slabs[id.slab as usize], id.index as usize);
        let free = |state: &&State| state.is_free();
        let run = index - slab.states[..index].iter().rev().take_while(free).count()
            ..index + slab.states[index..].iter().take_while(free).count();
        let last = slab.states[..run.end].iter().rposition(|state| *state == State::Released);
        let end = (last.unwrap_or(index) + 1) * self.stride;
        let next = end.min(offset + PIECE);
        slab.mapping.discard(offset..next);
        slab.states[index..next / self.stride].fill(State::Blank);
        if next == end && slab.backed > 0 {
            self.free_page_tables(id.slab as usize, run);
        }
        next
    }

    /// Maps a run of blank stacks afresh, if that frees a page table. Discarding pages does not, as
    /// inline guards are entries in those tables, and Linux before 6.14 keeps even empty ones.
    fn free_page_tables(&mut self, key: usize, run: Range<usize>) {
        let table_span = *PAGE / size_of::<usize>() * *PAGE;
        let mapping = &self.slabs[key].mapping;
        // The first guard stays, as it may be the slab's first.
        let part = run.start * self.stride + GUARD..run.end * self.stride;
        let first_table = (mapping.start() + part.start).next_multiple_of(table_span);
        if first_table + table_span > mapping.start() + part.end {
            return;
        }
        match mapping.remap(part.clone()) {
            Ok(()) => self.adapt_to_stacks(mapping, part),
            Err(_) => self.slabs[key].states[run.clone()].fill(State::Lost),
        }
        self.slabs[key].guarded[run.start + 1..run.end].fill(false);
        self.forget_removed_guards();
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::with_exposed_provenance_mut as at;

    use super::*;
    use crate::platform::Stack;

    /// Where the test keeps a value on a stack that is on loan.
    fn frame(stack: &Stack) -> *mut usize {
        at(stack.bounds.top - 3 * *PAGE)
    }

    #[test]
    fn a_pool_can_be_used_between_any_two_pieces_of_a_trim() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut pool, mut loans) = (StackPool::new(1 << 20), Vec::new());
        for _ in 0..300 {
            let wanted = random.usize(..400) >> random.u8(..4);
            while loans.len() > wanted {
                pool.give_back(loans.swap_remove(random.usize(..loans.len())));
            }
            while loans.len() < wanted {
                let stack = pool.take(0).unwrap();
                // SAFETY: the stack is on loan, and nothing runs on it.
                unsafe { frame(&stack).write(stack.bounds.top) };
                assert!(pool.slabs[stack.id.slab as usize].guarded[stack.id.index as usize]);
                loans.push(stack);
            }
            if (0..random.usize(..200)).any(|_| pool.continue_trim() == Trim::Done) {
                pool.count_idle_as_unused();
                pool.begin_trim(random.bool());
            }
            // SAFETY: as above.
            assert!(loans.iter().all(|stack| unsafe { frame(stack).read() } == stack.bounds.top));
            assert_eq!(pool.usage().backed, loans.len() + pool.idle.len());
        }
        loans.into_iter().for_each(|stack| pool.give_back(stack));
        for _ in 0..2 {
            pool.count_idle_as_unused();
            pool.begin_trim(false);
            while pool.continue_trim() != Trim::Done {}
        }
        assert_eq!(pool.usage().backed, WARM);
        assert!(pool.slabs.iter().all(|(_, slab)| slab.backed > 0));
    }
}
