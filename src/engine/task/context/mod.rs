//! The running thread's own state, virtual or not.
//!
//! # Invariants
//!
//! 1. `CURRENT` is null or points to the context of the code that is running. A virtual thread sets
//!    it when it starts and after each switch, and its carrier clears it.
//! 2. A context outlives all code that runs in it, and what it points to outlives the context or is
//!    put back, by a guard that cannot be forgotten, before the call that set it returns.
#![allow(unsafe_code)]

mod os_thread;

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::task::Waker;

use corosensei::Yielder;

use crate::engine::observe::pin_event::HoldCause;
use crate::engine::observe::status::{Status, StatusTable};
use crate::engine::task::deferred::Deferred;
use crate::engine::task::failure_order::FailureOrder;
use crate::engine::task::hold::Holds;
use crate::engine::task::locals::Locals;
use crate::engine::task::raw::TaskRef;
use crate::engine::task::read_locks::ReadLocks;
use crate::engine::task::region::Region;
use crate::engine::task::scoped_values::Bindings;
use crate::engine::time::clock::Moment;
use crate::engine::wake::callbacks::Callback;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::os_threads::Registration;
use crate::engine::wake::remote_queue::Parker;
use crate::engine::wake::spin::SpinHistory;
use crate::error::{catch, discard_panic};
use crate::platform::Bounds;
use crate::shim::thread_local;

static NO_BINDINGS: Bindings = Bindings::new();

thread_local! {
    static CURRENT: Cell<*const Context> = const { Cell::new(ptr::null()) };
}

/// Why a virtual thread gives up its carrier: to park until a moment, to yield, or for good.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Suspend(pub(crate) Moment);

impl Suspend {
    pub(crate) const YIELD: Self = Self(Moment(0));
    /// The thread has ended, and its fiber waits in the [cache](crate::engine::carrier::fiber_cache) for another.
    pub(crate) const CACHED: Self = Self(Moment(1));
}

/// Why its carrier resumes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resume {
    Run,
    /// Only to show its stack and suspend again.
    Inspect,
    /// Only to save its stack pointer, so that the pages below can be freed, and suspend again.
    SaveStackPointer,
}

/// How a thread blocks.
pub(crate) enum Blocker {
    Virtual(NonNull<Yielder<Resume, Suspend>>),
    Os(Box<OsBlocker>),
}

pub(crate) struct OsBlocker {
    pub(crate) registration: Registration,
    pub(crate) parker: Parker,
    pub(crate) spin: SpinHistory,
    _records: StatusTable,
}

/// The regions that the running code is in.
#[derive(Clone, Copy)]
pub(crate) struct Regions {
    pub(crate) innermost: NonNull<Region>,
    /// The outermost one around that which this thread owns. Cancelling any from there inwards
    /// wakes the thread, so this is the only one that a wait must link.
    pub(crate) anchor: NonNull<Region>,
}

/// A running continuation's place in its thread's nest of them.
#[derive(Default)]
pub(crate) struct Level {
    pub(crate) outer: Cell<*const Level>,
    /// Set if the stack that is running it is inside a thread-local's initialiser or destructor.
    pub(crate) run_inside: Cell<Option<HoldCause>>,
}

pub(crate) struct Context {
    pub(crate) regions: Cell<Regions>,
    /// How many calls that could have waited it has made in this turn.
    pub(crate) calls: Cell<u32>,
    /// Whether it has ever yielded after a long turn.
    pub(crate) takes_long_turns: Cell<bool>,
    /// See [`FailureOrder`].
    pub(crate) failing_since: Cell<Option<FailureOrder>>,
    pub(crate) holds: Holds,
    pub(crate) has_yielded: Cell<bool>,
    /// Whether a switch is calling a `tracing` subscriber.
    pub(crate) is_moving_spans: Cell<bool>,
    pub(crate) blocker: Blocker,
    pub(crate) key: WakeKey,
    pub(crate) bindings: Cell<NonNull<Bindings>>,
    /// The stack in use, for naming an overflow.
    pub(crate) stack: Cell<Bounds>,
    /// The innermost continuation that is running, or null.
    pub(crate) continuation: Cell<*const Level>,
    task: NonNull<TaskRef>,
    status: NonNull<Status>,
    pub(crate) locals: Locals,
    pub(crate) read_locks: ReadLocks,
    pub(crate) deferred: Deferred,
}

impl Context {
    /// # Safety
    ///
    /// `task`, its header, `status` and the yielder stay valid while code runs in this context.
    #[inline]
    pub(crate) unsafe fn new(
        task: &TaskRef,
        status: &Status,
        blocker: Blocker,
        stack: Bounds,
    ) -> Self {
        let root = NonNull::from(&task.region);
        status.set_deadline(task.region.deadline());
        Self {
            regions: Cell::new(Regions { innermost: root, anchor: root }),
            calls: Cell::new(0),
            takes_long_turns: Cell::new(false),
            failing_since: Cell::new(None),
            holds: Holds::new(),
            has_yielded: Cell::new(false),
            is_moving_spans: Cell::new(false),
            blocker,
            key: task.key(),
            bindings: Cell::new(NonNull::from(&NO_BINDINGS)),
            stack: Cell::new(stack),
            continuation: Cell::new(ptr::null()),
            task: task.into(),
            status: status.into(),
            locals: Locals::default(),
            read_locks: ReadLocks::default(),
            deferred: Deferred::default(),
        }
    }

    /// Calls `f` with the running thread's context. An OS thread gets one on first use.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        if CURRENT.get().is_null() {
            os_thread::adopt();
        }
        // SAFETY: invariants 1 and 2.
        f(unsafe { &*CURRENT.get() })
    }

    /// Calls `f` if a virtual thread is running. Safe in a signal handler.
    #[inline]
    pub(crate) fn if_virtual<R>(f: impl FnOnce(&Self) -> R) -> Option<R> {
        Self::if_any(|context| matches!(context.blocker, Blocker::Virtual(_)).then(|| f(context)))?
    }

    /// Calls `f` if the running thread has a context yet. Safe in a signal handler.
    #[inline]
    pub(crate) fn if_any<R>(f: impl FnOnce(&Self) -> R) -> Option<R> {
        // SAFETY: invariants 1 and 2.
        unsafe { CURRENT.get().as_ref() }.map(f)
    }

    /// # Safety
    ///
    /// The caller calls [`leave`](Self::leave) before this context moves or is dropped.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self) {
        CURRENT.set(self);
    }

    #[inline(always)]
    pub(crate) fn leave() {
        CURRENT.set(ptr::null());
    }

    #[inline]
    pub(crate) fn task(&self) -> &TaskRef {
        // SAFETY: invariant 2.
        unsafe { self.task.as_ref() }
    }

    /// This thread's sibling key or, for a subtask, that of the thread at the root of its scopes.
    #[inline]
    pub(crate) fn lineage(&self) -> u64 {
        let origin = &self.task().origin;
        // SAFETY: a scope outlives the code that runs in its members.
        origin.scope.map_or(origin.sibling_key, |scope| unsafe { scope.as_ref() }.lineage)
    }

    #[inline]
    pub(crate) fn status(&self) -> &Status {
        // SAFETY: invariant 2.
        unsafe { self.status.as_ref() }
    }

    /// The continuations that are running, innermost first.
    #[inline]
    pub(crate) fn levels(&self) -> impl Iterator<Item = &Level> {
        // SAFETY: invariant 2: each level is held by a stack that is in use beneath the caller.
        let at = |level: *const Level| unsafe { level.as_ref() };
        std::iter::successors(at(self.continuation.get()), move |level| at(level.outer.get()))
    }

    /// The innermost region. Callers do not keep it past the call that they are in.
    #[inline]
    pub(crate) fn region(&self) -> &Region {
        // SAFETY: invariant 2.
        unsafe { self.regions.get().innermost.as_ref() }
    }

    /// Callers do not keep these past the call that they are in.
    #[inline]
    pub(crate) fn bindings(&self) -> &Bindings {
        // SAFETY: invariant 2: the call that set the bindings encloses the caller.
        unsafe { self.bindings.get().as_ref() }
    }

    #[inline]
    pub(crate) fn anchor(&self) -> &Region {
        // SAFETY: invariant 2.
        unsafe { self.regions.get().anchor.as_ref() }
    }

    /// Runs `f` in `innermost`, an attached region that this thread owns, and then unlinks it. If
    /// its parent is not the region that is innermost now, it becomes the anchor too.
    #[inline(always)]
    pub(crate) fn run_in<R>(
        &self,
        innermost: &Region,
        is_anchor: bool,
        f: impl FnOnce() -> R,
    ) -> R {
        let anchor = if is_anchor { innermost } else { self.anchor() };
        let _unlink = Unlink(innermost);
        struct Leave<'a>(&'a Context, Regions);
        impl Drop for Leave<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.replace_regions(self.1);
            }
        }
        let regions = Regions { innermost: innermost.into(), anchor: anchor.into() };
        let _leave = Leave(self, self.replace_regions(regions));
        f()
    }

    /// Changes the regions that the running code is in, and publishes their deadline.
    #[inline(always)]
    pub(crate) fn replace_regions(&self, regions: Regions) -> Regions {
        let outer = self.regions.replace(regions);
        self.status().set_deadline(self.region().deadline());
        outer
    }

    /// Runs `f` in a new region inside `parent`.
    #[inline(always)]
    pub(crate) fn run_below<R>(
        &self,
        parent: Option<&Region>,
        deadline: Moment,
        f: impl FnOnce() -> R,
    ) -> R {
        let region = Region::new();
        // SAFETY: the region is new, stays in this frame, and is unlinked by `run_in`.
        unsafe { region.attach(parent, self.key, deadline) };
        self.run_in(&region, parent.is_none_or(|parent| !ptr::eq(parent, self.region())), f)
    }

    /// Drops the thread's variables, and any that their destructors make. Gives the first panic.
    #[cold]
    pub(crate) fn drop_locals(&self) -> Option<crate::error::Payload> {
        let mut first = None;
        while let Some(value) = self.locals.pop() {
            match (catch(|| drop(value)), &first) {
                (Err(panic), None) => first = Some(panic),
                (Err(panic), Some(_)) => discard_panic(panic),
                (Ok(()), _) => {}
            }
        }
        first
    }
}

/// Unlinks a region when dropped.
struct Unlink<'a>(&'a Region);

impl Drop for Unlink<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.unlink();
    }
}

/// Puts a cell's old value back when dropped.
struct Restore<'a, T: Copy>(&'a Cell<T>, T);

impl<'a, T: Copy> Restore<'a, T> {
    #[inline(always)]
    fn set(cell: &'a Cell<T>, value: T) -> Self {
        Self(cell, cell.replace(value))
    }
}

impl<T: Copy> Drop for Restore<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Region {
    /// Runs `f` inside this region and out of the reach of the caller's. Any number of threads
    /// may do so at once.
    #[inline]
    pub fn isolate<R>(&self, f: impl FnOnce() -> R) -> R {
        Context::with(|context| context.run_below(Some(self), Moment::NEVER, f))
    }

    /// Lends `f` the innermost region of the calling thread, for another thread to run code in.
    pub(crate) fn with_current<R>(f: impl FnOnce(&Self) -> R) -> R {
        Context::with(|context| f(context.region()))
    }

    /// Runs `f` in a new region inside the current one.
    #[inline]
    pub(crate) fn nested<R>(deadline: Moment, f: impl FnOnce() -> R) -> R {
        Context::with(|context| context.run_below(Some(context.region()), deadline, f))
    }

    /// Runs `f`, and wakes `waker` if the current region is cancelled before or while it runs. A
    /// deadline is no cancel here.
    pub(crate) fn wake_on_cancel<R>(waker: Waker, f: impl FnOnce() -> R) -> R {
        let (callback, watcher) = (Callback::new(waker), Region::new());
        // SAFETY: the region is new and stays in this frame, as the current one does. It is unlinked
        // before either ends.
        Self::with_current(|current| unsafe {
            watcher.attach(Some(current), callback.0, Moment::NEVER)
        });
        let _unlink = Unlink(&watcher);
        watcher.link();
        if watcher.check().is_err() {
            callback.0.wake();
        }
        f()
    }

    /// Runs `f` in a new region that is inside no other.
    #[inline]
    pub(crate) fn shielded<R>(f: impl FnOnce() -> R) -> R {
        Context::with(|context| context.run_below(None, Moment::NEVER, f))
    }
}

impl Bindings {
    /// The calling thread's bindings.
    #[inline]
    pub fn current() -> Self {
        Self::with_current(Self::clone)
    }

    #[inline]
    pub(crate) fn with_current<R>(f: impl FnOnce(&Self) -> R) -> R {
        Context::with(|context| f(context.bindings()))
    }

    /// Runs `f` with exactly these bindings, in place of the thread's own.
    #[inline]
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        Context::with(|context| {
            let _restore = Restore::set(&context.bindings, self.into());
            f()
        })
    }
}
