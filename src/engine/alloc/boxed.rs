//! A `Box` whose memory comes from the [`block_cache`].
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::engine::alloc::block_cache;

/// Owns a `T`, which must not be zero-sized.
pub(crate) struct CachedBox<T>(NonNull<T>, PhantomData<T>);

// SAFETY: it owns its value, and any OS thread may free a block.
unsafe impl<T: Send> Send for CachedBox<T> {}

impl<T> CachedBox<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        let block = block_cache::allocate::<T>();
        // SAFETY: the block is fresh, and fits.
        unsafe { block.write(value) };
        Self(block, PhantomData)
    }

    #[inline]
    pub(crate) fn into_inner(self) -> T {
        let block = ManuallyDrop::new(self).0;
        // SAFETY: the block holds a `T`, and the box is not dropped, so this is its last use.
        unsafe {
            let value = block.read();
            block_cache::free(block);
            value
        }
    }
}

impl<T> Drop for CachedBox<T> {
    fn drop(&mut self) {
        // SAFETY: the block holds a `T`, and this is its last use.
        unsafe { block_cache::drop_and_free(self.0) };
    }
}
