//! Fibers whose thread has ended, and that wait for another.
//!
//! A busy carrier starts threads about as fast as they end. Handing one to a fiber that is already
//! there is much cheaper than taking one fiber down and putting another up.

use std::cell::{Cell, RefCell};

use crate::engine::task::raw::Runnable;

use crate::engine::tuning::FEW;

#[derive(Default)]
pub(crate) struct FiberCache {
    slots: RefCell<Vec<u32>>,
    handed: Cell<Option<Runnable>>,
}

impl FiberCache {
    /// For the fiber in `slot`: calls `suspend`, if there is room, and gives the thread to run next.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wait(&self, slot: u32, suspend: impl FnOnce()) -> Option<Runnable> {
        if self.slots.borrow().len() == FEW {
            return None;
        }
        self.slots.borrow_mut().push(slot);
        suspend();
        self.handed.take()
    }

    /// Takes a fiber off the list. Resuming it then ends it, unless it was [handed](Self::hand) work.
    #[inline]
    pub(crate) fn pop(&self) -> Option<u32> {
        self.slots.borrow_mut().pop()
    }

    #[inline]
    pub(crate) fn hand(&self, task: Runnable) {
        self.handed.set(Some(task));
    }
}
