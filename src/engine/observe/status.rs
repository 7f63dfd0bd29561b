//! What a started thread shows of itself to observers, who cannot ask its carrier: it may be stuck.
//!
//! Only the thread writes its status. Fields are read one by one, so a reading taken while the
//! thread changes state may mix two states. [`Status::wait_number`] tells whether that happened.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crossbeam_utils::atomic::AtomicCell;

use crate::engine::time::clock::Moment;
use crate::platform::{self, AtomicBounds, OsMutex};
use crate::shim::{AtomicUsize, SpinLock};

/// The line that spawned a thread.
pub(crate) type Site = &'static Location<'static>;

/// What a parked thread waits for, as a thread dump shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum WaitKind {
    /// Time to pass.
    Sleep,
    /// A socket or another descriptor.
    Io,
    /// A call on the blocking pool.
    Blocking,
    /// A future.
    Future,
    /// A permit or a rate limiter's token.
    Permit,
    /// A lock.
    Lock,
    /// A condition variable or a latch.
    Condition,
    /// A channel.
    Channel,
    /// Another thread's end.
    Join,
    /// The end of all of a scope's or an executor's threads.
    Scope,
    /// An `unpark`.
    Park,
}

impl WaitKind {
    const ALL: [Self; 11] = [
        Self::Sleep,
        Self::Io,
        Self::Blocking,
        Self::Future,
        Self::Permit,
        Self::Lock,
        Self::Condition,
        Self::Channel,
        Self::Join,
        Self::Scope,
        Self::Park,
    ];

    /// Whether any thread could end such a wait, rather than time or the end of known threads.
    pub(crate) fn is_open(self) -> bool {
        !matches!(self, Self::Sleep | Self::Join | Self::Scope)
    }
}

impl fmt::Display for WaitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A thread's id and name, for messages. The name is escaped, so that it cannot forge a line.
pub(crate) struct Label<'a>(pub(crate) u64, pub(crate) Option<&'a str>);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)?;
        self.1.map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}

/// The ids and spawn site of a thread, which do not change while it runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub(crate) id: u64,
    pub(crate) site: Option<Site>,
    /// The id of its scope, or a key shared by the threads that one thread spawns.
    pub(crate) sibling_key: u64,
    /// The id of its scope's owner, or zero outside a scope.
    pub(crate) owner: u64,
}

/// The names that users gave to a thread and to its scope.
#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    pub(crate) thread: Option<Arc<str>>,
    pub(crate) scope: Option<Arc<str>>,
}

/// A wait in progress.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub(crate) kind: WaitKind,
    /// The id of the thread that holds the lock or is being joined, or zero.
    pub(crate) on_thread: u64,
    pub(crate) since: Moment,
    pub(crate) until: Moment,
}

#[derive(Default)]
pub(crate) struct Status {
    /// Zero while the slot is vacant.
    id: AtomicU64,
    site: AtomicCell<Option<Site>>,
    sibling_key: AtomicU64,
    owner: AtomicU64,
    /// One more than the `WaitKind`, or zero while not waiting.
    wait: AtomicU8,
    /// How many waits have begun in this slot.
    waits: AtomicU32,
    on_thread: AtomicU64,
    since: AtomicU64,
    until: AtomicU64,
    /// The earliest deadline that the thread is under, whether it waits or not.
    deadline: AtomicU64,
    /// See [`stall_hook`](crate::engine::task::stall_hook).
    pub(crate) stall_hook: AtomicUsize,
    names: SpinLock<Option<Box<Names>>>,
    pub(crate) stack: AtomicBounds,
}

impl Status {
    #[inline]
    pub(crate) fn occupy(&self, identity: Identity) {
        self.site.store(identity.site);
        self.sibling_key.store(identity.sibling_key, Relaxed);
        self.owner.store(identity.owner, Relaxed);
        self.id.store(identity.id, Relaxed);
    }

    #[inline]
    pub(crate) fn vacate(&self) {
        self.id.store(0, Relaxed);
    }

    pub(crate) fn set_names(&self, names: Option<Names>) {
        *self.names.lock() = names.map(Box::new);
    }

    #[inline]
    pub(crate) fn begin_wait(&self, waiting: Waiting) {
        self.waits.store(self.waits.load(Relaxed).wrapping_add(1), Release);
        self.on_thread.store(waiting.on_thread, Relaxed);
        self.since.store(waiting.since.0, Relaxed);
        self.until.store(waiting.until.0, Relaxed);
        self.wait.store(waiting.kind as u8 + 1, Release);
    }

    #[inline]
    pub(crate) fn set_deadline(&self, deadline: Moment) {
        self.deadline.store(deadline.0, Relaxed);
    }

    pub(crate) fn deadline(&self) -> Moment {
        Moment(self.deadline.load(Relaxed))
    }

    #[inline]
    pub(crate) fn end_wait(&self) {
        self.wait.store(0, Relaxed);
    }

    /// Identifies the wait in progress. If two calls agree, the thread was in that wait in between.
    pub(crate) fn wait_number(&self) -> Option<u32> {
        let number = self.waits.load(Acquire);
        (self.wait.load(Acquire) != 0 && self.waits.load(Acquire) == number).then_some(number)
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        let id = self.id.load(Relaxed);
        let site = self.site.load();
        let (sibling_key, owner) = (self.sibling_key.load(Relaxed), self.owner.load(Relaxed));
        (id != 0).then_some(Identity { id, site, sibling_key, owner })
    }

    pub(crate) fn names(&self) -> Names {
        self.names.lock().as_deref().cloned().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn waiting(&self) -> Option<Waiting> {
        let kind = WaitKind::ALL[usize::from(self.wait.load(Relaxed).checked_sub(1)?)];
        Some(Waiting {
            kind,
            on_thread: self.on_thread.load(Relaxed),
            since: Moment(self.since.load(Relaxed)),
            until: Moment(self.until.load(Relaxed)),
        })
    }
}

/// The statuses of one OS thread's threads, by slot. They come in blocks, so that they never move.
#[derive(Clone, Default)]
pub(crate) struct StatusTable(Vec<Arc<[Status]>>);

impl StatusTable {
    const BLOCK: usize = 64;

    #[inline]
    pub(crate) fn get(&self, slot: u32) -> Option<&Status> {
        self.0.get(slot as usize / Self::BLOCK)?.get(slot as usize % Self::BLOCK)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Status> {
        self.0.iter().flat_map(|block| block.iter())
    }

    /// Adds a block of `len` statuses here and to `mirror`. Only a last block may be short.
    pub(crate) fn grow(&mut self, mirror: &OsMutex<Self>, len: usize) {
        let block: Arc<[Status]> = (0..len.min(Self::BLOCK)).map(|_| Status::default()).collect();
        platform::grow_heap_ahead(size_of_val(&*block));
        mirror.lock().0.push(block.clone());
        self.0.push(block);
    }

    /// Keeps only the blocks that hold the first `slots` statuses, here and in `mirror`.
    pub(crate) fn truncate(&mut self, mirror: &OsMutex<Self>, slots: usize) {
        mirror.lock().0.truncate(slots.div_ceil(Self::BLOCK));
        self.0.truncate(slots.div_ceil(Self::BLOCK));
    }
}
