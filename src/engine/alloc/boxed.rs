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
        // SAFETY: the box is not dropped, so this is its last use.
        unsafe { ManuallyDrop::new(self).take() }
    }

    /// # Safety
    ///
    /// The box is not used again.
    #[inline]
    unsafe fn take(&mut self) -> T {
        // SAFETY: the block holds a `T`, and the caller promises that nothing reads it later.
        unsafe {
            let value = self.0.read();
            block_cache::free(self.0);
            value
        }
    }
}

impl<T> Drop for CachedBox<T> {
    fn drop(&mut self) {
        // SAFETY: this is the last use.
        drop(unsafe { self.take() });
    }
}
