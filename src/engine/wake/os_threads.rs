//! The OS threads that can be woken: carriers, and plain threads that have waited in loomlet.
//!
//! Entries are never freed, only passed on to a later OS thread, so a [`WakeKey`] is always safe to
//! use. Their number is bounded by the most OS threads that were ever in loomlet at once.

use std::ops::Deref;

use crossbeam_utils::CachePadded;

use crate::engine::observe::stack_request::Requests;
use crate::engine::observe::status::StatusTable;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::remote_queue::RemoteQueue;
use crate::engine::wake::stall_level::StallLevel;
use crate::platform::OsMutex;
use crate::shim::SpinLock;

static ENTRIES: boxcar::Vec<OsThreadEntry> = boxcar::Vec::new();
static VACANT: SpinLock<Vec<u32>> = SpinLock::new(Vec::new());

#[derive(Default)]
pub(crate) struct OsThreadEntry {
    pub(crate) remote_queue: CachePadded<RemoteQueue>,
    pub(crate) stall_level: StallLevel,
    pub(crate) statuses: OsMutex<StatusTable>,
    pub(crate) requests: Requests,
}

impl OsThreadEntry {
    #[inline]
    pub(crate) fn get(id: u32) -> Option<&'static Self> {
        ENTRIES.get((id as usize).checked_sub(1)?)
    }

    /// Every entry, in use or vacant.
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        ENTRIES.iter().map(|(_, os_thread)| os_thread)
    }

    /// For a plain OS thread: uses up a wake-up that has come already, and says if there was one.
    #[inline]
    pub(crate) fn take_wake_up(&self) -> bool {
        self.remote_queue.is_notified() && {
            let is_woken = self.remote_queue.clear();
            if self.requests.any() {
                // A dump asks for this thread's stack, which its next sleep must see.
                self.remote_queue.notify();
            }
            is_woken
        }
    }
}

/// One OS thread's sole use of an entry.
pub(crate) struct Registration {
    pub(crate) id: u32,
    pub(crate) os_thread: &'static OsThreadEntry,
}

impl Registration {
    pub(crate) fn new() -> Self {
        let vacant = VACANT.lock().pop();
        let id = vacant.unwrap_or_else(|| ENTRIES.push(OsThreadEntry::default()) as u32 + 1);
        assert!(
            id as usize <= WakeKey::MAX_OS_THREADS,
            "over a million OS threads use loomlet at once"
        );
        Self { id, os_thread: OsThreadEntry::get(id).expect("the entry was added") }
    }
}

impl Deref for Registration {
    type Target = OsThreadEntry;

    #[inline]
    fn deref(&self) -> &OsThreadEntry {
        self.os_thread
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.remote_queue.collect(&mut Vec::new());
        self.stall_level.end();
        drop(std::mem::take(&mut *self.statuses.lock()));
        VACANT.lock().push(self.id);
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_early_wake_up_is_taken_once_and_hides_no_request_for_a_stack() {
        let entry = OsThreadEntry::default();
        entry.remote_queue.post(&[WakeKey(1)]);
        assert_eq!([entry.take_wake_up(), entry.take_wake_up()], [true, false]);

        entry.requests.add(Default::default());
        entry.remote_queue.post(&[WakeKey(1)]);
        assert_eq!([entry.take_wake_up(), entry.take_wake_up()], [true, false]);
        assert!(entry.remote_queue.is_notified());
    }
}
