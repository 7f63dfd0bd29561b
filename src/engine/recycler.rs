//! A carrier's cache of small freed blocks.
//!
//! Threads are made and freed in bursts of thousands, far more than `malloc` caches per thread,
//! and its next tier costs more than all the rest of a fork. Blocks come from the global allocator
//! and go back to it, so any OS thread may free one.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};

/// Sizes are rounded up to a multiple of this, which is also the alignment.
const STEP: usize = 16;
const CLASSES: usize = 40;
/// The most bytes that one carrier keeps.
const CAPACITY: usize = 2 << 20;

struct Cache {
    /// For each size, a list threaded through the first word of its blocks.
    free: [Cell<*mut u8>; CLASSES],
    /// Bytes that may still be added: zero off a carrier.
    room: Cell<usize>,
}

thread_local! {
    static CACHE: Cache = const {
        Cache { free: [const { Cell::new(ptr::null_mut()) }; CLASSES], room: Cell::new(0) }
    };
}

#[inline(always)]
fn class_of(layout: Layout) -> Option<usize> {
    let class = layout.size().div_ceil(STEP).max(1);
    (class < CLASSES && layout.align() <= STEP).then_some(class)
}

#[inline(always)]
fn layout_of(class: usize) -> Layout {
    Layout::from_size_align(class * STEP, STEP).expect("classes are small")
}

/// Uninitialised room for a `T`, which must not be zero-sized.
#[inline]
pub(crate) fn allocate<T>() -> NonNull<T> {
    const { assert!(size_of::<T>() > 0) };
    let class = class_of(Layout::new::<T>());
    if let Some(block) = class.and_then(|class| CACHE.with(|cache| cache.pop(class))) {
        return block.cast();
    }
    let layout = class.map_or(Layout::new::<T>(), layout_of);
    // SAFETY: the size is not zero.
    let block = NonNull::new(unsafe { alloc::alloc(layout) });
    block.unwrap_or_else(|| alloc::handle_alloc_error(layout)).cast()
}

/// Frees a block without dropping what is in it.
///
/// # Safety
///
/// `block` came from `allocate::<T>`, and is not used again.
#[inline]
pub(crate) unsafe fn free<T>(block: NonNull<T>) {
    let block = block.as_ptr().cast::<u8>();
    let class = class_of(Layout::new::<T>());
    CACHE.with(|cache| match class {
        Some(class) if cache.room.get() >= class * STEP => {
            cache.room.set(cache.room.get() - class * STEP);
            // SAFETY: the block is ours, and large and aligned enough for a pointer.
            unsafe { block.cast::<*mut u8>().write(cache.free[class].replace(block)) };
        }
        // SAFETY: this is the layout that `allocate` used.
        _ => unsafe { alloc::dealloc(block, class.map_or(Layout::new::<T>(), layout_of)) },
    });
}

impl Cache {
    #[inline]
    fn pop(&self, class: usize) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.free[class].get())?;
        // SAFETY: `free` wrote the link.
        self.free[class].set(unsafe { block.cast::<*mut u8>().read() });
        self.room.set(self.room.get() + class * STEP);
        Some(block)
    }
}

/// Empties this OS thread's cache, and turns it on or off. It must be off when the thread ends.
pub(super) fn reset(enabled: bool) {
    CACHE.with(|cache| {
        for class in 0..CLASSES {
            while let Some(block) = cache.pop(class) {
                // SAFETY: the block was allocated with its class's layout.
                unsafe { alloc::dealloc(block.as_ptr(), layout_of(class)) };
            }
        }
        cache.room.set(if enabled { CAPACITY } else { 0 });
    });
}
