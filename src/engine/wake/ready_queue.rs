//! Which of a carrier's started threads may run. Only that carrier touches it: no atomics.
//!
//! | A thread that is | when woken            | when it parks                    |
//! |------------------|-----------------------|----------------------------------|
//! | parked           | joins the woken queue |                                  |
//! | anything else    | is marked as notified | is ready at once, if so marked   |
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::task::Waker;
use std::time::Duration;

use crate::engine::observe::wait_times::{SAMPLE_PERIOD, WaitCounts, WaitStart};
use crate::engine::wake::key::WakeKey;
use crate::shim::thread_local;

thread_local! {
    // No destructor, so that reaching it costs no check. A carrier empties it before it exits.
    static QUEUE: ManuallyDrop<RefCell<ReadyQueue>> =
        const { ManuallyDrop::new(RefCell::new(ReadyQueue::new(u32::MAX))) };
}

#[derive(Clone, Copy, Default)]
struct Slot {
    generation: u16,
    parked: bool,
    notified: bool,
    vacant: bool,
    woken_at: WaitStart,
}

pub(crate) struct ReadyQueue {
    os_thread: u32,
    slots: Vec<Slot>,
    /// The vacant slots before `unlisted`. Those from there on are found by looking.
    vacant: Vec<u32>,
    unlisted: usize,
    pub(crate) woken: VecDeque<u32>,
    pub(crate) yielded: VecDeque<u32>,
    /// Set while the carrier runs async tasks for want of threads. It makes it stop.
    pub(crate) on_work: Option<Waker>,
    wakes_until_sample: u32,
    /// While the carrier collects events, about how long ago they happened. Otherwise zero.
    pub(crate) age_of_events: Duration,
}

impl ReadyQueue {
    pub(crate) const fn new(os_thread: u32) -> Self {
        Self {
            os_thread,
            slots: Vec::new(),
            vacant: Vec::new(),
            unlisted: 0,
            woken: VecDeque::new(),
            yielded: VecDeque::new(),
            on_work: None,
            wakes_until_sample: 1,
            age_of_events: Duration::ZERO,
        }
    }

    /// Uses this OS thread's queue. Off a carrier it is empty, and belongs to no OS thread.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(&mut Self) -> R) -> R {
        // With `f` inside, `LocalKey::with` is too large to be inlined, and calls through a pointer.
        let queue = QUEUE.with(std::ptr::from_ref);
        // SAFETY: the queue has no destructor, so it lasts as long as this OS thread.
        f(&mut unsafe { &*queue }.borrow_mut())
    }

    /// Wakes the thread at `key`, or returns false if it lives on another OS thread.
    #[inline]
    pub(crate) fn wake(&mut self, key: WakeKey) -> bool {
        if key.os_thread() != self.os_thread {
            return false;
        }
        let slot = self.slots.get(key.slot() as usize);
        if slot.is_some_and(|slot| slot.generation == key.generation()) {
            self.wake_slot(key.slot());
        }
        true
    }

    #[inline]
    pub(crate) fn wake_slot(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        if std::mem::take(&mut slot.parked) {
            self.wakes_until_sample -= 1;
            if self.wakes_until_sample == 0 {
                self.wakes_until_sample = SAMPLE_PERIOD;
                slot.woken_at = WaitStart::ago(self.age_of_events);
            }
            self.woken.push_back(index);
            self.note_work();
        } else {
            slot.notified = true;
        }
    }

    /// The woken thread whose turn it is. Its wait goes to `waits` if it was timed.
    #[inline(always)]
    pub(crate) fn pop_woken(&mut self, waits: &WaitCounts) -> Option<u32> {
        let index = self.woken.pop_front()?;
        let woken_at = &mut self.slots[index as usize].woken_at;
        if woken_at.is_timed() {
            waits.end(std::mem::take(woken_at));
        }
        Some(index)
    }

    /// Called when the carrier has got a thread to run.
    #[inline(always)]
    pub(crate) fn note_work(&mut self) {
        if self.on_work.is_some() {
            self.stop_async_tasks();
        }
    }

    #[cold]
    fn stop_async_tasks(&mut self) {
        self.on_work.take().into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub(crate) fn park(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        if std::mem::take(&mut slot.notified) {
            self.woken.push_back(index);
        } else {
            slot.parked = true;
        }
    }

    /// For a thread that waits without parking: whether it has been woken since it last asked.
    pub(crate) fn take_notification(&mut self, index: u32) -> bool {
        std::mem::take(&mut self.slots[index as usize].notified)
    }

    /// How many started threads could run.
    pub(crate) fn runnable(&self) -> usize {
        self.woken.len() + self.yielded.len()
    }

    #[inline]
    pub(crate) fn claim_slot(&mut self) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| self.first_unlisted_vacancy());
        self.slots[index as usize].vacant = false;
        index
    }

    fn first_unlisted_vacancy(&mut self) -> u32 {
        self.unlisted += self.slots[self.unlisted..].iter().take_while(|it| !it.vacant).count() + 1;
        if self.unlisted > self.slots.len() {
            self.slots.push(Slot::default());
        }
        self.unlisted as u32 - 1
    }

    /// Gives a claimed slot to a new thread.
    #[inline]
    pub(crate) fn admit(&mut self, index: u32) -> WakeKey {
        let slot = &mut self.slots[index as usize];
        *slot = Slot { generation: slot.generation.wrapping_add(1), ..Slot::default() };
        WakeKey::new(self.os_thread, index, slot.generation)
    }

    #[inline]
    pub(crate) fn release_slot(&mut self, index: u32) {
        self.slots[index as usize].vacant = true;
        if (index as usize) < self.unlisted {
            self.vacant.push(index);
        }
    }

    pub(crate) fn is_parked(&self, index: u32) -> bool {
        self.slots[index as usize].parked
    }

    /// Drops up to `limit` vacant slots at the end, has low slots reused first, and says how many
    /// slots remain.
    pub(crate) fn shrink(&mut self, limit: usize) -> usize {
        (self.vacant, self.unlisted) = (Vec::new(), 0);
        let dropped = self.slots.iter().rev().take(limit).take_while(|slot| slot.vacant).count();
        self.slots.truncate(self.slots.len() - dropped);
        self.slots.shrink_to_fit();
        self.woken.shrink_to_fit();
        self.yielded.shrink_to_fit();
        self.slots.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_slot_is_lost_or_claimed_twice_across_shrinks() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut claimed) = (ReadyQueue::new(1), Vec::new());
        for _ in 0..2000 {
            let wanted = random.usize(..40);
            while claimed.len() > wanted {
                queue.release_slot(claimed.swap_remove(random.usize(..claimed.len())));
            }
            while claimed.len() < wanted {
                let len = queue.slots.len().max(claimed.len() + 1);
                let slot = queue.claim_slot();
                assert!(!claimed.contains(&slot) && queue.slots.len() == len);
                claimed.push(slot);
            }
            if random.bool() {
                let len = queue.shrink(random.usize(..8));
                assert!(claimed.iter().all(|&slot| (slot as usize) < len));
            }
        }
    }
}
