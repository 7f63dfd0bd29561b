//! Guarded stacks, carved out of large mappings and reused.
//!
//! ```text
//! slab:  | guard | stack 0 ... top | guard | stack 1 ... top | ...
//! ```
//!
//! Where the kernel can put guards inside a mapping, each is installed once. Elsewhere a guard
//! splits its mapping, and the kernel limits mappings, so pools share a budget of guards: they take
//! one from a stack that is not running, and [`StackPool::arm`] puts it back before that stack runs.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corosensei::stack::StackPointer;
use once_cell::sync::Lazy;

use super::guards::{INLINE_GUARDS, mapping_limit};
use super::memory::{Mapping, PAGE};
use crate::platform::bounds::{Bounds, GUARD, WARM};

/// Address space that stacks leave for the heap.
const HEADROOM: usize = 128 << 20;
/// Slabs grow from the first size to the last, in bytes, as a pool grows.
const SLAB_BYTES: Range<usize> = 8 << 20..256 << 20;
/// The most slabs that are mapped in one go. Mapping stalls every carrier that is backing stacks.
const MAX_SLABS: usize = 16;
/// The most stacks that are backed in one go.
const MAX_BATCH: usize = 32;

/// Guards that split a mapping may use up half of the process's mappings, at two each.
static GUARD_BUDGET: Lazy<usize> = Lazy::new(|| mapping_limit() / 4);
static SPLITTING_GUARDS: AtomicUsize = AtomicUsize::new(0);
/// A lower budget, from when the kernel refuses a guard until some stacks are unmapped.
static GUARD_CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);
/// How many guards a pool gives up at a refusal, as the rest of the process needs mappings too.
const GUARDS_CEDED: usize = 256;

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

// SAFETY: a pool never unmaps or discards a stack that is on loan, not even when it is dropped.
// The guard is in place when the stack is taken; whoever takes several arms each before it runs.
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

struct Slab {
    mapping: Mapping,
    guarded: Vec<bool>,
    /// Stacks that are on loan, or idle and still backed by memory.
    backed: usize,
}

/// The stacks of one size that belong to one OS thread.
pub(crate) struct StackPool {
    size: usize,
    /// The distance between neighbours.
    stride: usize,
    slabs: slab::Slab<Slab>,
    /// The sum of the slabs' counts.
    backed: usize,
    /// Idle stacks that are backed by memory, the most recently used last.
    idle: Vec<Stack>,
    /// How many of those have gone unused since the last trim.
    unused: usize,
    /// Stacks with no memory behind them.
    blank: Vec<StackId>,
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
            backed: 0,
            idle: Vec::new(),
            unused: 0,
            blank: Vec::new(),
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

    /// Lends a stack with its guard in place.
    #[inline]
    pub(crate) fn take(&mut self) -> io::Result<Stack> {
        let Some(stack) = self.idle.pop() else { return self.take_blank() };
        self.unused = self.unused.min(self.idle.len());
        if self.moves_guards()
            && let Err(error) = self.guard(stack.id)
        {
            self.idle.push(stack);
            return Err(error);
        }
        Ok(stack)
    }

    /// Where the stack that `take` would lend next lies.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Bounds> {
        self.idle.last().map(Stack::bounds)
    }

    /// Takes back a stack that nothing runs on any more.
    #[inline]
    pub(crate) fn give_back(&mut self, stack: Stack) {
        self.idle.push(stack);
    }

    /// Whether a stack can lose its guard while another of this pool is taken or armed.
    #[inline]
    pub(crate) fn moves_guards(&self) -> bool {
        self.movable_guards.is_some()
    }

    /// Makes sure that a stack has its guard. No stack of this pool may be running.
    #[inline]
    pub(crate) fn arm(&mut self, id: StackId) -> io::Result<()> {
        // Only a stack that is in use may have the last few guards, so that it can always go on.
        while self.moves_guards()
            && let Err(error) = self.guard(id)
        {
            if !self.lift_oldest_guard(0) {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Whether [`trim`](Self::trim) has anything to give back, now or next time.
    pub(crate) fn has_surplus(&self) -> bool {
        self.idle.len() > WARM
    }

    /// How many stacks are backed by memory, on loan or idle.
    pub(crate) fn backed(&self) -> usize {
        self.backed
    }

    /// Gives the OS up to `limit` of the stacks that went unused since the last full trim, and says
    /// whether that was all of them.
    pub(crate) fn trim(&mut self, limit: usize) -> bool {
        let surplus = self.unused.min(self.idle.len().saturating_sub(WARM));
        let count = surplus.min(limit);
        let ids: Vec<_> = self.idle.drain(..count).map(|stack| stack.id).collect();
        for id in &ids {
            self.slabs[id.slab as usize].backed -= 1;
        }
        for id in ids {
            let slab = &self.slabs[id.slab as usize];
            if slab.backed > 0 {
                let extent = self.extent(id);
                slab.mapping.discard(extent.start + GUARD..extent.end);
            }
            self.blank.push(id);
        }
        self.unmap_unbacked();
        self.unused -= count;
        self.backed -= count;
        if count == surplus {
            self.unused = self.idle.len();
            self.idle.shrink_to_fit();
            self.blank.shrink_to_fit();
        }
        count == surplus
    }

    fn unmap_unbacked(&mut self) {
        self.slabs.retain(|_, slab| slab.backed > 0);
        let slabs = &self.slabs;
        self.blank.retain(|id| slabs.contains(id.slab as usize));
        if let Some(guards) = &mut self.movable_guards {
            let before = guards.len();
            guards.retain(|id| slabs.contains(id.slab as usize));
            if guards.len() < before {
                SPLITTING_GUARDS.fetch_sub(before - guards.len(), Relaxed);
                GUARD_CEILING.store(usize::MAX, Relaxed);
            }
        }
    }

    /// Backs some more stacks, in proportion to how many there are, and lends one.
    #[cold]
    fn take_blank(&mut self) -> io::Result<Stack> {
        if self.blank.is_empty() {
            self.map_slabs()?;
        }
        let wanted = if self.moves_guards() { 1 } else { (self.backed / 8).clamp(1, MAX_BATCH) };
        let slab = self.blank[self.blank.len() - 1].slab;
        let batch: Vec<_> = self
            .blank
            .iter()
            .rev()
            .take(wanted)
            .take_while(|id| id.slab == slab)
            .copied()
            .collect();
        let extents = || batch.iter().map(|&id| self.extent(id));
        let guards: Vec<_> = extents().map(|extent| extent.start..extent.start + GUARD).collect();
        let tops: Vec<_> = extents().map(|extent| extent.end - *PAGE..extent.end).collect();
        let is_prepared =
            batch.len() > 1 && self.slabs[slab as usize].mapping.prepare(&guards, &tops);
        for id in batch {
            self.slabs[slab as usize].guarded[id.index as usize] |= is_prepared;
            self.guard(id)?;
            self.blank.pop();
            self.slabs[slab as usize].backed += 1;
            self.backed += 1;
            self.idle.push(Stack { bounds: self.bounds(id), id });
        }
        self.take()
    }

    fn bounds(&self, id: StackId) -> Bounds {
        let (start, extent) = (self.slabs[id.slab as usize].mapping.start(), self.extent(id));
        // Tops at the same offset in their pages would all compete for the same cache sets.
        // The first few hundred can fit in the fastest cache if they use all its sets. The rest keep
        // to a quarter of the page, so that a parked thread needs no second one.
        let lines = if id.slab < 5 { 63 } else { 16 };
        let stagger = (id.index as usize + 13 * id.slab as usize) * 11 % lines * 64;
        Bounds { floor: start + extent.start, top: start + extent.end - stagger }
    }

    fn map_slabs(&mut self) -> io::Result<()> {
        let bytes = (SLAB_BYTES.start << self.slabs.len().min(8)).min(SLAB_BYTES.end);
        let count = (bytes / self.stride).max(1);
        let (len, wanted) = (count * self.stride, (self.slabs.len() / 4).clamp(1, MAX_SLABS));
        let whole =
            Mapping::new(wanted * len, HEADROOM).or_else(|_| Mapping::new(len, HEADROOM))?;
        for mapping in whole.split(len) {
            let mapping = if self.moves_guards() { mapping.rejoinable() } else { mapping };
            let slab =
                self.slabs.insert(Slab { mapping, guarded: vec![false; count], backed: 0 }) as u32;
            self.blank.extend((0..count as u32).map(|index| StackId { slab, index }));
        }
        Ok(())
    }

    fn guard(&mut self, id: StackId) -> io::Result<()> {
        if self.slabs[id.slab as usize].guarded[id.index as usize] {
            return Ok(());
        }
        if !self.moves_guards() {
            return self.set_guard(id, true);
        }
        // Other pools may have spent the budget, so guards that stay can overdraw it by half.
        if self.keeps_guards && SPLITTING_GUARDS.load(Relaxed) >= *GUARD_BUDGET / 2 * 3 {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if SPLITTING_GUARDS.load(Relaxed) >= GUARD_CEILING.load(Relaxed).min(*GUARD_BUDGET) {
            self.lift_oldest_guard(WARM);
        }
        while let Err(error) = self.set_guard(id, true) {
            if (0..GUARDS_CEDED).take_while(|_| self.lift_oldest_guard(WARM)).count() == 0 {
                return Err(error);
            }
            GUARD_CEILING.store(SPLITTING_GUARDS.load(Relaxed), Relaxed);
        }
        self.movable_guards.get_or_insert_default().push_back(id);
        SPLITTING_GUARDS.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Removes this pool's oldest guard, unless it has only `keep`.
    fn lift_oldest_guard(&mut self, keep: usize) -> bool {
        if self.keeps_guards {
            return false;
        }
        let guards = self.movable_guards.as_mut().filter(|guards| guards.len() > keep);
        let Some(oldest) = guards.and_then(VecDeque::pop_front) else { return false };
        SPLITTING_GUARDS.fetch_sub(1, Relaxed);
        self.set_guard(oldest, false).is_ok()
    }

    fn set_guard(&mut self, id: StackId, guarded: bool) -> io::Result<()> {
        let start = self.extent(id).start;
        let slab = &mut self.slabs[id.slab as usize];
        match self.movable_guards {
            Some(_) => slab.mapping.protect(start..start + GUARD, guarded)?,
            None => slab.mapping.install_guard(start..start + GUARD)?,
        }
        slab.guarded[id.index as usize] = guarded;
        Ok(())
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
        self.unmap_unbacked();
        self.slabs.drain().for_each(std::mem::forget);
    }
}
