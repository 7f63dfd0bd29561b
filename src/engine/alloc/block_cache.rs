//! An OS thread's cache of small freed blocks.
//!
//! Threads are made and freed in bursts of thousands, far more than `malloc` caches per thread,
//! and its next tier costs more than all the rest of a fork. Blocks come from the global allocator
//! and go back to it, so any OS thread may free one.
//!
//! Where one OS thread makes what another frees, the first would always miss and the second always
//! overflow, and the two would queue on `malloc`'s lock. So overflow is shared, in batches.
//!
//! Under AddressSanitizer a cached block is poisoned, so a use after free is still reported.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::platform;
use crate::shim::SpinLock;

/// A model's executions must share nothing.
const IS_ON: bool = !cfg!(loomlet_loom);
/// Sizes are rounded up to a multiple of this, which is also the alignment.
const STEP: usize = 16;
const CLASSES: usize = 40;
/// The most bytes that one carrier keeps, and that any other OS thread does.
const CAPACITY: usize = 2 << 20;
const SMALL_CAPACITY: usize = 64 << 10;
/// The most blocks in a batch.
const BATCH: usize = 32;
/// Each size's shared list takes no more batches once it has this many bytes.
const SHARED_CAPACITY: usize = 512 << 10;

static SHARED: [SharedList; CLASSES] =
    [const { SharedList { len: AtomicUsize::new(0), batches: SpinLock::new(Vec::new()) } };
        CLASSES];

struct SharedList {
    /// A hint, to spare the lock.
    len: AtomicUsize,
    batches: SpinLock<Vec<Batch>>,
}

/// A list of free blocks of one size.
struct Batch {
    first: *mut u8,
    bytes: usize,
}

// SAFETY: it owns its blocks, which hold nothing but links.
unsafe impl Send for Batch {}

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

/// Tells AddressSanitizer whether a use of this block is an error.
#[inline(always)]
fn set_poisoned(_block: *mut u8, _class: usize, _is_poisoned: bool) {
    #[cfg(loomlet_asan)]
    {
        // SAFETY: these are the sanitizer's signatures. Each changes only its own records.
        unsafe extern "C" {
            safe fn __asan_poison_memory_region(start: *mut u8, len: usize);
            safe fn __asan_unpoison_memory_region(start: *mut u8, len: usize);
        }
        match _is_poisoned {
            true => __asan_poison_memory_region(_block, _class * STEP),
            false => __asan_unpoison_memory_region(_block, _class * STEP),
        }
    }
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
    let refilled = class
        .and_then(|class| CACHE.with(|cache| cache.refill(class).then(|| cache.pop(class))?));
    platform::grow_heap_ahead(layout.size());
    // SAFETY: the size is not zero.
    let block = refilled.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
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

/// Drops what is in a block where it is, since it may not fit on this stack, and frees the block even
/// if that panics.
///
/// # Safety
///
/// As for [`free`], and the block holds a `T`.
#[inline]
pub(crate) unsafe fn drop_and_free<T>(block: NonNull<T>) {
    struct Free<T>(NonNull<T>);
    impl<T> Drop for Free<T> {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: promised by the caller.
            unsafe { free(self.0) };
        }
    }
    let _free = Free(block);
    // SAFETY: promised by the caller.
    unsafe { block.drop_in_place() };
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
            CACHE.with(|cache| {
                (cache.share_batch(class) || cache.free_batches()) && cache.push(class, block)
            })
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
        set_poisoned(block, class, true);
        true
    }

    #[inline]
    fn pop(&self, class: usize) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.free[class].get())?;
        set_poisoned(block.as_ptr(), class, false);
        // SAFETY: `push` wrote the link.
        self.free[class].set(unsafe { block.cast::<*mut u8>().read() });
        self.room.set(self.room.get() + class * STEP);
        Some(block)
    }

    /// Fills an empty list from the shared one, if it can.
    fn refill(&self, class: usize) -> bool {
        let shared = &SHARED[class];
        if shared.len.load(Relaxed) == 0 || self.room.get() < BATCH * class * STEP {
            return false;
        }
        let Some(Batch { first, bytes }) = shared.change(Vec::pop) else { return false };
        self.free[class].set(first);
        self.room.set(self.room.get() - bytes);
        true
    }

    /// Makes room for a block of this size by moving others like it to the shared list, if it can.
    fn share_batch(&self, class: usize) -> bool {
        let (shared, first, room) = (&SHARED[class], self.free[class].get(), self.room.get());
        if shared.len.load(Relaxed) * BATCH * class * STEP >= SHARED_CAPACITY {
            return false;
        }
        let poison = |block: &NonNull<u8>| set_poisoned(block.as_ptr(), class, true);
        let blocks = (0..BATCH).map_while(|_| self.pop(class));
        let Some(last) = blocks.inspect(poison).last() else { return false };
        set_poisoned(last.as_ptr(), class, false);
        // SAFETY: the block is ours. The links from `first` to it are as they were.
        unsafe { last.cast::<*mut u8>().write(ptr::null_mut()) };
        poison(&last);
        shared.change(|batches| batches.push(Batch { first, bytes: self.room.get() - room }));
        true
    }

    /// Frees some blocks of every size, so that a past burst of one size cannot keep the cache.
    fn free_batches(&self) -> bool {
        (0..CLASSES).map(|class| self.release(class, BATCH)).sum::<usize>() > 0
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

impl SharedList {
    fn change<R>(&self, change: impl FnOnce(&mut Vec<Batch>) -> R) -> R {
        let mut batches = self.batches.lock();
        let result = change(&mut batches);
        self.len.store(batches.len(), Relaxed);
        result
    }
}

/// Empties a carrier's cache and the shared lists, and turns the cache on or off. It must be off
/// when the thread ends.
pub(crate) fn reset(enabled: bool) {
    CACHE.with(|cache| {
        cache.empty();
        for (class, shared) in SHARED.iter().enumerate() {
            for batch in shared.change(std::mem::take) {
                cache.free[class].set(batch.first);
                cache.empty();
            }
        }
        cache.room.set(if enabled { CAPACITY } else { 0 });
    });
}

/// Frees some of this OS thread's blocks or the shared ones, and says whether more may remain.
pub(crate) fn free_some() -> bool {
    CACHE.with(|cache| cache.free_batches() || (0..CLASSES).any(|class| cache.refill(class)))
}

/// A small cache for an OS thread that is no carrier. It is turned off when this is dropped.
pub(crate) struct SmallCache(PhantomData<*mut u8>);

impl SmallCache {
    pub(crate) fn new() -> Self {
        CACHE.with(|cache| cache.room.set(cache.room.get().max(SMALL_CAPACITY)));
        Self(PhantomData)
    }
}

impl Drop for SmallCache {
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

    type Block = [usize; 8];

    /// Enough to overflow a small cache into the shared list, and that into the allocator.
    #[test]
    fn blocks_that_pass_between_threads_are_never_handed_out_twice() {
        struct Owned(NonNull<Block>);
        // SAFETY: any OS thread may free a block.
        unsafe impl Send for Owned {}

        let (sender, receiver) = std::sync::mpsc::sync_channel::<Vec<Owned>>(1);
        let consumer = std::thread::spawn(move || {
            let _cache = SmallCache::new();
            for (Owned(block), serial) in receiver.iter().flatten().zip(0..) {
                // SAFETY: the producer wrote the block, and gave it up.
                unsafe {
                    assert_eq!(block.read(), [serial; 8]);
                    free(block);
                }
            }
        });
        let (_cache, mut random, mut serials) =
            (SmallCache::new(), fastrand::Rng::with_seed(1), 0..);
        let make = |serial| {
            let block = allocate::<Block>();
            // SAFETY: the block is fresh, and fits.
            unsafe { block.write([serial; 8]) };
            Owned(block)
        };
        for _ in 0..20 {
            sender.send(serials.by_ref().take(random.usize(..4000)).map(make).collect()).unwrap();
        }
        drop(sender);
        consumer.join().unwrap();
    }

    #[test]
    #[cfg(loomlet_asan)]
    fn a_block_is_poisoned_from_its_free_until_its_reuse() {
        unsafe extern "C" {
            safe fn __asan_address_is_poisoned(address: *const usize) -> i32;
        }
        let is_poisoned = |block: NonNull<Block>| {
            [0, 7].map(|word| {
                __asan_address_is_poisoned(block.as_ptr().cast::<usize>().wrapping_add(word))
            })
        };
        let (_cache, block) = (SmallCache::new(), allocate::<Block>());
        // SAFETY: it was just allocated, and only its address is used afterwards.
        unsafe { free(block) };
        assert_eq!(is_poisoned(block), [1, 1]);
        assert_eq!((allocate::<Block>(), is_poisoned(block)), (block, [0, 0]));
        // SAFETY: it was allocated again.
        unsafe { free(block) };
    }

    #[test]
    fn a_value_is_dropped_in_its_block_which_is_freed_even_if_that_panics() {
        struct PanicsWithAddress(#[expect(dead_code)] Block);
        impl Drop for PanicsWithAddress {
            fn drop(&mut self) {
                std::panic::resume_unwind(Box::new(ptr::from_mut(self).addr()));
            }
        }
        let (_cache, block) = (SmallCache::new(), allocate());
        // SAFETY: the block is fresh, and only its address is used afterwards.
        let ended = std::panic::catch_unwind(|| unsafe {
            block.write(PanicsWithAddress([0; 8]));
            drop_and_free(block);
        });
        assert_eq!(ended.unwrap_err().downcast_ref(), Some(&block.addr().get()));
        let class = class_of(Layout::new::<Block>());
        assert!(
            class
                .is_none_or(|it| CACHE.with(|cache| cache.free[it].get()) == block.as_ptr().cast())
        );
    }

    #[test]
    fn a_cache_that_is_full_of_one_size_takes_another() {
        let _cache = SmallCache::new();
        let layout = layout_of(1);
        CACHE.with(|cache| {
            // SAFETY: each block is new, and allocated with its class's layout.
            unsafe {
                (0..SMALL_CAPACITY / STEP).for_each(|_| _ = cache.push(1, alloc::alloc(layout)));
                free(NonNull::new(alloc::alloc(layout_of(4))).unwrap().cast::<[u8; 4 * STEP]>());
            }
            assert_eq!(cache.release(4, usize::MAX), usize::from(IS_ON));
        });
    }
}
