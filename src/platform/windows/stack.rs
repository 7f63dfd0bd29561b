//! Guarded stacks, reused. Each is a reservation of its own, which the kernel commits as it grows.
//!
//! Windows does not limit the number of mappings, so there are no slabs and guards never move.
#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;

use corosensei::stack::{DefaultStack, Stack as _, StackPointer, StackTebFields};

use super::overflow::GUARANTEE;
use crate::platform::bounds::{Bounds, GUARD, WARM};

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
    idle: Vec<DefaultStack>,
    /// How many of those have gone unused since the last trim.
    unused: usize,
}

impl StackPool {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, on_loan: 0, idle: Vec::new(), unused: 0 }
    }

    pub(crate) fn keeping_guards(size: usize) -> Self {
        Self::new(size)
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn take(&mut self) -> io::Result<Stack> {
        let reserve = || DefaultStack::new(self.size + GUARD - OVERHEAD);
        let stack = self.idle.pop().map_or_else(reserve, Ok)?;
        self.unused = self.unused.min(self.idle.len());
        self.on_loan += 1;
        Ok(Stack(ManuallyDrop::new(stack)))
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<Bounds> {
        self.idle.last().map(bounds)
    }

    #[inline]
    pub(crate) fn give_back(&mut self, stack: Stack) {
        self.on_loan -= 1;
        self.idle.push(ManuallyDrop::into_inner(stack.0));
    }

    pub(crate) fn moves_guards(&self) -> bool {
        false
    }

    pub(crate) fn arm(&mut self, _: StackId) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn has_surplus(&self) -> bool {
        self.idle.len() > WARM
    }

    pub(crate) fn backed(&self) -> usize {
        self.on_loan + self.idle.len()
    }

    pub(crate) fn trim(&mut self, limit: usize) -> bool {
        let surplus = self.unused.min(self.idle.len().saturating_sub(WARM));
        let count = surplus.min(limit);
        self.idle.drain(..count);
        self.unused -= count;
        if count == surplus {
            self.unused = self.idle.len();
            self.idle.shrink_to_fit();
        }
        count == surplus
    }
}
