//! The stack that signal handlers run on.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::{io, ptr};

use super::memory::Mapping;

/// A stack for this OS thread's signal handlers, which cannot run on one that has overflowed.
pub(crate) struct SignalStack {
    previous: libc::stack_t,
    memory: ManuallyDrop<Mapping>,
}

impl SignalStack {
    const SIZE: usize = 256 << 10;
    const GUARD: usize = 64 << 10;

    pub(crate) fn install() -> io::Result<Self> {
        let memory = Mapping::new(Self::GUARD + Self::SIZE, 0)?;
        memory.protect(0..Self::GUARD, true)?;
        let start = ptr::with_exposed_provenance_mut(memory.start() + Self::GUARD);
        let ours = libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: Self::SIZE };
        let mut previous = ours;
        // SAFETY: the memory stays mapped until `drop` has put the previous stack back.
        if unsafe { libc::sigaltstack(&raw const ours, &raw mut previous) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if previous.ss_flags & libc::SS_DISABLE != 0 {
            // macOS checks the size even of a stack that is being turned off.
            previous.ss_size = Self::SIZE;
        }
        Ok(Self { previous, memory: ManuallyDrop::new(memory) })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let mut current = self.previous;
        // SAFETY: this value is not `Send`. std takes any signal stack away before it frees its own,
        // so while ours is still in place the previous one is still mapped. The memory is unmapped
        // only if no handler is running on it, and is not used again.
        unsafe {
            libc::sigaltstack(ptr::null(), &raw mut current);
            if current.ss_sp.addr() == self.memory.start() + Self::GUARD {
                // A handler that calls `exit` destroys the thread's thread-locals on this stack.
                if current.ss_flags & libc::SS_ONSTACK != 0 {
                    return;
                }
                libc::sigaltstack(&raw const self.previous, ptr::null_mut());
            }
            ManuallyDrop::drop(&mut self.memory);
        }
    }
}
