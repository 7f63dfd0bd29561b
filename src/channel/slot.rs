//! A value that a waiter keeps in its own frame and lends to the channel.
//!
//! Being served then needs no allocation, and noticing it needs no lock.
//!
//! # Invariants
//!
//! 1. While `is_lent` is set there is exactly one [`Loan`], and only it touches the value.
//! 2. A lent slot stays where it is: it is pinned, and dropping it aborts.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::{PhantomData, PhantomPinned};
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::ptr::NonNull;

use crate::shim::AtomicBool;
use crate::shim::Ordering::{Acquire, Relaxed, Release};

pub(super) struct Slot<T> {
    value: UnsafeCell<T>,
    is_lent: AtomicBool,
    _pinned: PhantomPinned,
}

// SAFETY: a shared reference reaches only the atomic.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    #[inline]
    pub(super) fn new(value: T) -> Self {
        let is_lent = AtomicBool::new(false);
        Self { value: UnsafeCell::new(value), is_lent, _pinned: PhantomPinned }
    }

    #[inline]
    pub(super) fn is_lent(&self) -> bool {
        self.is_lent.load(Acquire)
    }

    /// The value, which must not be on loan.
    #[inline]
    pub(super) fn get(self: Pin<&mut Self>) -> &mut T {
        assert!(!self.is_lent(), "a channel's slot was used while on loan");
        // SAFETY: invariant 1: there is no loan, and making one needs this exclusive borrow.
        unsafe { &mut *self.value.get() }
    }

    #[inline]
    pub(super) fn lend(self: Pin<&mut Self>) -> Loan<T> {
        assert!(!self.is_lent(), "a channel's slot was lent twice");
        self.is_lent.store(true, Relaxed);
        Loan(NonNull::from(&*self), PhantomData)
    }
}

impl<T> Drop for Slot<T> {
    #[inline]
    fn drop(&mut self) {
        if self.is_lent() {
            std::process::abort();
        }
    }
}

/// Sole use of a [`Slot`], until this is dropped. It can write, so it is invariant in `T`.
pub(super) struct Loan<T>(NonNull<Slot<T>>, PhantomData<*mut T>);

// SAFETY: invariant 1: it stands for an exclusive reference to the value.
unsafe impl<T: Send> Send for Loan<T> {}

impl<T> Deref for Loan<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: invariants 1 and 2.
        unsafe { &*(*self.0.as_ptr()).value.get() }
    }
}

impl<T> DerefMut for Loan<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: invariants 1 and 2.
        unsafe { &mut *(*self.0.as_ptr()).value.get() }
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: invariant 2. This store is the last touch, and borrows only the atomic.
        unsafe { &(*self.0.as_ptr()).is_lent }.store(false, Release);
    }
}
