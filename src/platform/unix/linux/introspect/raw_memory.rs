//! Reading memory that belongs to other code: the frames on a stack, and the block of thread-locals.
//!
//! Such words may be padding, or be borrowed mutably, so they are read with assembly.
#![allow(unsafe_code)]

use std::arch::asm;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use crate::platform::Bounds;
use crate::platform::os::loaded::LoadedObject;
use crate::platform::walk::Frame;

/// # Safety
///
/// The word at `address` is mapped.
#[inline(always)]
unsafe fn read_word(address: usize) -> usize {
    let word;
    // SAFETY: promised by the caller.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    word
}

/// The part of a stack between a function that is running and the stack's top.
#[derive(Clone, Copy)]
pub(crate) struct LiveStack {
    /// That function's frame.
    pub(crate) innermost: Frame,
    /// How many bytes can be read. It is zero if the function is on some other library's stack.
    len: usize,
}

impl LiveStack {
    /// `bounds` is that of the stack that the caller's context is running on, and is empty for an OS
    /// thread's own. If the address `root` is on that stack, what lies above it is left out.
    #[inline(always)]
    pub(crate) fn here(bounds: Bounds, root: usize) -> Self {
        let bounds = if bounds.top == 0 { os_stack_bounds() } else { bounds.floor..bounds.top };
        let (pc, sp, fp): (usize, usize, usize);
        // SAFETY: these only copy registers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "lea {}, [rip]", "mov {}, rsp", "mov {}, rbp",
                out(reg) pc, out(reg) sp, out(reg) fp, options(nomem, preserves_flags),
            );
            // Clobbering the link register makes the compiler save it on the stack first.
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adr {}, .", "mov {}, sp", "mov {}, x29",
                out(reg) pc, out(reg) sp, out(reg) fp, out("lr") _, options(nomem, preserves_flags),
            );
        }
        let top = if sp < root && root < bounds.end { root } else { bounds.end };
        let len = if bounds.start <= sp && sp < top { (top - sp) & !7 } else { 0 };
        Self { innermost: Frame { pc, sp, fp }, len }
    }

    /// The word at `address`, if that is in this part of the stack.
    #[inline(always)]
    pub(crate) fn word_at(&self, address: usize) -> Option<usize> {
        if address.wrapping_sub(self.innermost.sp) >= self.len {
            return None;
        }
        // SAFETY: a stack that is in use is mapped from its pointer to its top.
        let word = unsafe { read_word(address & !7) };
        // AArch64 may keep a signature in the top bits of a return address.
        Some(if cfg!(target_arch = "aarch64") { word & ((1 << 48) - 1) } else { word })
    }
}

/// The bounds of the calling OS thread's own stack, or an empty range.
#[inline(never)]
fn os_stack_bounds() -> Range<usize> {
    thread_local!(static BOUNDS: Range<usize> = ask_for_stack_bounds());
    BOUNDS.with(Range::clone)
}

fn ask_for_stack_bounds() -> Range<usize> {
    let (mut attributes, mut floor, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if the first call has initialised them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut floor, &raw mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    floor.addr()..floor.addr() + size
}

/// The calling OS thread's copy of the thread-locals in the [symbol table](super::symbol_table).
pub(crate) struct ThreadLocalBlock(Range<usize>, PhantomData<*const ()>);

impl ThreadLocalBlock {
    pub(crate) fn current() -> Self {
        Self(LoadedObject::own(|it| it.thread_local_block()).unwrap_or_default(), PhantomData)
    }

    /// The aligned word that holds the byte at `offset`, or zero beyond the block.
    #[inline(always)]
    pub(crate) fn word(&self, offset: usize) -> usize {
        if offset < self.0.end - self.0.start {
            // SAFETY: the block lasts as long as its OS thread, which this value cannot leave.
            unsafe { read_word((self.0.start + offset) & !7) }
        } else {
            0
        }
    }
}
