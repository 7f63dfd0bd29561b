//! Address space for stacks, and the two ways to put a guard in it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr;

use once_cell::sync::Lazy;

/// Linux 6.13: makes pages fault without splitting their mapping.
const MADV_GUARD_INSTALL: i32 = 102;

/// Linux 6.15: stands for the calling thread.
const PIDFD_SELF: i32 = -10_000;

pub(super) static PAGE: Lazy<usize> = Lazy::new(|| {
    // SAFETY: the call takes only an integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
});

/// Whether guards can lie inside a mapping. Emulators accept advice that they ignore, so the probe
/// also checks that the guard faults.
pub(super) static INLINE_GUARDS: Lazy<bool> = Lazy::new(|| {
    Mapping::new(*PAGE, 0).is_ok_and(|probe| {
        probe.install_guard(0..*PAGE).is_ok()
            && probe
                .advise(0..*PAGE, libc::MADV_POPULATE_READ)
                .is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
    })
});

/// How many mappings the kernel allows a process.
pub(super) fn mapping_limit() -> usize {
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(65_530)
}

/// Hints that the cache line at `address` will be used soon. Any address will do.
#[inline(always)]
pub(super) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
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
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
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
        _ = mapping.advise(0..len, libc::MADV_NOHUGEPAGE);
        Ok(mapping)
    }

    pub(super) fn start(&self) -> usize {
        self.start.expose_provenance()
    }

    /// Makes `part` fault for good. Needs [`INLINE_GUARDS`].
    pub(super) fn install_guard(&self, part: Range<usize>) -> io::Result<()> {
        self.advise(part, MADV_GUARD_INSTALL)
    }

    /// Installs many guards and backs many pages with two system calls, which costs less than a call
    /// and a fault for each. It needs Linux 6.15, and returns whether the guards are all in place.
    pub(super) fn prepare(&self, guards: &[Range<usize>], pages: &[Range<usize>]) -> bool {
        self.advise_each(guards, MADV_GUARD_INSTALL) && {
            self.advise_each(pages, libc::MADV_POPULATE_WRITE);
            true
        }
    }

    fn advise_each(&self, parts: &[Range<usize>], advice: i32) -> bool {
        let vector =
            |part: &Range<usize>| libc::iovec { iov_base: self.at(part), iov_len: part.len() };
        let vectors: Vec<_> = parts.iter().map(vector).collect();
        // SAFETY: the ranges are inside this mapping, and the call reaches only this process.
        let done = unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                PIDFD_SELF,
                vectors.as_ptr(),
                vectors.len(),
                advice,
                0,
            )
        };
        usize::try_from(done) == Ok(parts.iter().map(Range::len).sum())
    }

    /// Makes `part` fault, or usable again. A guard of this kind costs two kernel mappings.
    pub(super) fn protect(&self, part: Range<usize>, guarded: bool) -> io::Result<()> {
        let access = if guarded { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
        // SAFETY: the range is inside this mapping.
        check(unsafe { libc::mprotect(self.at(&part), part.len(), access) })
    }

    /// Gives the pages of `part` back to the kernel. Guards stay.
    pub(super) fn discard(&self, part: Range<usize>) {
        _ = self.advise(part, libc::MADV_DONTNEED);
    }

    fn advise(&self, part: Range<usize>, advice: i32) -> io::Result<()> {
        // SAFETY: the range is inside this mapping.
        check(unsafe { libc::madvise(self.at(&part), part.len(), advice) })
    }

    fn at(&self, part: &Range<usize>) -> *mut c_void {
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
