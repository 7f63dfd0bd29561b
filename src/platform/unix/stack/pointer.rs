//! The saved stack pointer, which tells a trim how much of a stack is in use.
//!
//! ```text
//! | guard | unused ... | margin | frames ... | saved pointer | owner |
//! floor                                      top
//! ```
//!
//! # Invariants
//!
//! 1. The word at a stack's top is zero while code runs on it.
//! 2. If the word is an address in the stack, nothing below that address less [`MARGIN`] is in use.
//!    Any other value says nothing, as when a thread parks on a stack that is not loomlet's.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use super::Stack;
use crate::platform::bounds::{Bounds, GUARD};
use crate::platform::os::memory::PAGE;

/// The bytes above a stack's top that hold the word and the owner. A top must be aligned to 16.
pub(super) const ROOM: usize = 16;
/// Covers the frames of the switch itself, and the red zone. They are largest without optimisation,
/// and larger still with a sanitizer's padding.
const MARGIN: usize = if cfg!(loomlet_asan) { 8192 } else { 2048 };
/// More than the copies that those frames hold of a value that passes through the switch.
const COPIES: usize = 16;
/// Set in the word once the pages below it have been discarded.
const TRIMMED: usize = 1;

/// The part of a suspended or idle stack that is in use.
pub(super) struct InUse {
    /// The address of its lowest page.
    pub(super) from: usize,
    /// How many pages its frames reach beyond the first.
    pub(super) extra_pages: usize,
    /// Whether nothing has run on the stack since the pages below were discarded.
    pub(super) is_trimmed: bool,
}

impl Bounds {
    /// Calls `switch`, and lets the pages below the caller's frame be discarded until it returns.
    ///
    /// # Safety
    ///
    /// These are the bounds of the stack on loan that the caller's thread last switched to, or the
    /// default for an OS thread's own. `switch` is one call of corosensei's `suspend` or `resume`,
    /// and the types that pass through it take `passed_bytes` together.
    #[inline(always)]
    pub(crate) unsafe fn switch_away<R>(
        self,
        passed_bytes: usize,
        switch: impl FnOnce() -> R,
    ) -> R {
        let pointer = stack_pointer();
        let mut elsewhere = 0;
        let word = if pointer <= self.top { self.word() } else { &raw mut elsewhere };
        // SAFETY: the stack is on loan, so it is mapped, and the word is no part of any frame.
        unsafe {
            word.write_volatile(pointer.saturating_sub(COPIES * passed_bytes));
            let result = switch();
            word.write_volatile(0);
            result
        }
    }

    /// What is in use, unless that is not known.
    ///
    /// # Safety
    ///
    /// The stack is mapped, and belongs to this OS thread.
    pub(super) unsafe fn in_use(self) -> Option<InUse> {
        // SAFETY: promised by the caller.
        let word = unsafe { self.word().read_volatile() };
        let pointer = word & !TRIMMED;
        (self.floor + GUARD..=self.top).contains(&pointer).then(|| InUse {
            from: (pointer - MARGIN) / *PAGE * *PAGE,
            extra_pages: (self.top - pointer) / *PAGE,
            is_trimmed: word & TRIMMED != 0,
        })
    }

    /// # Safety
    ///
    /// As for [`in_use`](Self::in_use).
    pub(super) unsafe fn owner(self) -> u32 {
        // SAFETY: promised by the caller.
        unsafe { self.word().add(1).read() as u32 }
    }

    /// # Safety
    ///
    /// As for [`in_use`](Self::in_use).
    pub(super) unsafe fn note_trimmed(self) {
        // SAFETY: promised by the caller.
        unsafe { self.save(self.word().read_volatile() | TRIMMED) };
    }

    /// # Safety
    ///
    /// As for [`in_use`](Self::in_use), and `word` keeps the invariants.
    #[inline(always)]
    unsafe fn save(self, word: usize) {
        // SAFETY: promised by the caller.
        unsafe { self.word().write_volatile(word) };
    }

    #[inline(always)]
    fn word(self) -> *mut usize {
        ptr::with_exposed_provenance_mut(self.top)
    }
}

impl Stack {
    #[inline]
    pub(super) fn note_in_use(&self, owner: u32) {
        // SAFETY: a `Stack` is mapped, and zero claims nothing.
        unsafe {
            self.bounds.save(0);
            self.bounds.word().add(1).write(owner as usize);
        }
    }

    #[inline]
    pub(super) fn note_empty(&self) {
        // SAFETY: a `Stack` is mapped, and a coroutine gives its own up only once it has ended.
        unsafe { self.bounds.save(self.bounds.top) };
    }
}

/// The stack pointer of the caller's frame.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn stack_pointer() -> usize {
    // The compiler may set a frame up late, but not after its first use of a local's address.
    let local = MaybeUninit::<usize>::uninit();
    let mut pointer = local.as_ptr().addr();
    // SAFETY: it only copies a register.
    unsafe { std::arch::asm!("mov {}, rsp", inout(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}

/// An address just below the caller's frame.
#[cfg(not(target_arch = "x86_64"))]
#[inline(never)]
fn stack_pointer() -> usize {
    let local = MaybeUninit::<usize>::uninit();
    std::hint::black_box(local.as_ptr()).addr()
}
