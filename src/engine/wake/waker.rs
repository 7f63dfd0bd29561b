//! Waking a thread by its address: directly on the same carrier, and by mail from anywhere else.
#![allow(unsafe_code)]

use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::engine::wake::key::WakeKey;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::error::{catch, discard_panic};

static VTABLE: RawWakerVTable =
    RawWakerVTable::new(|data| RawWaker::new(data, &VTABLE), wake_raw, wake_raw, |_| ());

fn wake_raw(data: *const ()) {
    WakeKey(data.addr() as u64).wake();
}

/// Like [`Waker::wake`], but a thread's own waker is woken without a call through a pointer, and
/// a foreign one's panic is dropped: the caller has done its work, and may have others to wake.
#[inline(always)]
pub(crate) fn wake(waker: Waker) {
    if ptr::eq(waker.vtable(), &VTABLE) {
        WakeKey(std::mem::ManuallyDrop::new(waker).data().addr() as u64).wake();
    } else {
        wake_foreign(waker);
    }
}

#[inline(never)]
fn wake_foreign(waker: Waker) {
    catch(|| waker.wake()).unwrap_or_else(discard_panic);
}

impl WakeKey {
    /// Ends the thread's current or next park.
    #[inline]
    pub(crate) fn wake(self) {
        if !ReadyQueue::with(|queue| queue.wake(self)) {
            Self::post(&[self]);
        }
    }

    /// Wakes many, with one visit to each other host's remote_queue.
    pub(crate) fn wake_all(mut addresses: Vec<Self>) {
        ReadyQueue::with(|queue| addresses.retain(|key| !queue.wake(*key)));
        addresses.sort_by_key(|key| key.os_thread());
        addresses.chunk_by(|a, b| a.os_thread() == b.os_thread()).for_each(Self::post);
    }

    #[inline(never)]
    fn post(same_host: &[Self]) {
        if let Some(os_thread) = OsThreadEntry::get(same_host[0].os_thread()) {
            os_thread.remote_queue.post(same_host);
        }
    }

    #[inline]
    pub(crate) fn waker(self) -> Waker {
        // SAFETY: the data is a number, not a pointer, and any number may be woken from any thread.
        unsafe { Waker::new(ptr::without_provenance(self.0 as usize), &VTABLE) }
    }
}
