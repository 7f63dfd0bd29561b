//! Reading the ELF symbol table of the executable or shared library that loomlet is part of.
//!
//! A large program has a million symbols, and this runs at start-up in debug builds too. So the file
//! is read in chunks, and the loops that see every symbol use only indexing.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::platform::os::loaded::LoadedObject;

const CHUNK: usize = 8192 * SYMBOL_SIZE;
const LONGEST_NAME: usize = 4096;

const FILE_HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: usize = 64;
const SYMBOL_SIZE: usize = 24;
const SHT_SYMTAB: usize = 2;
const STT_FUNC: u8 = 2;
const STT_TLS: u8 = 6;

/// A mangled name, and the addresses of a function or the offsets of a thread-local.
pub(crate) type Symbol = (String, Range<usize>);

pub(crate) struct SymbolTable {
    file: File,
    /// Where the symbols and their names are in the file.
    symbols: Range<usize>,
    names: Range<usize>,
    /// What the loader has added to each address.
    bias: usize,
}

/// Reads a little-endian field of a header or a symbol.
fn field(bytes: &[u8], at: Range<usize>) -> usize {
    bytes[at].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

fn read(file: &File, at: Range<usize>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; at.len()];
    file.read_exact_at(&mut bytes, at.start as u64).ok().map(|()| bytes)
}

impl SymbolTable {
    /// `None` if the file is stripped, cannot be read, or has changed since it was loaded.
    pub(crate) fn open() -> Option<Self> {
        let (path, bias, segments) =
            LoadedObject::own(|it| Some((it.path(), it.bias(), it.segment_headers().to_vec())))?;
        let file = File::open(path).ok()?;
        let header = read(&file, 0..FILE_HEADER_SIZE)?;
        let (segments_at, sections_at) = (field(&header, 32..40), field(&header, 40..48));
        if read(&file, segments_at..segments_at.checked_add(segments.len())?)? != segments {
            return None;
        }
        let sections_len = field(&header, 60..62) * SECTION_HEADER_SIZE;
        let sections = read(&file, sections_at..sections_at.checked_add(sections_len)?)?;
        let sections = || sections.chunks_exact(SECTION_HEADER_SIZE);
        let symbols = sections().find(|section| field(section, 4..8) == SHT_SYMTAB)?;
        let names = sections().nth(field(symbols, 40..44))?;
        let extent = |section| {
            let start = field(section, 24..32);
            Some(start..start.checked_add(field(section, 32..40))?)
        };
        Some(Self { symbols: extent(symbols)?, names: extent(names)?, file, bias })
    }

    /// Every thread-local, with its offsets in the [block](super::ThreadLocalBlock).
    pub(crate) fn thread_locals(&self) -> Option<Vec<Symbol>> {
        let with_name = |(name, offsets): (usize, _)| {
            let start = self.names.start + name;
            let bytes = read(&self.file, start..self.names.end.min(start + LONGEST_NAME))?;
            Some((first_name(&bytes), offsets))
        };
        self.symbols(STT_TLS, &[true; _])?.into_iter().map(with_name).collect()
    }

    /// The functions whose mangled names contain one of `parts`.
    pub(crate) fn functions(&self, parts: &[&str]) -> Option<Vec<Symbol>> {
        let mut names = self.names_containing(parts)?;
        names.sort_unstable();
        let mut filter = Box::new([false; _]);
        names.iter().for_each(|(offset, _)| filter[offset & 0xffff] = true);
        let with_name = |(name, Range { start, end }): (usize, Range<usize>)| {
            let index = names.binary_search_by_key(&name, |(offset, _)| *offset).ok()?;
            Some((names[index].1.clone(), self.bias + start..self.bias + end))
        };
        Some(self.symbols(STT_FUNC, &filter)?.into_iter().filter_map(with_name).collect())
    }

    /// The name's offset and the extent of each symbol of a kind, if `filter` admits the low 16 bits
    /// of that offset.
    fn symbols(&self, kind: u8, filter: &[bool; 1 << 16]) -> Option<Vec<(usize, Range<usize>)>> {
        let mut found = Vec::new();
        for start in self.symbols.clone().step_by(CHUNK) {
            let chunk = read(&self.file, start..self.symbols.end.min(start + CHUNK))?;
            let (chunk, mut at) = (&chunk[..], 0);
            while at + SYMBOL_SIZE <= chunk.len() {
                if chunk[at + 4] & 0xf == kind
                    && filter[chunk[at] as usize | (chunk[at + 1] as usize) << 8]
                {
                    let (symbol, value) = (&chunk[at..], field(&chunk[at..], 8..16));
                    found.push((
                        field(symbol, 0..4),
                        value..value.checked_add(field(symbol, 16..24))?,
                    ));
                }
                at += SYMBOL_SIZE;
            }
        }
        Some(found)
    }

    /// The names that contain one of `parts`, with their offsets.
    fn names_containing(&self, parts: &[&str]) -> Option<Vec<(usize, String)>> {
        let after_last_nul = |bytes: &[u8]| bytes.iter().rposition(|&it| it == 0).map(|it| it + 1);
        let (mut found, mut start) = (Vec::new(), self.names.start);
        while start < self.names.end {
            let mut chunk = read(&self.file, start..self.names.end.min(start + CHUNK))?;
            // A name that is cut off is read again with the next chunk.
            chunk.truncate(after_last_nul(&chunk).unwrap_or(chunk.len()));
            for part in parts {
                let mut from = 0;
                while let Some(hit) = find(&chunk[from..], part.as_bytes()) {
                    let name = after_last_nul(&chunk[..from + hit]).unwrap_or(0);
                    found.push((start - self.names.start + name, first_name(&chunk[name..])));
                    from += hit + part.len();
                }
            }
            start += chunk.len();
        }
        Some(found)
    }
}

fn first_name(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).map(|it| it.to_string_lossy().into()).unwrap_or_default()
}

/// libc's search is fast in a debug build too.
fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    // SAFETY: both slices are valid for their lengths.
    let hit =
        unsafe { libc::memmem(text.as_ptr().cast(), text.len(), part.as_ptr().cast(), part.len()) };
    (!hit.is_null()).then(|| hit.addr() - text.as_ptr().addr())
}
