//! Helping glibc's allocator while many threads start.

use std::cell::Cell;

/// Just below the size from which glibc maps a block by itself, instead of growing the heap.
const LARGE: usize = 120 << 10;

/// Notes that `bytes` are about to be allocated, and now and then makes the heap grow ahead of need.
///
/// glibc grows a thread's heap a page at a time, and each `mprotect` waits for every carrier that is
/// backing stacks. Growing in large steps starts 100,000 threads about a tenth sooner.
#[inline]
pub(crate) fn grow_heap_ahead(bytes: usize) {
    thread_local!(static SINCE: Cell<usize> = const { Cell::new(0) });
    if !cfg!(all(target_os = "linux", target_env = "gnu")) {
        return;
    }
    SINCE.set(SINCE.get() + bytes);
    if SINCE.get() > LARGE * 3 / 4 {
        SINCE.set(0);
        drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE)));
    }
}
