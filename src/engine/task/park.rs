//! The one way to wait: leave a [`waker`] where the event will find it, check, and [`park`].
//!
//! The switch is inlined into its callers. Behind a call, each switch would cost a mispredicted
//! return, which is more than the switch itself. A debug build does make calls: there each inlined copy
//! has stack slots of its own, and together they would cost every parked thread another page.
#![allow(unsafe_code)]

use std::fmt;
use std::task::{Poll, Waker};
use std::time::Duration;

use corosensei::Yielder;

use crate::engine::observe::pin_event::HoldCause;
use crate::engine::observe::stack_request::{self, Sample};
use crate::engine::observe::status::{WaitKind, Waiting};
use crate::engine::task::context::{Blocker, Context, OsBlocker, Resume, Suspend};
use crate::engine::task::failure_order::FailureOrder;
use crate::engine::task::hold::{TaskWait, hold};
use crate::engine::task::raw::RawJoinHandle;
use crate::engine::task::spans;
use crate::engine::task::thread_locals::{self, changes};
use crate::engine::task::wait_listener::announce_wait;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{CALLS_BEFORE_TIMING, FEW, LONG_TURN, YIELD_BUDGET};
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::error::{Cancelled, catch, discard_panic, while_suspended};
use crate::platform;
use crate::shim::debug_assert_unlocked;

/// Describes a wait, for thread dumps.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub(super) kind: WaitKind,
    pub(super) until: Moment,
    pub(super) on_thread: Option<&'a dyn Fn() -> u64>,
    /// Whether it has an end of its own, apart from any deadline.
    pub(super) is_timed: bool,
    pub(super) may_panic: bool,
}

impl<'a> Wait<'a> {
    /// Names the thread that must act first, such as a lock's holder, so that a dump can find
    /// deadlocks. `id` gives its [id](crate::thread::Thread::id), or zero, and must not wait.
    #[inline]
    pub fn on_thread(self, id: &'a dyn Fn() -> u64) -> Self {
        Self { on_thread: Some(id), ..self }
    }

    /// Also ends the park once `limit` has passed from now, by the clock of
    /// [`time::now`](crate::time::now). That is not an error.
    #[inline]
    pub fn timeout(self, limit: Duration) -> Self {
        if limit == Duration::MAX { self } else { self.until(Moment::after(limit)) }
    }

    /// Also ends the park at `until`.
    #[inline]
    pub(crate) fn until(self, until: Moment) -> Self {
        Self { until, is_timed: true, ..self }
    }

    /// Ends the park at `deadline`, if that comes first.
    #[inline]
    pub(crate) fn or_deadline(self, deadline: Moment) -> Self {
        Self { until: self.until.min(deadline), ..self }
    }

    /// For a wait that must not unwind. If it [holds its carrier](crate::thread::hold_carrier) and
    /// can never end, it is only reported.
    #[inline]
    pub fn never_panicking(self) -> Self {
        Self { may_panic: false, ..self }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn waiting(&self, since: Moment) -> Waiting {
        let on_thread = self.on_thread.map_or(0, |id| id());
        Waiting { kind: self.kind, on_thread, since, until: self.until }
    }
}

impl WaitKind {
    /// A wait of this kind.
    #[inline]
    pub const fn wait(self) -> Wait<'static> {
        Wait { kind: self, until: Moment::NEVER, on_thread: None, is_timed: false, may_panic: true }
    }
}

impl fmt::Debug for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// A waker that ends the calling thread's current or next [`park`].
///
/// It costs nothing to make, clone or drop, runs no user code, and may outlive the thread and its
/// runtime.
#[inline]
pub fn waker() -> Waker {
    Context::with(|context| context.key.waker())
}

/// Waits until the thread's [`waker`] is woken. It may return sooner, so call it in a loop.
///
/// A wake-up that came since the last park ends this one at once. Any other wait in between may
/// use it up, so check the condition after the last call that can wait.
///
/// # Cancellation
///
/// Fails without waiting in a cancelled region. A cancel that arrives during the wait ends it with
/// `Ok`, so that the caller checks its condition once more and a success is never lost.
///
/// # Panics
///
/// If the caller [holds its carrier](crate::thread::hold_carrier), and the thread that `wait`
/// [names](Wait::on_thread) is on the same one.
#[inline(always)]
pub fn park(wait: Wait<'_>) -> Result<(), Cancelled> {
    Context::with(
        #[inline(always)]
        |context| {
            context.anchor().link();
            let region = context.region();
            region.check()?;
            context.block(wait.or_deadline(region.deadline()));
            Ok(())
        },
    )
}

/// Like [`park`], but cancellation and deadlines do not make it fail.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn park_shielded(wait: Wait<'_>) {
    Context::with(
        #[inline(always)]
        |context| context.block(wait),
    );
}

/// Calls `poll` with the thread's waker, and parks, until it is ready. `poll` must not wait.
///
/// # Cancellation
///
/// Fails if the region is cancelled when `poll` is pending.
#[inline(always)]
pub fn wait_for<T>(
    wait: Wait<'_>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Cancelled> {
    let waker = waker();
    loop {
        if let Poll::Ready(value) = poll(&waker) {
            return Ok(value);
        }
        park(wait)?;
    }
}

/// Opens a call that can wait: yields if the thread has run for long, then checks for cancellation.
///
/// # Cancellation
///
/// Fails in a cancelled region.
#[inline]
pub fn checkpoint() -> Result<(), Cancelled> {
    Context::with(|context| {
        context.spend_budget();
        context.region().check()
    })
}

/// Like [`checkpoint`], for calls that ignore cancellation.
#[inline]
pub fn checkpoint_shielded() {
    Context::with(Context::spend_budget);
}

#[inline]
pub(crate) fn check() -> Result<(), Cancelled> {
    Context::with(|context| context.region().check())
}

/// The earliest deadline that the caller is under.
#[inline]
pub(crate) fn deadline() -> Moment {
    Context::with(|context| context.region().deadline())
}

#[inline(always)]
pub(crate) fn yield_now() -> Result<(), Cancelled> {
    Context::with(
        #[inline(always)]
        |context| {
            if context.hold_cause().is_some() || !context.switch(Suspend::YIELD, None) {
                std::thread::yield_now();
            }
            if context.region().is_plainly_live() {
                return Ok(());
            }
            // A thread that keeps yielding gains from the shorter check.
            if context.has_yielded.replace(true) {
                context.anchor().link();
            }
            context.region().check()
        },
    )
}

impl<T> RawJoinHandle<T> {
    /// Waits for the thread to end. If it has, this succeeds even in a cancelled region.
    #[inline(always)]
    pub(crate) fn wait(&mut self) -> Result<(), Cancelled> {
        if self.task().is_done() {
            checkpoint_shielded();
            return Ok(());
        }
        FailureOrder::forget();
        let id = self.task().id;
        wait_for(WaitKind::Join.wait().on_thread(&move || id), |waker| self.poll_done(waker))
            .inspect_err(|_| checkpoint_shielded())
    }
}

impl Context {
    /// Why the thread must not give up its carrier here, if it must not.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn hold_cause(&self) -> Option<HoldCause> {
        match (self.holds.cause(), &self.blocker) {
            (None, Blocker::Virtual(_)) => thread_locals::enclosing(self),
            (cause, _) => cause,
        }
    }

    #[inline]
    fn spend_budget(&self) {
        debug_assert_unlocked("wait");
        self.failing_since.set(None);
        let calls = self.calls.get() + 1;
        self.calls.set(calls);
        // The gaps double, so that reading the clock costs a run of cheap calls next to nothing.
        if calls >= CALLS_BEFORE_TIMING && calls.is_power_of_two() {
            self.yield_if_due(calls);
        }
    }

    #[cold]
    fn yield_if_due(&self, calls: u32) {
        let is_long = self.has_had_a_long_turn();
        // Among many threads, cutting their first long turns short would leave them all half done.
        let is_one_of_few = || ReadyQueue::with(|queue| queue.runnable()) < FEW;
        let ends_early = is_long && (self.takes_long_turns.get() || is_one_of_few());
        if calls < YIELD_BUDGET && !ends_early {
            return;
        }
        if self.hold_cause().is_some() {
            // The next call tries again. Starting afresh could land on a held call every time.
            return self.calls.set(calls - 1);
        }
        if is_long {
            // Otherwise the next thread's turn would seem to have begun with this one.
            Moment::refresh();
        }
        self.switch(Suspend::YIELD, None);
        // A thread that is slow between calls is timed from the first call of its next turn.
        self.calls.set(if is_long { CALLS_BEFORE_TIMING - 1 } else { 0 });
        self.takes_long_turns.update(|did| did || is_long);
    }

    /// A turn is timed from the carrier's last reading of the clock, which is usually just before it.
    fn has_had_a_long_turn(&self) -> bool {
        matches!(self.blocker, Blocker::Virtual(_))
            && Moment::now().since(Moment::recent()) >= LONG_TURN
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn block(&self, wait: Wait<'_>) {
        debug_assert_unlocked("wait");
        self.failing_since.set(None);
        if let Blocker::Os(blocker) = &self.blocker {
            return self.block_os_thread(blocker, wait);
        }
        if let Some(cause) = self.hold_cause() {
            self.deferred.prepare_to_wait();
            return self.wait_held(cause, wait);
        }
        self.status().begin_wait(wait.waiting(Moment::recent()));
        self.switch(Suspend(wait.until), wait.on_thread);
        self.status().end_wait();
    }

    /// Gives up the carrier until it resumes this thread. Returns false on an OS thread.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn switch(&self, suspend: Suspend, on_thread: Option<&dyn Fn() -> u64>) -> bool {
        debug_assert_unlocked("switch threads");
        self.deferred.prepare_to_wait();
        let Blocker::Virtual(yielder) = self.blocker else { return false };
        // SAFETY: the yielder is that of the coroutine which this context belongs to.
        let yielder = unsafe { yielder.as_ref() };
        if spans::in_use() || std::thread::panicking() {
            self.suspend_outside_spans(yielder, suspend, on_thread);
        } else {
            self.suspend(yielder, suspend, on_thread);
        }
        true
    }

    #[inline(always)]
    fn suspend(
        &self,
        yielder: &Yielder<Resume, Suspend>,
        suspend: Suspend,
        on_thread: Option<&dyn Fn() -> u64>,
    ) {
        let changes = changes::end_run(self);
        let why = yielder.suspend(suspend);
        if why != Resume::Run {
            self.answer_until_run(why, yielder, suspend, on_thread);
        }
        // SAFETY: the carrier leaves the context when this thread next suspends or ends.
        unsafe { self.enter() };
        self.calls.set(0);
        changes::begin_run(changes);
    }

    /// Does what the carrier asks of a thread that is not to run yet.
    #[cold]
    #[inline(never)]
    fn answer_until_run(
        &self,
        mut why: Resume,
        yielder: &Yielder<Resume, Suspend>,
        suspend: Suspend,
        on_thread: Option<&dyn Fn() -> u64>,
    ) {
        while why != Resume::Run {
            if why == Resume::Inspect {
                // SAFETY: the carrier leaves the context when this thread suspends again.
                unsafe { self.enter() };
                stack_request::leave(self.sample(on_thread));
            }
            // SAFETY: the context's stack is the one that this thread last switched to.
            why = unsafe { self.stack.get().switch_away(0, || yielder.suspend(suspend)) };
        }
    }

    /// Out of line, so that a thread with no subscriber and no panic carries nothing across its switches.
    #[cold]
    #[inline(never)]
    fn suspend_outside_spans(
        &self,
        yielder: &Yielder<Resume, Suspend>,
        suspend: Suspend,
        on_thread: Option<&dyn Fn() -> u64>,
    ) {
        let spans = self.move_spans(spans::exit_all);
        while_suspended(|| self.suspend(yielder, suspend, on_thread));
        if let Some(spans) = spans {
            self.move_spans(|| spans.restore());
        }
    }

    /// Calls the subscriber, unless it is the subscriber that waits. Such a wait may use up the
    /// wake-up of the park around it, so that park is made to end at once.
    #[cold]
    fn move_spans<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        if self.is_moving_spans.replace(true) {
            return None;
        }
        let is_parking = self.status().waiting().is_some();
        let result = call();
        if is_parking && self.status().waiting().is_none() {
            self.key.wake();
        }
        self.is_moving_spans.set(false);
        Some(result)
    }

    /// Runs `f`, which must not wait, on the carrier's stack or on a new one. This thread's own may
    /// be nearly full. Gives `None` if no stack can be had.
    pub(crate) fn on_spare_stack<R>(&self, f: impl FnOnce() -> R + Send) -> Option<R> {
        match self.blocker {
            // SAFETY: the yielder is that of the coroutine which this context belongs to.
            Blocker::Virtual(yielder) => Some(unsafe { yielder.as_ref() }.on_parent_stack(f)),
            Blocker::Os(_) => platform::on_new_stack(f),
        }
    }

    /// What this thread shows to a dump from inside a wait.
    #[cold]
    pub(super) fn sample(&self, on_thread: Option<&dyn Fn() -> u64>) -> Sample {
        // The user's closure runs in the middle of a wait, so it may neither switch nor unwind. Nor
        // may it yield from a continuation, as the thread would run on while it counts as parked.
        let continuation = self.continuation.take();
        let ask = || hold(HoldCause::Callback, || on_thread.map_or(0, |id| id()));
        let on_thread = catch(ask).map_err(discard_panic).unwrap_or(0);
        self.continuation.set(continuation);
        // A virtual thread's context is in its outermost frame.
        let root = std::ptr::from_ref(self).addr();
        let trace = self.on_spare_stack(|| stack_request::own_trace(root)).unwrap_or_default();
        Sample { thread: self.task().id, on_thread, trace }
    }

    #[cold]
    fn block_os_thread(&self, blocker: &OsBlocker, wait: Wait<'_>) {
        self.deferred.prepare_to_wait();
        self.holds.blocking_waits.update(|count| count.wrapping_add(1));
        let is_task = self.holds.cause() == Some(HoldCause::AsyncTask);
        let _task_wait = is_task.then(|| TaskWait::begin(wait));
        if blocker.registration.take_wake_up() {
            return;
        }
        let _announced = announce_wait();
        let remote_queue = &blocker.registration.remote_queue;
        let start = Moment::now();
        self.status().begin_wait(wait.waiting(start));
        let backoff = crossbeam_utils::Backoff::new();
        let spin_until = wait.until.min(blocker.spin.spin_until(start));
        while !remote_queue.is_notified() && Moment::now() < spin_until {
            backoff.snooze();
        }
        #[cfg(feature = "tokio")]
        if !is_task && !remote_queue.is_notified() {
            self.watch_tokio_worker(blocker, wait, start);
        }
        loop {
            blocker.parker.sleep(remote_queue, wait.until);
            let is_woken = remote_queue.clear();
            if !blocker.registration.requests.any() {
                break;
            }
            for request in blocker.registration.requests.take() {
                request.answer(self.sample(wait.on_thread), !is_woken);
                request.finish();
            }
            if is_woken {
                break;
            }
        }
        blocker.spin.add(Moment::now().since(start));
        self.status().end_wait();
    }

    /// On a worker of tokio's, does the first part of the wait, and reports if it goes on.
    #[cfg(feature = "tokio")]
    fn watch_tokio_worker(&self, blocker: &OsBlocker, wait: Wait<'_>, start: Moment) {
        use crate::engine::observe::tokio_worker;

        let (remote_queue, due) =
            (&blocker.registration.remote_queue, start + tokio_worker::REPORT_AFTER);
        if wait.until <= due || !tokio_worker::is_held_up() {
            return;
        }
        while !remote_queue.is_notified() {
            if due.has_passed() {
                return tokio_worker::report(wait.kind, self.sample(None).trace);
            }
            blocker.parker.sleep(remote_queue, due);
        }
    }
}
