//! Helping glibc's allocator with the ways that carriers use memory.

use std::cell::Cell;

const IS_GLIBC: bool = cfg!(all(target_os = "linux", target_env = "gnu"));
/// Just below the size from which glibc maps a block by itself, instead of growing the heap.
const LARGE: usize = 120 << 10;

/// Notes that `bytes` are about to be allocated, and now and then makes the heap grow ahead of need.
///
/// glibc grows a thread's heap a page at a time, and each `mprotect` waits for every carrier that is
/// backing stacks. Growing in large steps starts 100,000 threads about a tenth sooner.
#[inline]
pub(crate) fn grow_heap_ahead(bytes: usize) {
    thread_local!(static SINCE: Cell<usize> = const { Cell::new(0) });
    if !IS_GLIBC {
        return;
    }
    SINCE.set(SINCE.get() + bytes);
    if SINCE.get() > LARGE * 3 / 4 {
        SINCE.set(0);
        drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE)));
    }
}

/// Has glibc keep up to 8 MiB of freed memory on each heap, for the next large buffers.
///
/// glibc gives back what is free beyond twice the largest block that it has seen freed. A carrier
/// runs several handlers before it sends their responses, so with large ones it would pass that limit
/// again and again, and fault every page back in.
#[cfg(feature = "web")]
pub(crate) fn keep_large_buffers() {
    if IS_GLIBC {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
    }
}

#[cfg(all(test, feature = "web", target_os = "linux", target_env = "gnu", not(loomlet_asan)))]
mod tests {
    use crate::platform::page_faults;

    #[test]
    fn several_large_buffers_are_used_again_without_page_faults() {
        super::keep_large_buffers();
        let faults_of_a_round = |_| {
            let before = page_faults().unwrap_or(0);
            std::hint::black_box([(); 4].map(|()| vec![1_u8; 1 << 20]));
            page_faults().unwrap_or(0) - before
        };
        assert!((0..10).map(faults_of_a_round).min() < Some(64));
    }
}
