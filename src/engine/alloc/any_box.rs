//! A `Box<dyn Any>` whose memory comes from the [`block_cache`].
//!
//! It is one word. A result of one or two words passes in registers, where a larger one is written
//! in pieces and copied in blocks, which stalls the processor for longer than an allocation takes.
#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::engine::alloc::block_cache;

/// Like a `Box<dyn Any + Send>`. It points to a `Packed<T>` whose vtable is that of `T`.
pub(crate) struct AnyBox(NonNull<&'static VTable>);

// SAFETY: it owns a value that is `Send`.
unsafe impl Send for AnyBox {}

struct VTable {
    contents: TypeId,
    drop: unsafe fn(NonNull<&'static VTable>),
}

#[repr(C)]
struct Packed<T> {
    vtable: &'static VTable,
    value: T,
}

impl<T: Any> Packed<T> {
    const VTABLE: VTable = VTable {
        contents: TypeId::of::<T>(),
        // SAFETY: only the destructor of `AnyBox` calls this, with a block that was allocated for a
        // `Self`, holds one, and is not used again.
        drop: |block| unsafe { block_cache::drop_and_free(block.cast::<Self>()) },
    };
}

impl AnyBox {
    #[inline]
    pub(crate) fn new<T: Any + Send>(value: T) -> Self {
        let block = block_cache::allocate::<Packed<T>>();
        // SAFETY: the block is fresh, and fits.
        unsafe { block.write(Packed { vtable: &Packed::<T>::VTABLE, value }) };
        Self(block.cast())
    }

    #[inline]
    fn vtable(&self) -> &'static VTable {
        // SAFETY: the vtable is the first field of every `Packed`.
        unsafe { self.0.read() }
    }

    /// Where the contents are, if they are a `T`.
    #[inline]
    fn packed<T: Any>(&self) -> Option<NonNull<Packed<T>>> {
        (self.vtable().contents == TypeId::of::<T>()).then_some(self.0.cast())
    }

    #[inline]
    pub(crate) fn get_mut<T: Any>(&mut self) -> Option<&mut T> {
        // SAFETY: this box owns the block, and is borrowed mutably.
        self.packed().map(|mut packed| unsafe { &mut packed.as_mut().value })
    }

    /// The contents. Panics unless they are a `T`.
    #[inline]
    pub(crate) fn take<T: Any>(self) -> T {
        let packed = self.packed::<T>().expect("the box holds another type");
        std::mem::forget(self);
        // SAFETY: `packed` checked that the block holds a `T`, and the box that owned it is gone.
        unsafe {
            let value = (&raw const (*packed.as_ptr()).value).read();
            block_cache::free(packed);
            value
        }
    }
}

impl Drop for AnyBox {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the vtable is that of the contents, and this is the last use.
        unsafe { (self.vtable().drop)(self.0) };
    }
}

/// Like a `Box<dyn Any + Send + Sync>`.
pub(crate) struct SyncAnyBox(AnyBox, PhantomData<dyn Any + Send + Sync>);

// SAFETY: it is only made from values that are `Sync`.
unsafe impl Sync for SyncAnyBox {}

impl SyncAnyBox {
    #[inline]
    pub(crate) fn new<T: Any + Send + Sync>(value: T) -> Self {
        Self(AnyBox::new(value), PhantomData)
    }

    #[inline]
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        // SAFETY: this box owns the block, and nothing borrows it mutably.
        self.0.packed().map(|packed| unsafe { &packed.as_ref().value })
    }
}
