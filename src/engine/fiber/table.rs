//! One carrier's fibers, by slot, and the stacks that they run on.

use std::collections::VecDeque;
use std::io;

use corosensei::CoroutineResult;

use crate::engine::carrier::local::Carrier;
use crate::engine::fiber::entry::{self, Fiber, Use};
use crate::engine::task::context::{Context, Resume, Suspend};
use crate::engine::task::raw::Runnable;
use crate::engine::tuning::MANY;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::platform::{Bounds, StackId, StackPool};

const DEFAULT: usize = 0;
const RESERVE: usize = 1;

struct Entry {
    fiber: Fiber,
    stack: StackId,
    bounds: Bounds,
    pool: usize,
}

pub(crate) struct Fibers {
    slots: Vec<Option<Entry>>,
    /// The default size, the one reserve stack, and then each size that a thread has asked for.
    pools: Vec<StackPool>,
    moves_guards: bool,
    reserve_in_use: bool,
    /// Threads with no stack, waiting for the reserve to tell them so.
    starved: VecDeque<Runnable>,
}

impl Fibers {
    pub(crate) fn new(stack_size: usize) -> io::Result<Self> {
        let mut pools = vec![StackPool::new(stack_size), StackPool::new(stack_size)];
        let reserve = pools[RESERVE].take(0)?;
        pools[RESERVE].give_back(reserve);
        let moves_guards = pools[DEFAULT].moves_guards();
        Ok(Self {
            slots: Vec::new(),
            pools,
            moves_guards,
            reserve_in_use: false,
            starved: VecDeque::new(),
        })
    }

    /// Puts a thread on a stack, and gives the slot to resume. `None` means that it must wait.
    #[inline]
    pub(crate) fn launch(&mut self, task: Runnable) -> Option<u32> {
        let (mut pool, mut usage) = match task.stack_size() {
            None => (DEFAULT, Use::Default),
            Some(size) => (self.pool_for(size), Use::Custom),
        };
        let slot = ReadyQueue::with(ReadyQueue::claim_slot);
        if slot as usize == self.slots.len() {
            self.slots.push(None);
        }
        let stack = match self.pools[pool].take(slot) {
            Ok(stack) => stack,
            Err(_) if self.reserve_in_use => {
                ReadyQueue::with(|queue| queue.release_slot(slot));
                self.starved.push_back(task);
                return None;
            }
            Err(_) => {
                (pool, usage, self.reserve_in_use) = (RESERVE, Use::Reserve, true);
                self.pools[RESERVE].take(slot).expect("the reserve keeps its memory and its guard")
            }
        };
        let (id, bounds) = (stack.id(), stack.bounds());
        if self.is_crowded()
            && let Some(next) = self.pools[pool].peek()
        {
            next.prefetch();
        }
        self.slots[slot as usize] =
            Some(Entry { fiber: entry::new(stack, usage, slot, task), stack: id, bounds, pool });
        Some(slot)
    }

    #[cold]
    fn pool_for(&mut self, size: usize) -> usize {
        let known =
            (0..self.pools.len()).find(|&pool| pool != RESERVE && self.pools[pool].size() == size);
        known.unwrap_or_else(|| {
            self.pools.push(StackPool::new(size));
            self.pools.len() - 1
        })
    }

    /// Whether there are too many stacks to stay in the caches.
    #[inline(always)]
    pub(crate) fn is_crowded(&self) -> bool {
        self.slots.len() > MANY
    }

    /// Readies the caches for resuming `slot`.
    #[inline(never)]
    pub(crate) fn prefetch(&self, slot: u32) {
        if let Some(Some(entry)) = self.slots.get(slot as usize) {
            entry.bounds.prefetch();
        }
    }

    /// Runs a fiber until its thread suspends, or until it ends, which gives `None`.
    #[inline(always)]
    pub(crate) fn resume(&mut self, slot: u32, why: Resume) -> Option<Suspend> {
        let entry = self.slots[slot as usize].as_mut().expect("only occupied slots are queued");
        if self.moves_guards {
            // The pool frees one of its own mappings first, so only a race with the rest of the
            // process, at the very limit, can make this fail.
            while self.pools[entry.pool].arm(entry.stack).is_err() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        let result = entry.fiber.resume(why);
        Context::leave();
        match result {
            CoroutineResult::Yield(suspend) => Some(suspend),
            CoroutineResult::Return(()) => None,
        }
    }

    /// Frees the slot of a fiber that has ended, and gives a thread that may now be launched.
    #[inline]
    pub(crate) fn retire(&mut self, slot: u32) -> Option<Runnable> {
        let Entry { fiber, pool, .. } = self.slots[slot as usize].take()?;
        self.pools[pool].give_back(fiber.into_stack());
        self.reserve_in_use &= pool != RESERVE;
        ReadyQueue::with(|queue| queue.release_slot(slot));
        self.starved.pop_front()
    }

    /// Ends the fibers in the carrier's cache, so that each one left has a thread.
    #[inline]
    pub(crate) fn dismiss_cached(&mut self, carrier: &Carrier) {
        while let Some(slot) = carrier.fiber_cache.pop() {
            self.resume(slot, Resume::Run);
            if let Some(starved) = self.retire(slot) {
                carrier.push_assigned(starved);
            }
        }
    }

    /// Whether a thread waits for a fiber to be [retired](Self::retire).
    #[inline]
    pub(crate) fn has_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    /// A thread that waits for the reserve although that is free: the one before it was stolen.
    pub(crate) fn take_stranded(&mut self) -> Option<Runnable> {
        self.starved.pop_front_if(|_| !self.reserve_in_use)
    }

    /// The first slot in use from `from` on.
    pub(crate) fn next_occupied(&self, from: u32) -> Option<u32> {
        (from..self.slots.len() as u32).find(|&slot| self.slots[slot as usize].is_some())
    }

    /// Has the thread in `slot`, if there is one, save its stack pointer. No fiber may be cached.
    pub(super) fn save_stack_pointer(&mut self, slot: u32) {
        if self.slots.get(slot as usize).is_some_and(Option::is_some) {
            self.resume(slot, Resume::SaveStackPointer);
        }
    }

    pub(super) fn pools(&mut self) -> &mut [StackPool] {
        &mut self.pools
    }

    /// How many stacks are backed by memory, the reserve aside, and the bytes that they span.
    pub(super) fn stacks(&self) -> (usize, usize) {
        let pools = self.pools.iter().enumerate().filter(|(index, _)| *index != RESERVE);
        pools.fold((0, 0), |(count, bytes), (_, pool)| {
            (count + pool.usage().backed, bytes + pool.usage().backed * pool.size())
        })
    }

    /// Forgets all slots from `len` on, which must be vacant, and says how many those were.
    pub(super) fn shrink(&mut self, len: usize) -> usize {
        let removed = self.slots.drain(len..).len();
        self.slots.shrink_to_fit();
        removed
    }
}
