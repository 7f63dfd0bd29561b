//! What the process holds between rounds, which must not grow with their number.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, fs};

/// Idle pools, and the caches of freed blocks, which are off under the sanitizer.
const HEAP_SLACK: usize = if cfg!(loomlet_asan) { 2 << 20 } else { 16 << 20 };
/// Stacks that are kept for reuse, and what `malloc` keeps. A sanitizer keeps far more.
const RESIDENT_SLACK: usize = if cfg!(loomlet_asan) { 4 << 30 } else { 128 << 20 };
/// The pollers of the default runtime's carriers, and the one that OS threads share.
const DESCRIPTOR_SLACK: usize = 12;

static HEAP: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: promised by the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: promised by the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

pub struct Usage {
    heap: usize,
    /// This and the descriptors read as zero except on Linux.
    resident: usize,
    descriptors: usize,
}

impl Usage {
    pub fn now() -> Self {
        let heap = HEAP.load(Relaxed);
        // Under Wine, `/proc` would count Wine's own descriptors, several for each OS thread.
        if !cfg!(target_os = "linux") {
            return Self { heap, resident: 0, descriptors: 0 };
        }
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kib = line.map_or(0, |line| line.trim_end_matches("kB").trim().parse().unwrap());
        Self {
            heap,
            resident: kib << 10,
            descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        }
    }

    pub fn assert_near(&self, before: &Self) {
        assert!(
            self.heap <= before.heap + HEAP_SLACK
                && self.resident <= before.resident + RESIDENT_SLACK
                && self.descriptors <= before.descriptors + DESCRIPTOR_SLACK,
            "a leak: from {before} to {self}"
        );
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heap, resident) = (self.heap >> 10, self.resident >> 10);
        write!(f, "{heap} KiB of heap, {resident} KiB resident, {} descriptors", self.descriptors)
    }
}
