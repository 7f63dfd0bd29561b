//! Values that must each be dropped exactly once.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

static LIVE: AtomicI64 = AtomicI64::new(0);
/// The sum of the live tokens' marks, so that a double drop cannot make up for a leak.
static MARKS: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub struct Token(u64);

impl Token {
    pub fn new() -> Self {
        let mark = fastrand::u64(..);
        LIVE.fetch_add(1, Relaxed);
        MARKS.fetch_add(mark, Relaxed);
        Self(mark)
    }

    pub fn mark(&self) -> u64 {
        self.0
    }
}

impl Clone for Token {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        MARKS.fetch_sub(self.0, Relaxed);
        assert!(LIVE.fetch_sub(1, Release) > 0, "a value was dropped twice");
    }
}

pub fn live() -> i64 {
    LIVE.load(Acquire)
}

pub fn assert_balanced() {
    assert_eq!((live(), MARKS.load(Relaxed)), (0, 0), "a value was leaked or dropped twice");
}
