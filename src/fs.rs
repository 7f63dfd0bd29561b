//! Files, whose calls run in [`blocking`] and so free the carrier.
//!
//! Each call is a trip to another OS thread. Wrap a [`File`] in a buffer, and put a run of small
//! calls, or any that is missing here, in one `blocking` closure with [`std::fs`].
//!
//! ```
//! let path = std::env::temp_dir().join(format!("greeting-{}", std::process::id()));
//! loomlet::fs::write(&path, "hello")?;
//! assert_eq!(loomlet::fs::read_to_string(&path)?, "hello");
//! loomlet::blocking(|| std::fs::remove_file(&path))??;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # Cancellation
//!
//! A call that has started always finishes. Opening a file, reading from one, and the functions that
//! read or write a whole file fail in a cancelled region, having done nothing.
//!
//! Every other call on an open [`File`] ignores cancellation: writing, seeking, syncing, `set_len`
//! and `metadata`. Buffers, compressors and archives make those calls in their destructors, where an
//! error would be discarded along with the data. So a long loop that only writes should call
//! [`check_cancelled`](crate::check_cancelled).

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::panic::Location;
use std::path::Path;

use crate::blocking::{blocking, blocking_at};
use crate::shield;

/// Reads a whole file.
#[track_caller]
#[doc(alias = "readAllBytes")]
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let path = path.as_ref();
    blocking(|| fs::read(path))?
}

/// Reads a whole file of UTF-8.
#[track_caller]
#[doc(alias = "readString")]
pub fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    let path = path.as_ref();
    blocking(|| fs::read_to_string(path))?
}

/// Creates or replaces a file.
#[track_caller]
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    blocking(|| fs::write(path, contents))?
}

/// An open file, like [`std::fs::File`], which it converts from and to. It is closed in place when
/// dropped.
///
/// # Cancellation
///
/// It stops a read that has not started, and never a write; the [module](self#cancellation) says why.
#[derive(Debug)]
pub struct File(fs::File);

impl File {
    /// Opens a file for reading.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true))
    }

    /// Creates or empties a file, and opens it for writing.
    #[track_caller]
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().write(true).create(true).truncate(true))
    }

    /// Opens a file as `options` say.
    #[track_caller]
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> io::Result<Self> {
        let path = path.as_ref();
        blocking(|| options.open(path))?.map(Self)
    }

    /// Its size, times and permissions.
    #[track_caller]
    pub fn metadata(&self) -> io::Result<Metadata> {
        uncancellable(|| self.0.metadata())
    }

    /// Cuts it short, or pads it with zeros.
    #[track_caller]
    pub fn set_len(&self, bytes: u64) -> io::Result<()> {
        uncancellable(|| self.0.set_len(bytes))
    }

    /// Waits until its contents and metadata are on the disk.
    #[track_caller]
    pub fn sync_all(&self) -> io::Result<()> {
        uncancellable(|| self.0.sync_all())
    }

    /// Waits until its contents are on the disk.
    #[track_caller]
    pub fn sync_data(&self) -> io::Result<()> {
        uncancellable(|| self.0.sync_data())
    }
}

impl From<fs::File> for File {
    fn from(file: fs::File) -> Self {
        Self(file)
    }
}

impl From<File> for fs::File {
    fn from(file: File) -> Self {
        file.0
    }
}

#[track_caller]
fn cancellable<T: Send>(call: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    blocking(call)?
}

/// Makes `call` whatever happens: if the OS gives the pool no thread, it runs on the carrier.
#[track_caller]
fn uncancellable<T: Send>(mut call: impl FnMut() -> io::Result<T> + Send) -> io::Result<T> {
    let site = Location::caller();
    shield(|| blocking_at(site, &mut call)).unwrap_or_else(|_| call())
}

/// Methods that make the same call on std's file, each in one trip.
macro_rules! offload {
    ($run:ident: $(fn $name:ident($argument:ident: $type:ty) -> $output:ty;)*) => {$(
        #[track_caller]
        fn $name(&mut self, $argument: $type) -> io::Result<$output> {
            $run(|| (&self.0).$name($argument))
        }
    )*};
}

macro_rules! io_traits {
    ($($file:ty),*) => {$(
        impl Read for $file {
            offload! { cancellable:
                fn read(buffer: &mut [u8]) -> usize;
                fn read_vectored(buffers: &mut [IoSliceMut<'_>]) -> usize;
                fn read_to_end(buffer: &mut Vec<u8>) -> usize;
                fn read_to_string(buffer: &mut String) -> usize;
            }
        }

        impl Write for $file {
            offload! { uncancellable:
                fn write(bytes: &[u8]) -> usize;
                fn write_vectored(slices: &[IoSlice<'_>]) -> usize;
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        impl Seek for $file {
            offload!(uncancellable: fn seek(position: SeekFrom) -> u64;);
        }
    )*};
}

io_traits!(File, &File);
