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

/// Maps address space that cannot be accessed yet.
///
/// # Safety
///
/// With `MAP_FIXED`, the caller owns the range and nothing in it is in use.
unsafe fn reserve(at: *mut c_void, len: usize, flags: i32) -> io::Result<*mut c_void> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    #[cfg(target_os = "linux")]
    let flags = flags | libc::MAP_STACK;
    // SAFETY: promised by the caller.
    match unsafe { libc::mmap(at, len, libc::PROT_NONE, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start),
    }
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
        // SAFETY: the kernel picks an unused range.
        let start = unsafe { reserve(ptr::null_mut(), headroom + len, 0)? };
        let whole = Self { start, len: headroom + len };
        whole.make_usable(0..whole.len, false)?;
        std::mem::forget(whole);
        if headroom > 0 {
            drop(Self { start, len: headroom });
        }
        Ok(Self { start: start.wrapping_byte_add(headroom), len })
    }

    /// Maps `part` afresh, which frees its pages, guards and page tables. After an error it must
    /// not be used again.
    pub(super) fn remap(&self, part: Range<usize>) -> io::Result<()> {
        let was_locked = self.is_locked(&part);
        // SAFETY: the range is inside this mapping.
        unsafe { reserve(self.at(&part), part.len(), libc::MAP_FIXED)? };
        self.make_usable(part, was_locked)
    }

    /// Under `mlockall` the kernel backs all of a mapping as soon as it is writable, unless it has
    /// been told by then to wait for each page's first use.
    fn make_usable(&self, part: Range<usize>, must_lock: bool) -> io::Result<()> {
        if must_lock || self.is_locked(&part) {
            self.lock_on_fault();
        }
        // This fails only on kernels without huge pages.
        #[cfg(target_os = "linux")]
        let _ = self.advise(part.clone(), libc::MADV_NOHUGEPAGE);
        self.protect(part, false)
    }

    /// Lets the pieces of a new `part` merge again when a guard between them is lifted. Linux merges
    /// only pieces that share the `anon_vma` which it makes at a first write, so that must come
    /// before a split.
    pub(super) fn make_rejoinable(&self, part: Range<usize>) {
        let last_page = part.end - *PAGE..part.end;
        // SAFETY: the byte is inside this mapping, and is writable and not in use yet.
        unsafe { self.at(&last_page).cast::<u8>().write_volatile(0) };
        self.discard(last_page);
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

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Makes `part` fault, or usable again. A guard of this kind costs two kernel mappings.
    pub(super) fn protect(&self, part: Range<usize>, guarded: bool) -> io::Result<()> {
        let access = if guarded { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
        // SAFETY: the range is inside this mapping.
        check(unsafe { libc::mprotect(self.at(&part), part.len(), access) })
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
