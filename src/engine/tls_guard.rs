//! Keeps an OS thread's end from pulling its thread-locals from under a suspended continuation.
//!
//! A body that yields inside a std thread-local's `with` keeps that borrow, and may have lent it to
//! another thread. So the OS threads that are loomlet's own do not end while they have an unfinished
//! continuation, and no other resumes one once it [has begun](has_begun) to end.

use std::cell::Cell;

struct Sentinel;

impl Drop for Sentinel {
    fn drop(&mut self) {}
}

thread_local! {
    static UNFINISHED: Cell<usize> = const { Cell::new(0) };
    static SENTINEL: Sentinel = const { Sentinel };
}

pub(crate) fn note_start() {
    UNFINISHED.set(UNFINISHED.get() + 1);
}

/// Thread-locals are destroyed newest first, so the sentinel is planted as late as can be.
#[inline]
pub(crate) fn note_yield() {
    _ = SENTINEL.try_with(|_| ());
}

pub(crate) fn note_finish() {
    UNFINISHED.set(UNFINISHED.get() - 1);
}

/// After a yield, this is true before any thread-local older than the first yield is destroyed.
#[inline]
pub(crate) fn has_begun() -> bool {
    SENTINEL.try_with(|_| ()).is_err()
}

/// Whether this OS thread must not end.
pub(crate) fn is_barred() -> bool {
    UNFINISHED.get() > 0
}

/// When dropped, blocks for ever if this OS thread must not end.
pub(crate) struct Bar;

impl Drop for Bar {
    fn drop(&mut self) {
        while is_barred() {
            std::thread::park();
        }
    }
}
