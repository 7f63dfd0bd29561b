//! A virtual thread on the heap: one allocation holding its header, then its job, then its output.
//!
//! Three kinds of owner count in its state: the one [`Runnable`], at most one [`RawJoinHandle`], and any
//! number of [`TaskRef`]s. The last one to be dropped frees it.
//!
//! | Bit         | Set by                        | Meaning                                           |
//! |-------------|-------------------------------|---------------------------------------------------|
//! | `HANDLE`    | creation; the handle clears it| Someone may still claim the output.               |
//! | `JOINER`    | the handle, before `DONE`     | `joiner` holds a waker.                           |
//! | `DONE`      | the runnable                  | The job has ended and the output is written.      |
//! | `PANICKED`  | the runnable, before `DONE`   | The job panicked, and left no output.             |
//! | `REQUESTED` | `cancel`                      | This thread itself was asked to stop.             |
//! | `UNPARKED`  | `unpark`; `park` clears it    | The token of `thread::park`.                      |
//!
//! # Invariants
//!
//! 1. Until `DONE`, the stage belongs to the runnable. After it, the output belongs to the handle
//!    if `HANDLE` was set at that moment, and otherwise to the runnable. Its owner drops it.
//! 2. `joiner` belongs to the handle while `JOINER` is clear, and to the runnable once that and
//!    `DONE` are both set. Each empties it in the end, so freeing the task runs no user code.
//! 3. What the job and its output borrow, and the scope, outlive the runnable, and the handle
//!    cannot outlive what the output borrows. Freeing the task touches none of these.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::engine::alloc::block_cache;
use crate::engine::id;
use crate::engine::observe::status::{Names, Site, Waiting};
use crate::engine::observe::wait_times::{SAMPLE_PERIOD, WaitStart};
use crate::engine::task::locals::Inherited;
use crate::engine::task::region::Region;
use crate::engine::task::scope_data::ScopeData;
use crate::engine::task::spans::Span;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::error::{CancelReason, Cancelled, Payload, catch};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::shim::{AtomicU8, AtomicUsize, SpinLock};

const HANDLE: usize = 1;
const JOINER: usize = 1 << 1;
const DONE: usize = 1 << 2;
const REQUESTED: usize = 1 << 3;
const UNPARKED: usize = 1 << 4;
const PANICKED: usize = 1 << 5;
const ONE_OWNER: usize = 1 << 6;

/// Tells a job whether it may start. If not, it only drops what it owns and returns the reason.
pub(crate) type Start = Result<(), Cancelled>;

/// Fields that few threads use. They are boxed, so that other threads stay small.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) names: Names,
    pub(crate) stack_size: Option<usize>,
    /// Taken when the thread starts.
    pub(crate) inheritance: SpinLock<(Option<Span>, Vec<Inherited>)>,
}

/// Where a thread comes from.
pub(crate) struct Origin {
    pub(crate) site: Option<Site>,
    /// Shared by siblings; see [`placement`](crate::engine::carrier::placement).
    pub(crate) sibling_key: u64,
    pub(crate) scope: Option<NonNull<ScopeData>>,
    pub(crate) extras: Option<Box<Extras>>,
}

impl Origin {
    /// The sibling key of a thread that starts where it was made, unless it is stolen.
    pub(crate) const NO_SIBLINGS: u64 = 0;
}

/// State that a job takes with it, and that can tell whether the job is still wanted.
pub(crate) trait Cancellable: Send {
    fn is_cancelled(&self) -> bool;
}

impl Cancellable for () {
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl<A: Cancellable, B: Cancellable> Cancellable for (A, B) {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled() || self.1.is_cancelled()
    }
}

pub(crate) struct Header {
    state: AtomicUsize,
    vtable: &'static Vtable,
    pub(crate) id: u64,
    pub(crate) origin: Origin,
    pub(crate) region: Region,
    pub(crate) made_at: WaitStart,
    /// How many other members its scope had when it was made, up to 255. Zero outside a scope.
    pub(crate) ordinal: u8,
    note: AtomicU8,
    joiner: UnsafeCell<Option<Waker>>,
}

/// Each function must be given the header that this table was taken from.
struct Vtable {
    run: unsafe fn(NonNull<Header>, Start) -> Option<Payload>,
    is_cancelled: unsafe fn(NonNull<Header>) -> bool,
    drop_output: unsafe fn(NonNull<Header>),
    free: unsafe fn(NonNull<Header>),
}

#[repr(C)]
struct Task<S, F, T> {
    header: Header,
    stage: Stage<(S, F), T>,
}

/// The output is `None` if the job panicked, and once it has been taken.
#[repr(C)]
union Stage<F, T> {
    job: ManuallyDrop<F>,
    output: ManuallyDrop<Option<T>>,
}

impl<S: Cancellable, F: FnOnce(S, Start) -> T, T> Task<S, F, T> {
    const VTABLE: Vtable = Vtable {
        run: Self::run,
        is_cancelled: Self::is_cancelled,
        drop_output: Self::drop_output,
        free: Self::free,
    };

    /// # Safety
    ///
    /// `header` heads a `Self`.
    unsafe fn stage(header: NonNull<Header>) -> *mut Stage<(S, F), T> {
        // SAFETY: promised by the caller.
        unsafe { &raw mut (*header.cast::<Self>().as_ptr()).stage }
    }

    unsafe fn run(header: NonNull<Header>, start: Start) -> Option<Payload> {
        // SAFETY: the runnable calls this once, so the job is there and ours (invariant 1).
        unsafe {
            let stage = Self::stage(header);
            let output = stage.cast::<Option<T>>();
            let panic = catch(|| {
                let (state, job) = stage.cast::<(S, F)>().read();
                output.write(Some(job(state, start)));
            })
            .err();
            if panic.is_some() {
                output.write(None);
                header.as_ref().state.fetch_or(PANICKED, Relaxed);
            }
            panic
        }
    }

    unsafe fn is_cancelled(header: NonNull<Header>) -> bool {
        // SAFETY: the caller has the runnable, so the job is there and ours (invariant 1).
        unsafe { &(*Self::stage(header).cast::<(S, F)>()).0 }.is_cancelled()
    }

    unsafe fn drop_output(header: NonNull<Header>) {
        // SAFETY: the caller owns the output (invariant 1).
        drop(unsafe { (*Self::stage(header).cast::<Option<T>>()).take() });
    }

    unsafe fn free(header: NonNull<Header>) {
        // SAFETY: the caller was the last owner, and the stage has been dropped (invariant 1).
        unsafe {
            header.drop_in_place();
            block_cache::free(header.cast::<Self>());
        }
    }
}

impl Header {
    pub(crate) fn name(&self) -> Option<&str> {
        self.origin.extras.as_ref()?.names.thread.as_deref()
    }

    /// The line that spawned it. OS threads have none.
    pub(crate) fn site(&self) -> Option<Site> {
        self.origin.site
    }

    /// A number that threads share if they run the same type of closure from the same call site.
    #[inline(always)]
    pub(crate) fn kind(&self) -> usize {
        let site = self.origin.site.map_or(0, |site| std::ptr::from_ref(site).addr());
        std::ptr::from_ref(self.vtable).addr() ^ site.rotate_left(24)
    }

    /// The size of stack that it asked for, if not the runtime's default.
    #[inline]
    pub(crate) fn stack_size(&self) -> Option<usize> {
        self.origin.extras.as_ref()?.stack_size
    }

    /// Where the thread runs, once it has started.
    pub(crate) fn key(&self) -> WakeKey {
        self.region.owner()
    }

    /// What it waits for, if it is parked.
    pub(crate) fn waiting(&self) -> Option<Waiting> {
        let key = self.key();
        let statuses = OsThreadEntry::get(key.os_thread())?.statuses.lock();
        statuses
            .get(key.slot())
            .filter(|status| status.identity().is_some_and(|it| it.id == self.id))?
            .waiting()
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.state.load(Acquire) & DONE != 0
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.state.load(Acquire) & PANICKED != 0
    }

    /// A byte for the code that spawned the thread to use, such as for how it ended. It starts at zero.
    pub(crate) fn note(&self) -> u8 {
        self.note.load(Relaxed)
    }

    pub(crate) fn set_note(&self, note: u8) {
        self.note.store(note, Relaxed);
    }

    pub(crate) fn cancel(&self) {
        self.state.fetch_or(REQUESTED, Release);
        self.region.cancel(CancelReason::Requested);
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub(crate) fn cancel_requested(&self) -> bool {
        self.state.load(Acquire) & REQUESTED != 0
    }

    pub(crate) fn unpark(&self) {
        // If the thread has looked for the token, this sees the key that it had stored by then.
        if self.state.fetch_or(UNPARKED, AcqRel) & (UNPARKED | DONE) == 0 {
            self.key().wake();
        }
    }

    pub(crate) fn take_unpark_token(&self) -> bool {
        self.state.fetch_and(!UNPARKED, AcqRel) & UNPARKED != 0
    }
}

/// A counted reference to a thread's header.
pub(crate) struct TaskRef(NonNull<Header>);

// SAFETY: the job and output are `Send`, and all that a shared header offers is synchronised.
unsafe impl Send for TaskRef {}
// SAFETY: as above.
unsafe impl Sync for TaskRef {}

impl Deref for TaskRef {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: this reference is counted.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for TaskRef {
    fn clone(&self) -> Self {
        if self.state.fetch_add(ONE_OWNER, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl Drop for TaskRef {
    #[inline]
    fn drop(&mut self) {
        let is_last = |state| state < 2 * ONE_OWNER;
        if is_last(self.state.load(Acquire)) || is_last(self.state.fetch_sub(ONE_OWNER, AcqRel)) {
            // SAFETY: nobody else is left.
            unsafe { (self.vtable.free)(self.0) };
        }
    }
}

/// The handle by which the scheduler runs a thread, exactly once. Dropping it leaks the job, and hangs the joiner.
pub(crate) struct Runnable(ManuallyDrop<TaskRef>);

impl Deref for Runnable {
    type Target = TaskRef;

    #[inline]
    fn deref(&self) -> &TaskRef {
        &self.0
    }
}

impl Runnable {
    /// Makes a thread that borrows nothing, is in no scope, and that nobody can join.
    #[inline]
    pub(crate) fn detached<S: Cancellable + 'static>(
        origin: Origin,
        state: S,
        job: impl FnOnce(S, Start) + Send + 'static,
    ) -> Self {
        // SAFETY: invariant 3 asks nothing of such a thread.
        unsafe { Self::allocate(Origin { scope: None, ..origin }, (state, job), ONE_OWNER).0 }
    }

    /// Makes a thread that borrows nothing and is in no scope, and its handle.
    #[inline]
    pub(crate) fn joinable<T: Send + 'static>(
        origin: Origin,
        job: impl FnOnce(Start) -> T + Send + 'static,
    ) -> (Self, RawJoinHandle<T>) {
        // SAFETY: invariant 3 asks nothing of such a thread.
        unsafe { Self::borrowing(Origin { scope: None, ..origin }, job) }
    }

    /// Makes a thread that may borrow, and its handle.
    ///
    /// # Safety
    ///
    /// The caller upholds invariant 3.
    #[inline(always)]
    pub(crate) unsafe fn borrowing<F, T>(origin: Origin, job: F) -> (Self, RawJoinHandle<T>)
    where
        F: FnOnce(Start) -> T + Send,
        T: Send,
    {
        let job = ((), |(), start| job(start));
        // SAFETY: promised by the caller.
        let (runnable, output) = unsafe { Self::allocate(origin, job, 2 * ONE_OWNER + HANDLE) };
        let task = ManuallyDrop::new(TaskRef(runnable.0.0));
        (runnable, RawJoinHandle { task, output, _owns: PhantomData })
    }

    /// # Safety
    ///
    /// The caller upholds invariant 3, and makes a handle if and only if `state` counts one.
    #[inline(always)]
    unsafe fn allocate<S, F, T>(
        origin: Origin,
        job: (S, F),
        state: usize,
    ) -> (Self, NonNull<Option<T>>)
    where
        S: Cancellable,
        F: FnOnce(S, Start) -> T + Send,
        T: Send,
    {
        // Nothing below unwinds. Saying so lets the compiler keep the job in registers.
        let job = ManuallyDrop::new(job);
        let task = block_cache::allocate::<Task<S, F, T>>();
        let id = id::next();
        let is_timed = id as u32 % SAMPLE_PERIOD == 1;
        // SAFETY: invariant 3.
        let members = origin.scope.map_or(0, |scope| unsafe { scope.as_ref() }.count.get());
        let header = Header {
            ordinal: members.saturating_sub(1).try_into().unwrap_or(u8::MAX),
            state: AtomicUsize::from(state),
            vtable: &Task::<S, F, T>::VTABLE,
            id,
            made_at: if is_timed { WaitStart::ago(Duration::ZERO) } else { WaitStart::default() },
            origin,
            region: Region::new(),
            note: AtomicU8::new(0),
            joiner: UnsafeCell::new(None),
        };
        // SAFETY: the block is fresh, and fits.
        unsafe {
            task.write(Task { header, stage: Stage { job } });
            let output = NonNull::new_unchecked(Task::<S, F, T>::stage(task.cast())).cast();
            (Self(ManuallyDrop::new(TaskRef(task.cast()))), output)
        }
    }

    /// Whether it has been cancelled, so that running it would only clean up.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.region.check().is_err()
            || self.scope().is_some_and(|scope| scope.members.check().is_err())
            // SAFETY: this is the runnable, so the job has not run.
            || unsafe { (self.vtable.is_cancelled)(self.0.0) }
    }

    /// Makes a new thread seem to be this member of a scope.
    #[cfg(all(test, not(loomlet_loom)))]
    pub(crate) fn with_ordinal(self, ordinal: u8) -> Self {
        assert_eq!(self.state.load(Acquire), ONE_OWNER);
        // SAFETY: this is the only owner, and the thread has not started.
        unsafe { (*self.0.0.as_ptr()).ordinal = ordinal };
        self
    }

    /// Whether more than `count` threads of its scope exist now. Spawned threads have no such
    /// count, and are taken to be many.
    #[inline]
    pub(crate) fn is_one_of(&self, count: usize) -> bool {
        self.scope().is_none_or(|scope| scope.count.get() > count)
    }

    #[inline]
    fn scope(&self) -> Option<&ScopeData> {
        // SAFETY: invariant 3.
        self.origin.scope.map(|scope| unsafe { scope.as_ref() })
    }

    /// An uncounted copy of the reference.
    ///
    /// # Safety
    ///
    /// It is never dropped, nor used after [`run`](Self::run) has called `clean_up` for the last time.
    #[inline]
    pub(crate) unsafe fn peek(&self) -> ManuallyDrop<TaskRef> {
        ManuallyDrop::new(TaskRef(self.0.0))
    }

    /// Runs the job, then `clean_up` with its panic if any, and hands over the output. If that runs
    /// user code, the output's destructor or a joiner's waker, `clean_up` is called again.
    ///
    /// The header may be gone when this returns, but not before the last call of `clean_up` has.
    #[inline(always)]
    pub(crate) fn run(self, start: Start, clean_up: impl Fn(Option<Payload>)) {
        let header = self.0.0;
        // SAFETY: `self` is consumed, so this happens once.
        clean_up(unsafe { (self.vtable.run)(header, start) });

        let state = self.state.load(Acquire);
        if state < 2 * ONE_OWNER {
            // Nobody else can see the task, so there is no one to tell.
            self.state.store(state | DONE, Relaxed);
            return self.complete(state, clean_up);
        }
        if state & (HANDLE | JOINER) == HANDLE
            && self
                .state
                .compare_exchange(state, (state | DONE) - ONE_OWNER, AcqRel, Relaxed)
                .is_ok()
        {
            return;
        }
        let state = self.state.fetch_or(DONE, AcqRel);
        self.complete(state, clean_up);
    }

    /// Drops an output that nobody will claim, and wakes the joiner. `state` is from just before
    /// `DONE` was set.
    ///
    /// Each step is caught on its own. If a panic in the first skipped the second, the waker would be
    /// dropped along with the header, and its destructor could still reach that header.
    #[inline]
    fn complete(self, state: usize, clean_up: impl Fn(Option<Payload>)) {
        let task = ManuallyDrop::into_inner(self.0);
        if state & HANDLE == 0 {
            // SAFETY: invariant 1.
            clean_up(catch(|| unsafe { (task.vtable.drop_output)(task.0) }).err());
        }
        if state & JOINER != 0
            // SAFETY: invariant 2.
            && let Some(joiner) = unsafe { (*task.joiner.get()).take() }
        {
            clean_up(catch(|| joiner.wake()).err());
        }
    }
}

/// The handle that takes a thread's output. Dropping it detaches the thread.
pub(crate) struct RawJoinHandle<T> {
    task: ManuallyDrop<TaskRef>,
    output: NonNull<Option<T>>,
    _owns: PhantomData<T>,
}

// SAFETY: the output moves to whoever holds the handle.
unsafe impl<T: Send> Send for RawJoinHandle<T> {}
// SAFETY: a shared handle gives no access to the output.
unsafe impl<T: Send> Sync for RawJoinHandle<T> {}
impl<T> Unpin for RawJoinHandle<T> {}

impl<T> RawJoinHandle<T> {
    #[inline]
    pub(crate) fn task(&self) -> &TaskRef {
        &self.task
    }

    /// Ready once the thread has ended; until then `waker` is kept, to be woken when it does.
    #[inline]
    pub(crate) fn poll_done(&mut self, waker: &Waker) -> Poll<()> {
        let state = &self.task.state;
        let unless_done = |change: fn(usize) -> usize| {
            state
                .fetch_update(AcqRel, Acquire, |now| (now & DONE == 0).then(|| change(now)))
                .is_ok()
        };
        let seen = state.load(Acquire);
        if seen & DONE != 0 || (seen & JOINER != 0 && !unless_done(|now| now & !JOINER)) {
            return Poll::Ready(());
        }
        // SAFETY: invariant 2: `JOINER` is clear at each call, so the runnable stays away.
        let replace = |new| unsafe { self.task.joiner.get().replace(new) };
        drop(replace(None));
        replace(Some(waker.clone()));
        if unless_done(|now| now | JOINER) {
            return Poll::Pending;
        }
        drop(replace(None));
        Poll::Ready(())
    }

    /// The output: `None` if the thread has not ended, if its job panicked, or if it was taken.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<T> {
        // SAFETY: invariant 1.
        if self.task.is_done() { unsafe { self.output.as_mut().take() } } else { None }
    }
}

impl<T> Drop for RawJoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        let detach = |state| (state & DONE == 0).then(|| (state & !HANDLE) - ONE_OWNER);
        if self.task.state.fetch_update(AcqRel, Acquire, detach).is_err() {
            let output = self.take();
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.task) };
            drop(output);
        }
    }
}
