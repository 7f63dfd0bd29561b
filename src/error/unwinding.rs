//! Telling the caller's own panic from a neighbour's.
//!
//! `std::thread::panicking` answers for the OS thread. It is also true while another virtual thread
//! or a continuation is suspended in a destructor during its panic. So stacks that are suspended
//! while it is true are counted, and a panic is known to be the caller's only if there are none.

use std::cell::Cell;
use std::thread::panicking;

thread_local! {
    /// How many stacks are suspended that may be unwinding.
    static SUSPENDED: Cell<usize> = const { Cell::new(0) };
    /// How often that count has been reset.
    static RESETS: Cell<u64> = const { Cell::new(0) };
}

/// Whether the caller itself is certainly unwinding.
pub(crate) fn is_unwinding() -> bool {
    panicking() && SUSPENDED.get() == 0
}

/// Runs `suspend`, which switches to another stack until this one is resumed.
#[inline(always)]
pub(crate) fn while_suspended<R>(suspend: impl FnOnce() -> R) -> R {
    let _counted = panicking().then(Counted::new);
    suspend()
}

/// Once no panic is left, the stacks that were counted are known not to be unwinding.
#[cold]
pub(super) fn note_caught() {
    if !panicking() {
        SUSPENDED.set(0);
        RESETS.set(RESETS.get() + 1);
    }
}

struct Counted {
    resets: u64,
}

impl Counted {
    #[cold]
    fn new() -> Self {
        SUSPENDED.set(SUSPENDED.get() + 1);
        Self { resets: RESETS.get() }
    }
}

impl Drop for Counted {
    #[cold]
    fn drop(&mut self) {
        if self.resets == RESETS.get() {
            SUSPENDED.set(SUSPENDED.get() - 1);
        }
    }
}
