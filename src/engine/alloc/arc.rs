//! An `Arc` whose memory comes from the [`block_cache`].
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use super::block_cache;
use crate::shim::AtomicUsize;
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed};

/// Like an `Arc<T>`, without weak references.
pub(crate) struct CachedArc<T>(NonNull<Owned<T>>, PhantomData<T>);

struct Owned<T> {
    owners: AtomicUsize,
    value: T,
}

// SAFETY: as for `Arc`: any owner may use the value, and any may be the one to drop it.
unsafe impl<T: Send + Sync> Send for CachedArc<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for CachedArc<T> {}
impl<T> Unpin for CachedArc<T> {}

impl<T> CachedArc<T> {
    /// `N` owners of `blank`, once `fill` has changed it. A constant that is changed in place is
    /// quicker than a value that is put together on the stack and copied.
    #[inline(always)]
    pub(crate) fn new<const N: usize>(blank: T, fill: impl FnOnce(&mut T)) -> [Self; N] {
        let mut block = block_cache::allocate::<Owned<T>>();
        // SAFETY: the block is fresh, fits, and is not shared yet.
        unsafe {
            block.write(Owned { owners: AtomicUsize::from(N), value: blank });
            fill(&mut block.as_mut().value);
        }
        std::array::from_fn(|_| Self(block, PhantomData))
    }

    /// The value, if this is its only owner.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if self.owned().owners.load(Acquire) != 1 {
            return None;
        }
        // SAFETY: nobody else is left, and this owner cannot make another while it is borrowed.
        // `Acquire` orders the former owners' accesses before this one.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    #[inline]
    fn owned(&self) -> &Owned<T> {
        // SAFETY: this owner is counted.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for CachedArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.owned().value
    }
}

impl<T> Clone for CachedArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        if self.owned().owners.fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for CachedArc<T> {
    #[inline]
    fn drop(&mut self) {
        let owners = &self.owned().owners;
        if owners.load(Acquire) == 1 || owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: nobody else is left, and only an owner can make another. Both reads of the
            // count acquire, which orders the former owners' accesses before this.
            unsafe { block_cache::drop_and_free(self.0) };
        }
    }
}
