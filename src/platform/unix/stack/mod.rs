//! Guarded stacks, carved out of large mappings and reused.
//!
//! ```text
//! slab:  | guard | stack 0 ... top | guard | stack 1 ... top | ...
//! ```
#![allow(unsafe_code)]

mod guards;
mod pointer;
mod trim;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use corosensei::stack::StackPointer;

use super::guards::INLINE_GUARDS;
use super::memory::{Mapping, PAGE};
use crate::platform::bounds::{Bounds, GUARD};
use crate::platform::usage::Usage;

/// Address space that stacks leave for the heap.
const HEADROOM: usize = 128 << 20;
/// Slabs grow from the first size to the last, in bytes, as a pool grows.
const SLAB_BYTES: Range<usize> = 8 << 20..256 << 20;
/// The most slabs that are mapped in one go. Mapping stalls every carrier that is backing stacks.
const MAX_SLABS: usize = 16;
/// The most stacks that are backed in one go.
const MAX_BATCH: usize = 32;

/// Names a stack within its pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackId {
    slab: u32,
    index: u32,
}

/// A stack on loan from a [`StackPool`]. Dropping it instead of giving it back leaks it.
#[derive(Debug)]
pub(crate) struct Stack {
    bounds: Bounds,
    id: StackId,
}

impl Stack {
    pub(crate) fn bounds(&self) -> Bounds {
        self.bounds
    }

    pub(crate) fn id(&self) -> StackId {
        self.id
    }
}

// SAFETY: a pool never unmaps a stack that is on loan, not even when it is dropped, and discards
// only pages below its frames. The guard is in place when the stack is taken; whoever takes several
// arms each before it runs.
unsafe impl corosensei::stack::Stack for Stack {
    #[inline]
    fn base(&self) -> StackPointer {
        StackPointer::new(self.bounds.top).expect("mappings are not at zero")
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        StackPointer::new(self.bounds.floor).expect("mappings are not at zero")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// No memory is behind it.
    Blank,
    /// It is on loan, or in the idle list.
    Backed,
    /// It has left the idle list, and the trim in progress will discard its pages.
    Released,
    /// The kernel failed to map it afresh, so it is never used again.
    Lost,
}

impl State {
    fn is_free(self) -> bool {
        matches!(self, Self::Blank | Self::Released)
    }
}

struct Slab {
    mapping: Mapping,
    states: Vec<State>,
    guarded: Vec<bool>,
    /// How many of its stacks are [`State::Backed`].
    backed: usize,
}

/// The stacks of one size that belong to one OS thread.
pub(crate) struct StackPool {
    size: usize,
    /// The distance between neighbours.
    stride: usize,
    slabs: slab::Slab<Slab>,
    /// No slab before this one has a free stack. Filling the first ones lets the last ones empty.
    first_with_room: usize,
    usage: Usage,
    /// Idle stacks that are backed by memory, the most recently used last.
    idle: VecDeque<Stack>,
    /// How many of those have gone unused since the last trim.
    unused: usize,
    trim: Option<trim::Progress>,
    /// Present where guards split mappings: the stacks that have one, oldest first.
    movable_guards: Option<VecDeque<StackId>>,
    keeps_guards: bool,
}

impl StackPool {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            size,
            stride: GUARD + (size + 4096).next_multiple_of(*PAGE),
            slabs: slab::Slab::new(),
            first_with_room: 0,
            usage: Usage::default(),
            idle: VecDeque::new(),
            unused: 0,
            trim: None,
            movable_guards: (!*INLINE_GUARDS).then(VecDeque::new),
            keeps_guards: false,
        }
    }

    /// A pool whose stacks never lose their guards, so that they need no arming and can run inside
    /// one another. Where guards split mappings, it runs out of stacks sooner instead.
    pub(crate) fn keeping_guards(size: usize) -> Self {
        let mut pool = Self::new(size);
        pool.keeps_guards = true;
        pool
    }

    /// The size that this pool was asked for.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn usage(&self) -> Usage {
        self.usage.with_idle(self.idle.len())
    }

    /// Lends a stack with its guard in place. A trim names `owner` when it needs to know how much
    /// of the stack is in use.
    #[inline]
    pub(crate) fn take(&mut self, owner: u32) -> io::Result<Stack> {
        let Some(stack) = self.idle.pop_back() else { return self.take_free(owner) };
        self.unused = self.unused.min(self.idle.len());
        if self.moves_guards()
            && let Err(error) = self.guard(stack.id)
        {
            self.idle.push_back(stack);
            return Err(error);
        }
        stack.note_in_use(owner);
        Ok(stack)
    }

    /// Where the stack that `take` would lend next lies.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Bounds> {
        self.idle.back().map(Stack::bounds)
    }

    /// Takes back a stack that nothing runs on any more.
    #[inline]
    pub(crate) fn give_back(&mut self, stack: Stack) {
        stack.note_empty();
        self.idle.push_back(stack);
    }

    /// Backs some more stacks, in proportion to how many there are, and lends one.
    #[cold]
    fn take_free(&mut self, owner: u32) -> io::Result<Stack> {
        let StackId { slab, index: first } = loop {
            match self.find_free() {
                Some(id) => break id,
                None => self.map_slabs()?,
            }
        };
        let wanted = if self.moves_guards() { 1 } else { self.usage.backed / 8 };
        let Slab { mapping, states, .. } = &self.slabs[slab as usize];
        let batch: Vec<_> = (first..states.len() as u32)
            .take_while(|&index| states[index as usize].is_free())
            .map(|index| StackId { slab, index })
            .take(wanted.clamp(1, MAX_BATCH))
            .collect();
        let extents = || batch.iter().map(|&id| self.extent(id));
        let guards: Vec<_> = extents().map(|extent| extent.start..extent.start + GUARD).collect();
        let tops: Vec<_> = extents().map(|extent| extent.end - *PAGE..extent.end).collect();
        let is_prepared = batch.len() > 1 && mapping.prepare(&guards, &tops);
        for id in batch {
            self.slabs[slab as usize].guarded[id.index as usize] |= is_prepared;
            self.guard(id)?;
            self.slabs[slab as usize].states[id.index as usize] = State::Backed;
            self.slabs[slab as usize].backed += 1;
            self.usage.backed += 1;
            self.usage.ever_backed += 1;
            self.idle.push_back(Stack { bounds: self.bounds(id), id });
        }
        self.take(owner)
    }

    fn find_free(&mut self) -> Option<StackId> {
        let id = (self.first_with_room..self.slabs.capacity()).find_map(|key| {
            let slab = self.slabs.get(key).filter(|slab| slab.backed < slab.states.len())?;
            let index = slab.states.iter().position(|state| state.is_free())?;
            Some(StackId { slab: key as u32, index: index as u32 })
        })?;
        self.first_with_room = id.slab as usize;
        Some(id)
    }

    fn map_slabs(&mut self) -> io::Result<()> {
        let bytes = (SLAB_BYTES.start << self.slabs.len().min(8)).min(SLAB_BYTES.end);
        let count = (bytes / self.stride).max(1);
        let (len, wanted) = (count * self.stride, (self.slabs.len() / 4).clamp(1, MAX_SLABS));
        let whole =
            Mapping::new(wanted * len, HEADROOM).or_else(|_| Mapping::new(len, HEADROOM))?;
        self.adapt_to_stacks(&whole, 0..whole.len());
        for mapping in whole.split(len) {
            // `mlockall` backs each mapping as far as its first inline guard, so that comes first.
            let mut guarded = vec![false; count];
            guarded[0] = !self.moves_guards() && mapping.install_guard(0..GUARD).is_ok();
            let states = vec![State::Blank; count];
            let key = self.slabs.insert(Slab { mapping, states, guarded, backed: 0 });
            self.first_with_room = self.first_with_room.min(key);
        }
        Ok(())
    }

    /// Readies a part of a mapping that has just been mapped.
    fn adapt_to_stacks(&self, mapping: &Mapping, part: Range<usize>) {
        mapping.exclude_from_core_dumps(part.clone());
        if self.moves_guards() {
            mapping.make_rejoinable(part);
        }
    }

    fn bounds(&self, id: StackId) -> Bounds {
        let (start, extent) = (self.slabs[id.slab as usize].mapping.start(), self.extent(id));
        // Tops at the same offset in their pages would all compete for the same cache sets.
        // The first few hundred can fit in the fastest cache if they use all its sets. The rest keep
        // to a quarter of the page, so that a parked thread needs no second one.
        let lines = if id.slab < 5 { 63 } else { 16 };
        let stagger = (id.index as usize + 13 * id.slab as usize) * 11 % lines * 64;
        Bounds { floor: start + extent.start, top: start + extent.end - stagger - pointer::ROOM }
    }

    /// A stack and its guard, as offsets in their slab.
    fn extent(&self, id: StackId) -> Range<usize> {
        let start = id.index as usize * self.stride;
        start..start + self.stride
    }
}

impl Drop for StackPool {
    /// Leaks any slab with a stack still on loan.
    fn drop(&mut self) {
        for stack in self.idle.drain(..) {
            self.slabs[stack.id.slab as usize].backed -= 1;
        }
        self.slabs.retain(|_, slab| slab.backed > 0);
        self.forget_removed_guards();
        self.slabs.drain().for_each(std::mem::forget);
    }
}
