//! Finding the OS threads that one OS thread has started.
//!
//! Linux keeps no record of a thread's parent, but a new thread inherits its parent's name and signal
//! mask. So the parent takes a unique name, and blocks a unique set of otherwise unused signals. The
//! mask finds a child that has been given a name of its own. The name finds one that is still starting,
//! since libc blocks every signal until then.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// Runtimes' threads poll or keep a timer even when they are idle, so they would always seem busy.
const RUNTIMES: [&str; 2] = ["loomlet-", "tokio-"];
/// Most programs take real-time signals from the bottom of their range, and some take 64.
const SPARE_SIGNALS: std::ops::Range<libc::c_int> = 48..64;
/// Other processes may start threads all the time. After this many looks, any child counts as busy.
const MAX_LOOKS: u32 = 16;

pub(crate) struct ChildThreads {
    name: String,
    /// `None` if the signals were blocked already, and so would not tell a child from others.
    mask: Option<u64>,
    /// Its last field is the newest process or thread id, which shows when to look again.
    loadavg: File,
    newest_seen: u32,
    /// All of the process's threads, when they were last listed.
    known: BTreeSet<u32>,
    children: Vec<u32>,
    /// New threads that have had every signal blocked so far, as they do while they start, or
    /// start others.
    undecided: Vec<u32>,
}

impl ChildThreads {
    /// Marks the calling thread, to track those that it starts from now on.
    ///
    /// Gives `None` where idle threads cannot be told from busy ones, as under an emulator.
    pub(crate) fn track() -> Option<Self> {
        let own_call = fs::read_to_string("/proc/thread-self/syscall").ok()?;
        own_call.strip_prefix(&format!("{} ", libc::SYS_read))?;
        let parent: u32 =
            fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok()?;
        let loadavg = File::open("/proc/loadavg").ok()?;
        let name = format!("loomlet-s{parent:x}");
        fs::write("/proc/thread-self/comm", &name).ok()?;
        let inherited = Status::of(parent)?.mask;
        block_spare_signals();
        Some(Self {
            name,
            mask: Some(Status::of(parent)?.mask).filter(|mask| *mask != inherited),
            newest_seen: newest_id(&loadavg)?,
            loadavg,
            known: thread_ids(),
            children: Vec::new(),
            undecided: Vec::new(),
        })
    }

    /// Whether any child could act without being woken by another thread first.
    pub(crate) fn any_is_busy(&mut self) -> bool {
        for looks in 0..MAX_LOOKS {
            let newest = newest_id(&self.loadavg).unwrap_or(self.newest_seen);
            let is_same_newest = std::mem::replace(&mut self.newest_seen, newest) == newest;
            let is_childless = self.children.is_empty() && self.undecided.is_empty();
            if is_childless && is_same_newest {
                return false;
            }
            // A child may start a thread and then wait for it, so a look that finds all idle
            // counts only if no thread has come or gone meanwhile.
            let before = std::mem::replace(&mut self.known, thread_ids());
            if looks > 0 && is_same_newest && before == self.known {
                return false;
            }
            self.undecided.extend(self.known.difference(&before));
            if self.any_known_is_busy() {
                return true;
            }
        }
        !self.children.is_empty()
    }

    fn any_known_is_busy(&mut self) -> bool {
        let may_be_starting = self.classify_new_threads();
        let is_not_of_a_runtime = |name: String| {
            name.trim_end() == self.name || !RUNTIMES.iter().any(|it| name.starts_with(it))
        };
        self.children.retain(|&id| read(id, "comm").is_some_and(is_not_of_a_runtime));
        // Twice, because one child may wake another and go to sleep while the list is read.
        let mut twice = self.children.iter().chain(&self.children);
        may_be_starting || twice.any(|&id| !waits_for_another_thread(id))
    }

    /// Moves the undecided threads that are children to `children`, and forgets those that are
    /// not. Says whether any that is left is active.
    fn classify_new_threads(&mut self) -> bool {
        let mut any_is_active = false;
        self.undecided.retain(|&id| {
            let has_name = read(id, "comm").is_some_and(|it| it.trim_end() == self.name);
            let Some(Status { mask, is_active }) = Status::of(id) else { return false };
            if has_name || Some(mask) == self.mask {
                self.children.push(id);
                return false;
            }
            let blocks_all = SPARE_SIGNALS.into_iter().all(|it| mask >> (it - 1) & 1 == 1);
            let is_undecided = blocks_all && self.mask.is_some();
            any_is_active |= is_undecided && is_active;
            is_undecided
        });
        any_is_active
    }
}

struct Status {
    /// The blocked signals, of which number one is the lowest bit.
    mask: u64,
    /// Whether it is running, or in an uninterruptible wait, as it is while it starts a process.
    is_active: bool,
}

impl Status {
    fn of(id: u32) -> Option<Self> {
        let text = read(id, "status")?;
        let field = |label| text.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
        let mask = u64::from_str_radix(field("SigBlk:")?, 16).ok()?;
        Some(Self { mask, is_active: field("State:")?.starts_with(['R', 'D']) })
    }
}

/// Blocks a set that no other caller has had lately, and that is never empty.
#[allow(unsafe_code)]
fn block_spare_signals() {
    static SETS: AtomicU16 = AtomicU16::new(0);
    let bits = SETS.fetch_add(1, Relaxed) << 1 | 1;
    let signals = SPARE_SIGNALS.filter(|signal| bits >> (signal - SPARE_SIGNALS.start) & 1 == 1);
    // SAFETY: a `sigset_t` is plain data, and each call is given a valid pointer to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}

fn thread_ids() -> BTreeSet<u32> {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).collect()
}

fn newest_id(loadavg: &File) -> Option<u32> {
    let mut text = [0; 128];
    let length = loadavg.read_at(&mut text, 0).ok()?;
    let last_field = text[..length].rsplit(|&byte| byte == b' ').next()?;
    str::from_utf8(last_field.trim_ascii_end()).ok()?.parse().ok()
}

/// Whether the thread is in a `futex` call with no timeout, as idle workers of a pool are.
fn waits_for_another_thread(id: u32) -> bool {
    let call = read(id, "syscall").unwrap_or_default();
    let mut words = call.split(' ');
    let is_futex = words.next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex);
    is_futex && words.nth(3) == Some("0x0")
}

fn read(id: u32, file: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/self/task/{id}/{file}")).ok()
}
