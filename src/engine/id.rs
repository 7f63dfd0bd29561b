//! Numbers for threads and scopes: positive, and never used twice.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// OS threads take numbers in blocks, so that they rarely touch the shared counter.
const BLOCK: u64 = 4096;

static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LAST: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub(crate) fn next() -> u64 {
    let mut last = LAST.get();
    if last.is_multiple_of(BLOCK) {
        last = NEXT_BLOCK.fetch_add(BLOCK, Relaxed);
    }
    LAST.set(last + 1);
    last + 1
}

/// Gives out the same ids again, so that each execution of a model hashes them alike.
#[cfg(all(test, loomlet_loom))]
pub(crate) fn restart() {
    NEXT_BLOCK.store(0, Relaxed);
    LAST.set(0);
}
