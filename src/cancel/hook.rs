//! Running a hook when the caller is cancelled, to stop work that cancellation cannot reach.
#![allow(unsafe_code)]

use std::panic::{Location, resume_unwind};
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::engine::{self, Moment, Region, RuntimeHandle, Site, SpawnOptions, spans};
use crate::error::{Cancelled, Payload, catch, never_unwinding};
use crate::future::{Timer, TimerCallback};
use crate::lowlevel::{Bindings, WaitKind, park_shielded, waker};
use crate::shim::SpinLock;
use crate::{check_cancelled, shield};

/// Runs `f`, and runs `hook` on another thread if the caller is cancelled or its deadline passes
/// before `f` has returned.
///
/// Use it to stop foreign work, such as a query that a driver runs inside [`blocking`](crate::blocking()).
/// Both closures may borrow. The hook runs at most once, on a new virtual thread that starts ahead of
/// any backlog. It sees the caller's scoped values and is under no deadline, so put a
/// [`timeout`](crate::timeout) inside it if it could hang. If it has begun, this call waits for it.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use loomlet::{on_cancel, timeout};
///
/// // std's channel knows nothing of deadlines, but a message ends its wait.
/// let (interrupt, inbox) = mpsc::channel();
/// let received = timeout(Duration::from_millis(10), || {
///     on_cancel(|| _ = interrupt.send("gave up"), || inbox.recv())
/// });
/// assert_eq!(received, Ok("gave up"));
/// ```
///
/// # Cancellation
///
/// `f` runs either way. If the caller is cancelled already the hook starts at once, perhaps before
/// `f` has begun the work that it should stop; call [`check_cancelled`] first to skip both.
///
/// # Panics
///
/// If `f` or the hook does, once both have ended.
#[track_caller]
#[doc(alias("AfterFunc", "stop_callback", "cancellation_hook"))]
pub fn on_cancel<R>(hook: impl FnOnce() + Send, f: impl FnOnce() -> R) -> R {
    let (site, runtime) = (Location::caller(), RuntimeHandle::current());
    let (bindings, span) = (Bindings::current(), spans::current());
    let hook: Box<dyn FnOnce() + Send + '_> = Box::new(move || {
        let _span = span.map(spans::Span::entered);
        bindings.run(|| shield(hook));
    });
    // SAFETY: only the lifetime changes. The hook is reached only through `state`, and nothing below
    // returns or unwinds before `finish` has dropped the hook or waited for it to end.
    let hook = unsafe { std::mem::transmute::<Box<dyn FnOnce() + Send + '_>, Hook>(hook) };
    let trigger = Arc::new(Trigger {
        state: SpinLock::new(State::Armed(hook)),
        site,
        runtime,
        caller: waker(),
    });
    let result = catch(|| {
        let deadline = engine::deadline();
        let _timer =
            (deadline != Moment::NEVER).then(|| Timer::set(deadline, site, trigger.clone()));
        Region::wake_on_cancel(trigger.clone().into(), f)
    });
    match (result, never_unwinding(|| trigger.finish())) {
        (Ok(result), Ok(())) => result,
        (Err(panic), _) | (_, Err(panic)) => resume_unwind(panic),
    }
}

type Hook = Box<dyn FnOnce() + Send>;

struct Trigger {
    state: SpinLock<State>,
    site: Site,
    runtime: RuntimeHandle,
    caller: Waker,
}

enum State {
    Armed(Hook),
    Running,
    Ended(Result<(), Payload>),
    /// The call of `on_cancel` has ended.
    Gone,
}

impl Trigger {
    fn take_hook(&self) -> Option<Hook> {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Running) {
            State::Armed(hook) => return Some(hook),
            other => *state = other,
        }
        None
    }

    fn run(&self, hook: Hook) {
        let ended = State::Ended(catch(hook));
        *self.state.lock() = ended;
        self.caller.wake_by_ref();
    }

    /// Makes sure that the hook has either run or been dropped, and gives its panic.
    fn finish(self: &Arc<Self>) -> Result<(), Payload> {
        // `f` may have noticed a deadline sooner than the timer did.
        if check_cancelled().is_err() {
            self.wake_by_ref();
        } else if let Some(unused) = self.take_hook() {
            return catch(|| drop(unused));
        }
        loop {
            let mut state = self.state.lock();
            match std::mem::replace(&mut *state, State::Gone) {
                State::Ended(ended) => return ended,
                other => *state = other,
            }
            drop(state);
            park_shielded(WaitKind::Join.wait().never_panicking());
        }
    }
}

impl Wake for Trigger {
    fn wake(self: Arc<Self>) {
        if let Some(hook) = self.take_hook() {
            let (options, runtime) =
                (SpawnOptions::at(self.site).without_locals(), self.runtime.clone());
            options.detached(move |_| self.run(hook)).start_urgently_on(&runtime);
        }
    }
}

impl TimerCallback for Trigger {
    fn fire(&self, waited: Result<(), Cancelled>) {
        if let Some(hook) = waited.ok().and_then(|()| self.take_hook()) {
            self.run(hook);
        }
    }
}
