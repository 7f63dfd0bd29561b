//! A count that changes whenever anything in the process is cancelled, so that carriers look for
//! cancelled threads in their queues only when there can be some.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, SeqCst};

/// Odd if there has been a cancel since it was last read. Most cancels therefore only read it.
static COUNT: AtomicU64 = AtomicU64::new(0);

/// Called after something has been marked as cancelled.
#[inline]
pub(crate) fn note_cancel() {
    if COUNT.load(SeqCst) & 1 == 0 {
        COUNT.fetch_or(1, AcqRel);
    }
}

/// A number that differs from the last one given if there has been a cancel since.
pub(crate) fn current() -> u64 {
    let round_up = |count: u64| (count & 1 == 1).then_some(count + 1);
    let (Ok(count) | Err(count)) = COUNT.fetch_update(SeqCst, SeqCst, round_up);
    count.next_multiple_of(2)
}
