//! Keeping a guard below each stack that runs.
//!
//! Where the kernel can put guards inside a mapping, each is installed once. Elsewhere a guard
//! splits its mapping, and the kernel limits mappings, so pools share a budget of guards: they take
//! one from a stack that is not running, and [`StackPool::arm`] puts it back before that stack runs.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::sync::Lazy;

use super::{StackId, StackPool};
use crate::platform::bounds::GUARD;
use crate::platform::os::guards::mapping_limit;
use crate::platform::usage::WARM;

/// Guards that split a mapping may use up half of the process's mappings, at two each.
static GUARD_BUDGET: Lazy<usize> = Lazy::new(|| mapping_limit() / 4);
static SPLITTING_GUARDS: AtomicUsize = AtomicUsize::new(0);
/// A lower budget, from when the kernel refuses a guard until some stacks are unmapped.
static GUARD_CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);
/// How many guards a pool gives up at a refusal, as the rest of the process needs mappings too.
const GUARDS_CEDED: usize = 256;

impl StackPool {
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

    pub(super) fn guard(&mut self, id: StackId) -> io::Result<()> {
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

    /// Returns to the budget the guards whose memory has been unmapped, or mapped afresh.
    pub(super) fn forget_removed_guards(&mut self) {
        let Some(guards) = &mut self.movable_guards else { return };
        let before = guards.len();
        guards.retain(|id| {
            self.slabs.get(id.slab as usize).is_some_and(|slab| slab.guarded[id.index as usize])
        });
        if guards.len() < before {
            SPLITTING_GUARDS.fetch_sub(before - guards.len(), Relaxed);
            GUARD_CEILING.store(usize::MAX, Relaxed);
        }
    }
}
