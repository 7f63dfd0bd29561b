//! Guarded stacks, reused. Each is a reservation of its own, which the kernel commits as it grows.
//!
//! Windows does not limit the number of mappings, so there are no slabs and guards never move.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;

use corosensei::stack::{DefaultStack, Stack as _, StackPointer, StackTebFields};

use super::fault::GUARANTEE;
use crate::platform::bounds::{Bounds, GUARD};
use crate::platform::usage::{Trim, Usage, WARM};

/// What a `DefaultStack` adds below its size: the room for handlers, and three guard pages.
const OVERHEAD: usize = GUARANTEE as usize + 3 * 4096;

/// Names a stack for arming, which none needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackId;

/// A stack on loan from a [`StackPool`]. Dropping it instead of giving it back leaks it.
pub(crate) struct Stack(ManuallyDrop<DefaultStack>);

impl Stack {
    pub(crate) fn bounds(&self) -> Bounds {
        bounds(&self.0)
    }

    pub(crate) fn id(&self) -> StackId {
        StackId
    }
}

fn bounds(stack: &DefaultStack) -> Bounds {
    Bounds { floor: stack.limit().get(), top: stack.base().get() }
}

impl Bounds {
    /// Calls `switch`. Stacks that are in use are not trimmed here, so there is nothing to save.
    ///
    /// # Safety
    ///
    /// Nothing is required here. It is `unsafe` to match its Unix twin.
    #[inline(always)]
    pub(crate) unsafe fn switch_away<R>(self, _: usize, switch: impl FnOnce() -> R) -> R {
        switch()
    }
}

// SAFETY: every method is that of the `DefaultStack`, which is freed only after it is given back.
unsafe impl corosensei::stack::Stack for Stack {
    #[inline]
    fn base(&self) -> StackPointer {
        self.0.base()
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.0.limit()
    }

    #[inline]
    fn teb_fields(&self) -> StackTebFields {
        self.0.teb_fields()
    }

    #[inline]
    fn update_teb_fields(&mut self, stack_limit: usize, guaranteed_stack_bytes: usize) {
        self.0.update_teb_fields(stack_limit, guaranteed_stack_bytes);
    }
}

/// The stacks of one size that belong to one OS thread. Its methods mean what they do on Unix.
pub(crate) struct StackPool {
    size: usize,
    on_loan: usize,
    /// The most recently used is last.
    idle: VecDeque<DefaultStack>,
    /// How many of those have gone unused since the last trim.
    unused: usize,
    is_trimming: bool,
}

impl StackPool {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, on_loan: 0, idle: VecDeque::new(), unused: 0, is_trimming: false }
    }

    pub(crate) fn keeping_guards(size: usize) -> Self {
        Self::new(size)
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn take(&mut self, _owner: u32) -> io::Result<Stack> {
        let reserve = || DefaultStack::new(self.size + GUARD - OVERHEAD);
        let stack = self.idle.pop_back().map_or_else(reserve, Ok)?;
        self.unused = self.unused.min(self.idle.len());
        self.on_loan += 1;
        Ok(Stack(ManuallyDrop::new(stack)))
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<Bounds> {
        self.idle.back().map(bounds)
    }

    #[inline]
    pub(crate) fn give_back(&mut self, stack: Stack) {
        self.on_loan -= 1;
        self.idle.push_back(ManuallyDrop::into_inner(stack.0));
    }

    pub(crate) fn moves_guards(&self) -> bool {
        false
    }

    pub(crate) fn arm(&mut self, _: StackId) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn usage(&self) -> Usage {
        let backed = self.on_loan + self.idle.len();
        Usage { backed, ..Usage::default() }.with_idle(self.idle.len())
    }

    pub(crate) fn count_idle_as_unused(&mut self) {
        self.unused = self.idle.len();
    }

    pub(crate) fn begin_trim(&mut self, _is_deep: bool) -> bool {
        self.is_trimming = true;
        self.unused > 0 && self.idle.len() > WARM
    }

    pub(crate) fn continue_trim(&mut self) -> Trim {
        if self.is_trimming && self.unused > 0 && self.idle.len() > WARM {
            self.idle.pop_front();
            self.unused -= 1;
        } else if std::mem::take(&mut self.is_trimming) {
            self.count_idle_as_unused();
            self.idle.shrink_to(2 * self.idle.len());
        }
        if self.is_trimming { Trim::Unfinished } else { Trim::Done }
    }
}
