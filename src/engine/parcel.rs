//! Two smart pointers on the [`recycler`], for things that are made and freed by the thousand.
//!
//! Each is one word. A result of one or two words passes in registers, where a larger one is written
//! in pieces and copied in blocks, which stalls the processor for longer than an allocation takes.
#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::recycler;
use crate::shim::AtomicUsize;
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed};

/// Like a `Box<dyn Any + Send>`. It points to a `Packed<T>` whose label is that of `T`.
pub(crate) struct Parcel(NonNull<&'static Label>);

// SAFETY: it owns a value that is `Send`.
unsafe impl Send for Parcel {}

struct Label {
    contents: TypeId,
    drop: unsafe fn(NonNull<&'static Label>),
}

#[repr(C)]
struct Packed<T> {
    label: &'static Label,
    value: T,
}

impl<T: Any> Packed<T> {
    const LABEL: Label = Label {
        contents: TypeId::of::<T>(),
        // SAFETY: only the parcel's destructor calls this.
        drop: |block| drop(unsafe { Self::unpack(block) }),
    };

    /// # Safety
    ///
    /// `block` is a `Self` from the recycler, and is not used again.
    #[inline]
    unsafe fn unpack(block: NonNull<&'static Label>) -> T {
        let block = block.cast::<Self>();
        // SAFETY: promised by the caller.
        unsafe {
            let value = (&raw const (*block.as_ptr()).value).read();
            recycler::free(block);
            value
        }
    }
}

impl Parcel {
    #[inline]
    pub(crate) fn new<T: Any + Send>(value: T) -> Self {
        let block = recycler::allocate::<Packed<T>>();
        // SAFETY: the block is fresh, and fits.
        unsafe { block.write(Packed { label: &Packed::<T>::LABEL, value }) };
        Self(block.cast())
    }

    #[inline]
    fn label(&self) -> &'static Label {
        // SAFETY: the label is the first field of every `Packed`.
        unsafe { self.0.read() }
    }

    #[inline]
    pub(crate) fn get_mut<T: Any>(&mut self) -> Option<&mut T> {
        // SAFETY: the label says that it is a `Packed<T>`, which this parcel owns.
        (self.label().contents == TypeId::of::<T>())
            .then(|| unsafe { &mut self.0.cast::<Packed<T>>().as_mut().value })
    }

    /// The contents. Panics unless they are a `T`.
    #[inline]
    pub(crate) fn take<T: Any>(mut self) -> T {
        assert!(self.get_mut::<T>().is_some(), "the parcel holds another type");
        // SAFETY: the type was just checked, and the parcel is not dropped.
        unsafe { Packed::unpack(ManuallyDrop::new(self).0) }
    }
}

impl Drop for Parcel {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the label is that of the contents, and this is the last use.
        unsafe { (self.label().drop)(self.0) };
    }
}

/// Like an `Arc<T>`, without weak references.
pub(crate) struct Counted<T>(NonNull<Owned<T>>, PhantomData<T>);

struct Owned<T> {
    owners: AtomicUsize,
    value: T,
}

// SAFETY: as for `Arc`: any owner may use the value, and any may be the one to drop it.
unsafe impl<T: Send + Sync> Send for Counted<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Counted<T> {}
impl<T> Unpin for Counted<T> {}

impl<T> Counted<T> {
    /// `N` owners of `blank`, once `fill` has changed it. A constant that is changed in place is
    /// quicker than a value that is put together on the stack and copied.
    #[inline(always)]
    pub(crate) fn new<const N: usize>(blank: T, fill: impl FnOnce(&mut T)) -> [Self; N] {
        let mut block = recycler::allocate::<Owned<T>>();
        // SAFETY: the block is fresh, fits, and is not shared yet.
        unsafe {
            block.write(Owned { owners: AtomicUsize::from(N), value: blank });
            fill(&mut block.as_mut().value);
        }
        std::array::from_fn(|_| Self(block, PhantomData))
    }

    #[inline]
    fn owned(&self) -> &Owned<T> {
        // SAFETY: this owner is counted.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.owned().value
    }
}

impl<T> Clone for Counted<T> {
    #[inline]
    fn clone(&self) -> Self {
        if self.owned().owners.fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for Counted<T> {
    #[inline]
    fn drop(&mut self) {
        let owners = &self.owned().owners;
        if owners.load(Acquire) == 1 || owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: nobody else is left, and only an owner can make another.
            unsafe {
                self.0.drop_in_place();
                recycler::free(self.0);
            }
        }
    }
}
