//! Waking a thread by its key: directly on the same carrier, and otherwise through a remote queue.
#![allow(unsafe_code)]

use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::engine::wake::key::WakeKey;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::wake::ready_queue::ReadyQueue;

static VTABLE: RawWakerVTable =
    RawWakerVTable::new(|data| RawWaker::new(data, &VTABLE), wake_raw, wake_raw, |_| ());

fn wake_raw(data: *const ()) {
    WakeKey(data.addr() as u64).wake();
}

impl WakeKey {
    /// The key inside a thread's waker, so that it is woken without a call through a pointer. Any
    /// other waker is given back.
    #[inline(always)]
    pub(crate) fn from_waker(waker: Waker) -> Result<Self, Waker> {
        if !ptr::eq(waker.vtable(), &VTABLE) {
            return Err(waker);
        }
        Ok(Self(std::mem::ManuallyDrop::new(waker).data().addr() as u64))
    }

    /// Ends the thread's current or next park.
    #[inline]
    pub(crate) fn wake(self) {
        if !ReadyQueue::with(|queue| queue.wake(self)) {
            Self::post(&[self]);
        }
    }

    /// Wakes many, with one visit to each other OS thread's remote queue.
    pub(crate) fn wake_all(mut keys: Vec<Self>) {
        ReadyQueue::with(|queue| keys.retain(|key| !queue.wake(*key)));
        keys.sort_by_key(|key| key.os_thread());
        keys.chunk_by(|a, b| a.os_thread() == b.os_thread()).for_each(Self::post);
    }

    #[inline(never)]
    fn post(same_os_thread: &[Self]) {
        if let Some(os_thread) = OsThreadEntry::get(same_os_thread[0].os_thread()) {
            os_thread.remote_queue.post(same_os_thread);
        } else {
            same_os_thread
                .iter()
                .filter(|key| **key != Self::NOBODY)
                .for_each(|key| super::callbacks::wake(*key));
        }
    }

    #[inline]
    pub(crate) fn waker(self) -> Waker {
        // SAFETY: the data is a number, not a pointer, and any number may be woken from any thread.
        unsafe { Waker::new(ptr::without_provenance(self.0 as usize), &VTABLE) }
    }
}
