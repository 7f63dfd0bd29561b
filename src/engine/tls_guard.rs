//! Keeps an OS thread's thread-locals from being destroyed under a suspended continuation.
//!
//! A body that yields inside a std thread-local's `with` keeps that borrow, and may have lent it to
//! another thread. So loomlet's own OS threads do not end while they have an unfinished continuation,
//! and other OS threads do not resume one once they are [ending](is_thread_ending).

use std::cell::Cell;

/// A thread-local that exists only so that its destruction can be noticed.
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

/// Thread-locals are destroyed newest first, so the sentinel is first used as late as possible.
#[inline]
pub(crate) fn note_yield() {
    _ = SENTINEL.try_with(|_| ());
}

/// Some targets reset even a plain thread-local as its thread ends, so the count may be zero.
pub(crate) fn note_finish() {
    UNFINISHED.set(UNFINISHED.get().saturating_sub(1));
}

/// This turns true before any thread-local is destroyed that was first used before the OS thread's
/// first yield. Newer ones are covered only where the symbol table shows their destructors, and on
/// Windows.
#[inline]
pub(crate) fn is_thread_ending() -> bool {
    crate::platform::is_in_exit_callback() || SENTINEL.try_with(|_| ()).is_err()
}

/// Whether this OS thread has an unfinished continuation, and so must not end.
pub(crate) fn must_stay_alive() -> bool {
    UNFINISHED.get() > 0
}

/// When dropped, blocks for ever if this OS thread must not end.
pub(crate) struct StayAlive;

impl Drop for StayAlive {
    fn drop(&mut self) {
        while must_stay_alive() {
            std::thread::park();
        }
    }
}
