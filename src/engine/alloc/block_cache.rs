//! An OS thread's cache of small freed blocks.
//!
//! Threads are made and freed in bursts of thousands, far more than `malloc` caches per thread,
//! and its next tier costs more than all the rest of a fork. Blocks come from the global allocator
//! and go back to it, so any OS thread may free one.
//!
//! Where one OS thread makes what another frees, the first would always miss and the second always
//! overflow, and the two would queue on `malloc`'s lock. So overflow goes to a depot, in bundles.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::platform;
use crate::shim::SpinLock;

/// AddressSanitizer must see every block freed, and a model's executions must share nothing.
const IS_ON: bool = !cfg!(any(loomlet_asan, loomlet_loom));
/// Sizes are rounded up to a multiple of this, which is also the alignment.
const STEP: usize = 16;
const CLASSES: usize = 40;
/// The most bytes that one carrier keeps, and that any other OS thread does.
const CAPACITY: usize = 2 << 20;
const GUEST_CAPACITY: usize = 64 << 10;
/// The most blocks in a bundle, and the most bundles of one size in the depot.
const BUNDLE: usize = 32;
const SHELF: usize = 32;

static DEPOT: [Shelf; CLASSES] =
    [const { Shelf { len: AtomicUsize::new(0), bundles: SpinLock::new(Vec::new()) } }; CLASSES];

struct Shelf {
    /// A hint, to spare the lock.
    len: AtomicUsize,
    bundles: SpinLock<Vec<Bundle>>,
}

/// A list of free blocks of one size.
struct Bundle {
    first: *mut u8,
    bytes: usize,
}

// SAFETY: it owns its blocks, which hold nothing but links.
unsafe impl Send for Bundle {}

struct Cache {
    /// For each size, a list threaded through the first word of its blocks.
    free: [Cell<*mut u8>; CLASSES],
    /// Bytes that may still be added: zero while the cache is off.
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
    (IS_ON && class < CLASSES && layout.align() <= STEP).then_some(class)
}

#[inline(always)]
fn layout_of(class: usize) -> Layout {
    Layout::from_size_align(class * STEP, STEP).expect("classes are small")
}

/// Uninitialised room for a `T`, which must not be zero-sized.
#[inline]
pub(crate) fn allocate<T>() -> NonNull<T> {
    const { assert!(size_of::<T>() > 0) };
    let layout = Layout::new::<T>();
    let cached = class_of(layout).and_then(|class| CACHE.with(|cache| cache.pop(class)));
    cached.unwrap_or_else(|| allocate_uncached(layout)).cast()
}

#[inline(never)]
fn allocate_uncached(layout: Layout) -> NonNull<u8> {
    let class = class_of(layout);
    let layout = class.map_or(layout, layout_of);
    let restocked = class
        .and_then(|class| CACHE.with(|cache| cache.restock(class).then(|| cache.pop(class))?));
    platform::grow_heap_ahead(layout.size());
    // SAFETY: the size is not zero.
    let block = restocked.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
    block.unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// Frees a block without dropping what is in it.
///
/// # Safety
///
/// `block` came from `allocate::<T>`, and is not used again.
#[inline]
pub(crate) unsafe fn free<T>(block: NonNull<T>) {
    let (block, layout) = (block.as_ptr().cast::<u8>(), Layout::new::<T>());
    // SAFETY: promised by the caller.
    unsafe {
        if !class_of(layout).is_some_and(|class| CACHE.with(|cache| cache.push(class, block))) {
            free_uncached(block, layout);
        }
    }
}

/// # Safety
///
/// As for [`free`], where `layout` is that of `T`.
#[inline(never)]
unsafe fn free_uncached(block: *mut u8, layout: Layout) {
    let class = class_of(layout);
    // SAFETY: promised by the caller, and this is the layout that `allocate` used.
    unsafe {
        if !class.is_some_and(|class| {
            CACHE.with(|cache| (cache.offload(class) || cache.shed()) && cache.push(class, block))
        }) {
            alloc::dealloc(block, class.map_or(layout, layout_of));
        }
    }
}

impl Cache {
    /// Keeps the block, if there is room.
    ///
    /// # Safety
    ///
    /// It is of this class, and the caller gives it up.
    #[inline(always)]
    unsafe fn push(&self, class: usize, block: *mut u8) -> bool {
        let Some(room) = self.room.get().checked_sub(class * STEP) else { return false };
        self.room.set(room);
        // SAFETY: the block is ours, and large and aligned enough for a pointer.
        unsafe { block.cast::<*mut u8>().write(self.free[class].replace(block)) };
        true
    }

    #[inline]
    fn pop(&self, class: usize) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.free[class].get())?;
        // SAFETY: `free` wrote the link.
        self.free[class].set(unsafe { block.cast::<*mut u8>().read() });
        self.room.set(self.room.get() + class * STEP);
        Some(block)
    }

    /// Fills an empty list from the depot, if it can.
    fn restock(&self, class: usize) -> bool {
        let shelf = &DEPOT[class];
        if shelf.len.load(Relaxed) == 0 || self.room.get() < BUNDLE * class * STEP {
            return false;
        }
        let Some(Bundle { first, bytes }) = shelf.change(Vec::pop) else { return false };
        self.free[class].set(first);
        self.room.set(self.room.get() - bytes);
        true
    }

    /// Makes room for a block of this size by moving others like it to the depot, if it can.
    fn offload(&self, class: usize) -> bool {
        let (shelf, first, room) = (&DEPOT[class], self.free[class].get(), self.room.get());
        if shelf.len.load(Relaxed) >= SHELF {
            return false;
        }
        let Some(last) = (0..BUNDLE).map_while(|_| self.pop(class)).last() else { return false };
        // SAFETY: the block is ours. The links from `first` to it are as they were.
        unsafe { last.cast::<*mut u8>().write(ptr::null_mut()) };
        shelf.change(|bundles| bundles.push(Bundle { first, bytes: self.room.get() - room }));
        true
    }

    /// Frees some blocks of every size, so that a past burst of one size cannot keep the cache.
    fn shed(&self) -> bool {
        (0..CLASSES).map(|class| self.release(class, BUNDLE)).sum::<usize>() > 0
    }

    /// Frees up to `limit` blocks of one size, and says how many.
    fn release(&self, class: usize, limit: usize) -> usize {
        // SAFETY: the block was allocated with its class's layout.
        let free = |block: NonNull<u8>| unsafe { alloc::dealloc(block.as_ptr(), layout_of(class)) };
        (0..limit).map_while(|_| self.pop(class)).map(free).count()
    }

    fn empty(&self) {
        (0..CLASSES).for_each(|class| _ = self.release(class, usize::MAX));
    }
}

impl Shelf {
    fn change<R>(&self, change: impl FnOnce(&mut Vec<Bundle>) -> R) -> R {
        let mut bundles = self.bundles.lock();
        let result = change(&mut bundles);
        self.len.store(bundles.len(), Relaxed);
        result
    }
}

/// Empties a carrier's cache and the depot, and turns the cache on or off. It must be off when the
/// thread ends.
pub(crate) fn reset(enabled: bool) {
    CACHE.with(|cache| {
        cache.empty();
        for (class, shelf) in DEPOT.iter().enumerate() {
            for bundle in shelf.change(std::mem::take) {
                cache.free[class].set(bundle.first);
                cache.empty();
            }
        }
        cache.room.set(if enabled { CAPACITY } else { 0 });
    });
}

/// Frees some of this OS thread's cached blocks, or of the depot's, and says whether there were any.
pub(crate) fn free_some() -> bool {
    CACHE.with(|cache| cache.shed() || (0..CLASSES).any(|class| cache.restock(class)))
}

/// A small cache for an OS thread that is no carrier. It is turned off when this is dropped.
pub(crate) struct GuestCache(PhantomData<*mut u8>);

impl GuestCache {
    pub(crate) fn new() -> Self {
        CACHE.with(|cache| cache.room.set(cache.room.get().max(GUEST_CAPACITY)));
        Self(PhantomData)
    }
}

impl Drop for GuestCache {
    fn drop(&mut self) {
        CACHE.with(|cache| {
            cache.empty();
            cache.room.set(0);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_is_full_of_one_size_takes_another() {
        let _cache = GuestCache::new();
        let layout = layout_of(1);
        CACHE.with(|cache| {
            // SAFETY: each block is new, and allocated with its class's layout.
            unsafe {
                (0..GUEST_CAPACITY / STEP).for_each(|_| _ = cache.push(1, alloc::alloc(layout)));
                free(NonNull::new(alloc::alloc(layout_of(4))).unwrap().cast::<[u8; 4 * STEP]>());
            }
            assert_eq!(cache.release(4, usize::MAX), usize::from(IS_ON));
        });
    }
}
