//! Address space for stacks.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr;

use once_cell::sync::Lazy;

pub(super) static PAGE: Lazy<usize> = Lazy::new(|| {
    // SAFETY: the call takes only an integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
});

/// Fails if a new OS thread would leave the process next to no mappings or address space. std maps
/// a signal stack once the thread runs, and aborts if it cannot.
pub(crate) fn check_room_for_thread() -> io::Result<()> {
    let trial = Mapping::new(4 << 20, 0)?;
    [1, 3, 5, 7].iter().try_for_each(|page| trial.protect(page * *PAGE..(page + 1) * *PAGE, true))
}

fn check(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Private memory that is backed only where it is touched. It hands out addresses, never
/// references: whoever uses one must keep the mapping, and not guard or discard that part.
pub(super) struct Mapping {
    start: *mut c_void,
    len: usize,
}

impl Mapping {
    /// Maps `len` bytes, but only if `headroom` more could be mapped too.
    pub(super) fn new(len: usize, headroom: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        #[cfg(target_os = "linux")]
        let flags = flags | libc::MAP_STACK;
        // SAFETY: the kernel picks an unused range.
        let start = unsafe { libc::mmap(ptr::null_mut(), headroom + len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        if headroom > 0 {
            drop(Self { start, len: headroom });
        }
        let mapping = Self { start: start.wrapping_byte_add(headroom), len };
        // This fails only on kernels without huge pages.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(0..len, libc::MADV_NOHUGEPAGE);
        Ok(mapping)
    }

    /// Lets a new mapping's parts merge again when a guard between them is lifted. Linux merges only
    /// parts that share the record which it makes at a first write, so that must come before a split.
    pub(super) fn rejoinable(self) -> Self {
        // SAFETY: the byte is inside this mapping, which is writable and not in use yet.
        unsafe { self.at(&(self.len - 1..self.len)).cast::<u8>().write_volatile(0) };
        self
    }

    /// Cuts it into parts of `len` bytes, which are unmapped one by one.
    pub(super) fn split(self, len: usize) -> impl Iterator<Item = Self> {
        assert!(self.len.is_multiple_of(len) && len.is_multiple_of(*PAGE));
        let whole = std::mem::ManuallyDrop::new(self);
        (0..whole.len).step_by(len).map(move |at| Self { start: whole.at(&(at..at + len)), len })
    }

    pub(super) fn start(&self) -> usize {
        self.start.expose_provenance()
    }

    /// Makes `part` fault, or usable again. A guard of this kind costs two kernel mappings.
    pub(super) fn protect(&self, part: Range<usize>, guarded: bool) -> io::Result<()> {
        let access = if guarded { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
        // SAFETY: the range is inside this mapping.
        check(unsafe { libc::mprotect(self.at(&part), part.len(), access) })
    }

    /// Gives the pages of `part` back to the kernel. macOS takes them when it needs them.
    pub(super) fn discard(&self, part: Range<usize>) {
        let advice = if cfg!(target_os = "linux") { libc::MADV_DONTNEED } else { libc::MADV_FREE };
        _ = self.advise(part, advice);
    }

    pub(super) fn advise(&self, part: Range<usize>, advice: i32) -> io::Result<()> {
        // SAFETY: the range is inside this mapping.
        check(unsafe { libc::madvise(self.at(&part), part.len(), advice) })
    }

    pub(super) fn at(&self, part: &Range<usize>) -> *mut c_void {
        assert!(part.start <= part.end && part.end <= self.len);
        self.start.wrapping_byte_add(part.start)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range.
        unsafe { libc::munmap(self.start, self.len) };
    }
}
