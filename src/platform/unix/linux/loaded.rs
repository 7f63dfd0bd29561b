//! The executable and the shared libraries, as they lie in memory.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{ptr, slice};

/// An executable or a shared library. It cannot be unloaded while this is borrowed.
pub(super) struct LoadedObject<'a>(&'a libc::dl_phdr_info);

impl LoadedObject<'_> {
    /// Calls `f` with the object that `address` is in, under the loader's lock.
    pub(super) fn at<R>(
        address: usize,
        f: impl FnOnce(&LoadedObject<'_>) -> Option<R>,
    ) -> Option<R> {
        /// Returns whether the search is over.
        type Visit<'a> = &'a mut dyn FnMut(&LoadedObject<'_>) -> bool;

        unsafe extern "C" fn callback(
            info: *mut libc::dl_phdr_info,
            _: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid `info`, and the pointer that it was given below.
            unsafe { (*visit.cast::<Visit<'_>>())(&LoadedObject(&*info)) }.into()
        }

        let (mut f, mut result) = (Some(f), None);
        let mut visit: Visit<'_> = &mut |object| {
            let is_found = object.segment_at(address).is_some();
            if is_found {
                result = f.take().and_then(|f| f(object));
            }
            is_found
        };
        // SAFETY: `visit` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) };
        result
    }

    /// Calls `f` with the object that loomlet is linked into.
    pub(super) fn own<R>(f: impl FnOnce(&LoadedObject<'_>) -> Option<R>) -> Option<R> {
        static IN_OWN_OBJECT: u8 = 1;
        Self::at(ptr::from_ref(&IN_OWN_OBJECT).addr(), f)
    }

    pub(super) fn path(&self) -> PathBuf {
        // SAFETY: the loader gives a C string, which is empty for the executable.
        let name =
            (!self.0.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(self.0.dlpi_name) });
        let name = name.map(CStr::to_bytes).filter(|name| !name.is_empty());
        OsStr::from_bytes(name.unwrap_or(b"/proc/self/exe")).into()
    }

    /// What the loader has added to the addresses in the file.
    pub(super) fn bias(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// The program headers, as they are in the file.
    pub(super) fn segment_headers(&self) -> &[u8] {
        let segments = self.segments();
        // SAFETY: a program header is all integers, with no padding.
        unsafe { slice::from_raw_parts(segments.as_ptr().cast(), size_of_val(segments)) }
    }

    /// Where the calling OS thread's thread-locals are, once it has used one.
    pub(super) fn thread_local_block(&self) -> Option<Range<usize>> {
        let segment = self.segments().iter().find(|it| it.p_type == libc::PT_TLS)?;
        let start = Some(self.0.dlpi_tls_data.addr()).filter(|&start| start != 0)?;
        Some(start..start + segment.p_memsz as usize)
    }

    fn segments(&self) -> &[libc::Elf64_Phdr] {
        // SAFETY: the loader keeps the program headers in memory.
        unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) }
    }

    fn addresses(&self, segment: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias().wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }

    fn segment_at(&self, address: usize) -> Option<&libc::Elf64_Phdr> {
        let mut loaded = self.segments().iter().filter(|it| it.p_type == libc::PT_LOAD);
        loaded.find(|it| self.addresses(it).contains(&address))
    }

    /// The address of the `.eh_frame_hdr` section, which indexes the unwind tables.
    #[cfg(feature = "backtrace")]
    pub(super) fn unwind_index(&self) -> Option<usize> {
        let segment = self.segments().iter().find(|it| it.p_type == libc::PT_GNU_EH_FRAME)?;
        Some(self.addresses(segment).start)
    }

    /// The bytes from `address` to the end of its segment, if that is read-only.
    #[cfg(feature = "backtrace")]
    pub(super) fn bytes_from(&self, address: usize) -> Option<&[u8]> {
        let segment = self.segment_at(address)?;
        let len = self.addresses(segment).end - address;
        // SAFETY: the segment is mapped while `self` is borrowed, and nothing can write to it.
        (segment.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R)
            .then(|| unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), len) })
    }
}
