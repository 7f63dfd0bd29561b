//! A second stack within a thread, and the switch to and from it.
//!
//! A thread's context points into the stack that is running: at its regions, its bindings and its
//! continuations. Each resume swaps that [`View`] in, and out again afterwards. This also covers a
//! yield to an outer continuation: the outer resume saves the view of the inner one that was running.
//!
//! # Invariants
//!
//! 1. Frames on a started stack refer to the context of the thread that started it, so only that
//!    thread resumes it. Ids are never reused, and a context stays put while its thread runs.
//! 2. A stack is freed only after its body has ended. Otherwise it is leaked, together with the
//!    [`SuspendPoint`], bindings and runtime that its first frame holds, since subtasks may still use them.
//! 3. A view points only into its own stack, into those of continuations that were running inside
//!    it, and into what their first frames hold. Nothing in it belongs to whoever resumes it.
//! 4. The levels from `Context::continuation` outwards are just those whose resumes are in progress
//!    beneath the running code. Only they may be suspended. A dump hides them all while it calls
//!    user code.
//! 5. Frames may borrow from the OS thread's thread-locals; see [`tls_guard`].
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::engine::carrier::local::Carrier;
use crate::engine::config::InvalidSetting;
use crate::engine::continuation::stacks::{self, Lender};
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::context::{Context, Level, Regions};
use crate::engine::task::region::Region;
use crate::engine::task::scoped_values::Bindings;
use crate::engine::task::spans::{self, SavedSpans};
use crate::engine::task::thread_locals;
use crate::engine::time::clock::Moment;
use crate::engine::tls_guard;
use crate::error::{CancelReason, Cancelled, Payload, catch, while_suspended};
use crate::platform::{Bounds, Stack};
use crate::shim::debug_assert_unlocked;

type Body<I, Y, R> = Box<dyn FnOnce(Rc<SuspendPoint<I, Y>>, I) -> R>;
/// An input of `None` cancels it.
type Frames<I, Y, R> = Coroutine<Option<I>, Y, Result<R, Payload>, Stack>;
/// A yield, or the body's result or panic.
type Event<Y, R> = CoroutineResult<Y, Result<R, Payload>>;

/// Why a continuation did not run.
pub(crate) enum Refusal {
    Finished,
    WrongThread,
    ThreadEnding,
    NoStack,
    Setting(InvalidSetting),
}

/// Why a continuation cannot be suspended.
pub(crate) enum BadYield {
    /// The caller is not running inside it.
    NotRunning,
    /// That would leave a thread-local half initialised, for other code to initialise again.
    InsideInitialiser,
}

/// The state that a continuation shares with its body, which uses it to yield.
pub(crate) struct SuspendPoint<I, Y> {
    level: Level,
    /// Cancelled when the continuation is dropped, or its thread's runtime closes.
    region: Region,
    is_dropped: Cell<bool>,
    bindings: Bindings,
    yielder: Cell<*const Yielder<Option<I>, Y>>,
}

/// The state machine behind the public `Continuation`.
pub(crate) struct RawContinuation<I, Y, R>(State<I, Y, R>);

enum State<I, Y, R> {
    New { body: Body<I, Y, R>, bindings: Bindings, stack_size: Option<usize> },
    Started(Started<I, Y, R>),
    Finished,
}

/// Dropping one leaks its stack (invariant 2).
struct Started<I, Y, R> {
    coroutine: ManuallyDrop<Frames<I, Y, R>>,
    point: Rc<SuspendPoint<I, Y>>,
    thread_id: u64,
    view: View,
    spans: Option<SavedSpans>,
    lender: Lender,
}

/// The part of a context that belongs to the running stack.
#[derive(Clone, Copy)]
struct View {
    regions: Regions,
    bindings: NonNull<Bindings>,
    stack: Bounds,
    continuation: *const Level,
}

impl View {
    /// Puts this view in `context`, and returns the one that was there.
    #[inline]
    fn swap_into(self, context: &Context) -> Self {
        Self {
            regions: context.replace_regions(self.regions),
            bindings: context.bindings.replace(self.bindings),
            stack: context.stack.replace(self.stack),
            continuation: context.continuation.replace(self.continuation),
        }
    }
}

impl<I, Y> SuspendPoint<I, Y> {
    /// Gives `value` to the resume in progress, and returns the next one's input.
    #[inline]
    pub(crate) fn suspend(&self, value: Y) -> Result<Result<I, Cancelled>, BadYield> {
        debug_assert_unlocked("yield from a continuation");
        let stack =
            Context::with(|context| self.check_yield(context).map(|()| context.stack.get()))?;
        // SAFETY: invariant 4: the body has set the yielder, and its resume is beneath us.
        let yielder = unsafe { &*self.yielder.get() };
        let passed_bytes = size_of::<(Option<I>, Y)>();
        // SAFETY: the context's stack is the one that is running.
        let suspend = || unsafe { stack.switch_away(passed_bytes, || yielder.suspend(value)) };
        let input = if self.is_dropped.get() { None } else { while_suspended(suspend) };
        Ok(input.ok_or(CancelReason::Requested.into()))
    }

    /// Looks at each stack that a yield to this point would suspend.
    #[inline]
    fn check_yield(&self, context: &Context) -> Result<(), BadYield> {
        let mut inside = thread_locals::enclosing_on_this_stack(context);
        for level in context.levels() {
            if ptr::eq(level, &self.level) {
                return inside.map_or(Ok(()), |_| Err(BadYield::InsideInitialiser));
            }
            inside = inside.or(level.run_inside.get());
        }
        Err(BadYield::NotRunning)
    }
}

impl<I: 'static, Y: 'static, R: 'static> RawContinuation<I, Y, R> {
    /// `stack_size` comes from [`checked_stack_size`](crate::engine::checked_stack_size).
    pub(crate) fn new(stack_size: Option<usize>, body: Body<I, Y, R>) -> Self {
        Self(State::New { body, bindings: Bindings::current(), stack_size })
    }

    /// Runs the body until it yields or ends.
    #[inline]
    pub(crate) fn resume(&mut self, input: I) -> Result<Event<Y, R>, Refusal> {
        Context::with(|context| {
            if matches!(self.0, State::New { .. }) {
                self.start(context)?;
            }
            self.switch(context, Some(input))
        })
    }

    /// Puts a new body on a stack. If there is none to be had, it stays new.
    #[cold]
    fn start(&mut self, context: &Context) -> Result<(), Refusal> {
        let State::New { stack_size, .. } = self.0 else { return Ok(()) };
        let size = stack_size.map_or_else(stacks::default_size, Ok);
        let (stack, lender) = stacks::lend(size.map_err(Refusal::Setting)?, context.key.slot())
            .map_err(|_| Refusal::NoStack)?;
        let State::New { body, bindings, .. } = mem::replace(&mut self.0, State::Finished) else {
            unreachable!("it was new just now")
        };
        let (level, region, yielder) = (Level::default(), Region::new(), Cell::default());
        let point = Rc::new(SuspendPoint {
            level,
            region,
            is_dropped: Cell::new(false),
            bindings,
            yielder,
        });
        // The body borrows from the carrier: its region, and its runtime if it opens a scope.
        let runtime = Carrier::with(|it| it.map(|it| (it.remote.clone(), it.runtime.clone())));
        let parent = runtime.as_ref().map(|(remote, _)| &*remote.region);
        // SAFETY: the region is new and on the heap. It is unlinked on this carrier when the body
        // ends, or else leaked with its parent (invariant 2).
        unsafe { point.region.attach(parent, context.key, Moment::NEVER) };
        let root = NonNull::from(&point.region);
        let view = View {
            regions: Regions { innermost: root, anchor: root },
            bindings: NonNull::from(&point.bindings),
            stack: stack.bounds(),
            continuation: &raw const point.level,
        };
        let held = (point.clone(), runtime);
        let coroutine = Coroutine::with_stack(stack, move |yielder, input: Option<I>| {
            let (point, _runtime) = held;
            point.yielder.set(yielder);
            // Nothing may unwind out of a coroutine.
            catch(|| body(point.clone(), input.expect("the first resume has an input")))
        });
        tls_guard::note_start();
        thread_locals::prepare();
        self.0 = State::Started(Started {
            coroutine: ManuallyDrop::new(coroutine),
            point,
            thread_id: context.task().id,
            view,
            spans: None,
            lender,
        });
        Ok(())
    }
}

impl<I, Y, R> RawContinuation<I, Y, R> {
    pub(crate) fn is_done(&self) -> bool {
        matches!(self.0, State::Finished)
    }

    /// Cancels a started body, and runs it to its end if this thread may. Returns its panic.
    pub(crate) fn cancel(&mut self) -> Option<Payload> {
        let State::Started(started) = &self.0 else { return None };
        started.point.is_dropped.set(true);
        started.point.region.cancel(CancelReason::Requested);
        // An outer continuation was leaked in the middle of resuming this one, or it never began.
        if started.coroutine.done() || !started.coroutine.started() {
            return None;
        }
        Context::with(|context| self.switch(context, None)).ok()?.as_return()?.err()
    }

    #[inline]
    fn switch(&mut self, context: &Context, input: Option<I>) -> Result<Event<Y, R>, Refusal> {
        let State::Started(started) = &mut self.0 else { return Err(Refusal::Finished) };
        let run_inside = thread_locals::enclosing_on_this_stack(context);
        let is_in_destructor = |cause| cause == Some(HoldCause::Callback);
        let is_ending = tls_guard::is_thread_ending()
            || is_in_destructor(run_inside)
            || context.levels().any(|level| is_in_destructor(level.run_inside.get()));
        if is_ending && started.coroutine.started() {
            return Err(Refusal::ThreadEnding);
        }
        // Invariant 1. A coroutine also counts as done while a resume of it is in progress.
        if started.thread_id != context.task().id || started.coroutine.done() {
            return Err(Refusal::WrongThread);
        }
        let outer_spans = spans::in_use().then(spans::exit_all);
        if let Some(spans) = started.spans.take() {
            spans.restore();
        }

        let outer = started.view.swap_into(context);
        started.point.level.outer.set(outer.continuation);
        started.point.level.run_inside.set(run_inside);
        let passed_bytes = size_of::<(Option<I>, Event<Y, R>)>();
        // SAFETY: the outer view's stack is the one that is running.
        let event =
            unsafe { outer.stack.switch_away(passed_bytes, || started.coroutine.resume(input)) };
        started.view = outer.swap_into(context);

        if let CoroutineResult::Yield(_) = event {
            tls_guard::note_yield();
            started.lender.note_yield();
            started.spans = spans::in_use().then(spans::exit_all);
        } else if let State::Started(ended) = mem::replace(&mut self.0, State::Finished) {
            tls_guard::note_finish();
            ended.point.region.unlink();
            ended.lender.take_back(ManuallyDrop::into_inner(ended.coroutine).into_stack());
        }
        if let Some(spans) = outer_spans {
            spans.restore();
        }
        Ok(event)
    }
}
