//! What every kind of scope does: run subtasks, tell a failure from its effects, and pick a result.
//!
//! A scope's error type is opaque, so only timing tells a cause from an effect: an error counts if
//! the scope was not cancelled when it came. It is recorded before anything is cancelled, so no error
//! that the cancel causes can overtake it. An error that closed a channel on its way out counts from
//! that earlier time; see [`FailureOrder`].

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::limit::Limit;
use super::subtask::{Failure, Outcome, OwnError, Queue, Subtask, SubtaskState};
use crate::engine::{
    self, CachedBox, Context, FailureOrder, Moment, ScopedJoinHandle, Site, Start,
};
use crate::error::{CancelReason, Cancelled, Error, catch};
use crate::lowlevel::checkpoint_shielded;
use crate::shim::Ordering::{Acquire, Release};
use crate::shim::{AtomicBool, SpinLock};
use crate::timeout;
use crate::unhandled::Unread;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub(super) name: Option<Arc<str>>,
    pub(super) timeout: Option<Duration>,
    pub(super) max_concurrency: Option<usize>,
}

/// What a subtask's error does.
pub(super) enum OnError<E> {
    FailScope,
    /// It stays with the subtask, and is described by this function if nobody reads it.
    Keep(fn(E) -> Error),
}

pub(super) type RawScope<'scope, 'env, E, X = ()> =
    engine::RawScope<'scope, 'env, Supervisor<E, X>>;

pub(super) struct Supervisor<E, X> {
    /// The state that only one kind of scope has.
    pub(super) extra: X,
    on_error: OnError<E>,
    from_cancelled: fn(Cancelled) -> E,
    limit: Option<Box<Limit>>,
    failures: SpinLock<Failures<E>>,
    has_noted_cancel: AtomicBool,
}

struct Failures<E> {
    /// If a panic takes its place as the result, it goes to the failure hook.
    first_error: Option<Box<Unread<E>>>,
    /// The time of the first error or, while there is none, of the body's error after a cancel.
    order: Option<FailureOrder>,
    /// The scope cancelled its subtasks itself, so their being cut short is no failure.
    is_shut_down: bool,
    /// The deadline or outer cancel that made a subtask fail or be skipped.
    cut_short: Option<Cancelled>,
}

impl<E: From<Cancelled>, X> Supervisor<E, X> {
    #[inline]
    pub(super) fn new(on_error: OnError<E>, options: &Options, extra: X) -> Self {
        Self {
            extra,
            on_error,
            from_cancelled: E::from,
            limit: options.max_concurrency.map(|permits| Box::new(Limit::new(permits))),
            has_noted_cancel: AtomicBool::new(false),
            failures: SpinLock::new(Failures {
                first_error: None,
                order: None,
                is_shut_down: false,
                cut_short: None,
            }),
        }
    }

    /// Runs a scope to its end.
    #[inline(always)]
    #[track_caller]
    pub(super) fn run<'env, R>(
        &mut self,
        options: Options,
        body: impl for<'scope> FnOnce(&'scope RawScope<'scope, 'env, E, X>) -> Result<R, E>,
    ) -> Result<R, E>
    where
        E: 'env,
        X: 'env,
    {
        let deadline = options.timeout.map_or(Moment::NEVER, Moment::after);
        let site = Location::caller();
        FailureOrder::forget();
        let result = RawScope::run(&*self, options.name, deadline, |scope| {
            body(scope).map_err(|error| body_failed(scope, error, site))
        });
        let Failures { first_error, order, cut_short, .. } = self.failures.get_mut();
        let result = match (first_error.take().map(Unread::read), result, *cut_short) {
            (Some(error), ..) | (None, Err(Some(error)), _) => Err(error),
            (None, Ok(_), Some(cancelled)) => Err(cancelled.into()),
            (None, Ok(value), None) => Ok(value),
            (None, Err(None), _) => unreachable!("the body's error was recorded"),
        };
        result.inspect_err(|_| FailureOrder::inherit(*order))
    }
}

/// Gives the error back if the scope was cancelled already.
#[cold]
fn body_failed<E, X>(scope: &RawScope<'_, '_, E, X>, error: E, site: Site) -> Option<E> {
    let noted = FailureOrder::noted();
    if scope.body_region().check().is_err() {
        let mut failures = scope.state.failures.lock();
        if failures.first_error.is_none() {
            failures.order = noted;
            return Some(error);
        } else if noted.is_none() {
            return Some(error);
        }
    }
    fail(scope, error, noted, site)
}

/// Cancels the scope. Gives the error back if another came first.
fn fail<E, X>(
    scope: &RawScope<'_, '_, E, X>,
    error: E,
    noted: Option<FailureOrder>,
    site: Site,
) -> Option<E> {
    let order = Some(noted.unwrap_or_else(FailureOrder::next));
    let error = Unread::new(error, site, Some(describe_displaced));
    let mut failures = scope.state.failures.lock();
    let is_first = failures.first_error.is_none() || order < failures.order;
    let later = if is_first {
        failures.order = order;
        failures.first_error.replace(error)
    } else {
        Some(error)
    };
    drop(failures);
    scope.body_region().cancel(CancelReason::SiblingFailed);
    // An error that this one displaced belongs to another thread, and is dropped.
    later.map(Unread::read).filter(|_| !is_first)
}

/// A scope's errors need not be printable, so this can give only their type.
fn describe_displaced<E>(_: E) -> Error {
    Error::new(format!(
        "an error of type {} failed a scope, and a panic then took its place; to get the error, \
         pass `Cancelled` on with `?` instead of unwrapping it",
        std::any::type_name::<E>()
    ))
}

pub(super) fn shutdown<E, X>(scope: &RawScope<'_, '_, E, X>) {
    if scope.members_region().check().is_ok() {
        scope.state.failures.lock().is_shut_down = true;
        scope.members_region().cancel(CancelReason::Shutdown);
    }
}

#[track_caller]
pub(super) fn join<E, X>(scope: &RawScope<'_, '_, E, X>) -> Result<(), Cancelled> {
    assert!(
        scope.is_owner(),
        "only a scope's body may wait for all its subtasks: a subtask would wait for itself; join single subtasks instead"
    );
    checkpoint_shielded();
    scope.wait()?;
    let failures = scope.state.failures.lock();
    let has_succeeded = failures.first_error.is_none() && failures.cut_short.is_none();
    drop(failures);
    if has_succeeded && !scope.has_panicked() { Ok(()) } else { scope.body_region().check() }
}

#[track_caller]
pub(super) fn shutdown_gracefully<E, X>(scope: &RawScope<'_, '_, E, X>, grace: Duration) -> bool {
    assert!(
        scope.is_owner(),
        "only a scope's body may wait for all its subtasks; use `shutdown` in a subtask"
    );
    checkpoint_shielded();
    let has_drained = timeout(grace, || scope.wait()).is_ok();
    shutdown(scope);
    has_drained
}

/// Forks `f`, subject to the limit.
#[inline]
pub(super) fn fork<'scope, T: Send + 'scope, E: Send, X: Sync>(
    scope: &'scope RawScope<'scope, '_, E, X>,
    site: Site,
    f: impl FnOnce() -> Result<T, E> + Send + 'scope,
) -> Subtask<'scope, T, E> {
    let queue = match &scope.state.limit {
        Some(limit) if scope.is_owner() => {
            if let Err(cancelled) = limit.acquire() {
                note_cut_short(scope, cancelled);
                return Subtask::skipped(cancelled);
            }
            None
        }
        limit => limit.as_deref(),
    };
    let (subtask, thread) = scope.prepare(site, move |start: Start| {
        let _permit = Permit(scope);
        run_subtask(scope, start, f)
    });
    let admitted = match queue {
        Some(limit) => limit.admit_or_queue(thread.handle.task().id, subtask),
        None => Some(subtask),
    };
    match admitted {
        Some(subtask) => {
            scope.start(subtask);
            Subtask::forked(thread, None)
        }
        None => Subtask::forked(thread, Some(scope)),
    }
}

/// See [`Scope::fork_then`](super::Scope::fork_then).
#[inline]
pub(super) fn fork_then<'scope, S: Send + 'scope, T, E: Send>(
    scope: &'scope RawScope<'scope, '_, E>,
    site: Site,
    shared: S,
    f: impl FnOnce(&S) -> Result<T, E> + Send + 'scope,
    then: impl FnOnce(&S, Result<T, Cancelled>) + Send + 'scope,
) -> ScopedJoinHandle<'scope, ()> {
    let job = move |start: Start| {
        let result = match catch(|| run_subtask(scope, start, || f(&shared))) {
            Ok(outcome) => outcome.map_err(|failure| failure.into_inner().cancelled),
            Err(panic) => {
                scope.record_panic(panic);
                Err(CancelReason::SiblingFailed.into())
            }
        };
        then(&shared, result);
    };
    let (subtask, handle) = scope.prepare(site, job);
    scope.start(subtask);
    handle
}

#[inline]
fn run_subtask<T, E, X>(
    scope: &RawScope<'_, '_, E, X>,
    start: Start,
    f: impl FnOnce() -> Result<T, E>,
) -> Outcome<T, E> {
    match start {
        Ok(()) => f().map_err(|error| failed(scope, error)),
        Err(cancelled) => Err(skipped(scope, cancelled)),
    }
}

impl<E: Send, X: Sync> Queue for RawScope<'_, '_, E, X> {
    fn start_now(&self, id: u64) {
        if let Some(subtask) = self.state.limit.as_ref().and_then(|limit| limit.dequeue(id)) {
            self.start(subtask);
        }
    }
}

/// A subtask's permit under the limit, if there is one. It is released even by a panic.
struct Permit<'scope, 'env, E, X>(&'scope RawScope<'scope, 'env, E, X>);

impl<E, X> Drop for Permit<'_, '_, E, X> {
    #[inline]
    fn drop(&mut self) {
        if let Some(next) = self.0.state.limit.as_ref().and_then(|limit| limit.release()) {
            self.0.start(next);
        }
    }
}

/// Why the calling subtask is cancelled, unless it was failing before that. Its error then fails nothing.
pub(super) fn cancellation<E, X>(scope: &RawScope<'_, '_, E, X>) -> Option<Cancelled> {
    if FailureOrder::noted().is_some() {
        return None;
    }
    if Context::with(|context| context.task().cancel_requested()) {
        return Some(CancelReason::Requested.into());
    }
    note_if_cancelled(scope)
}

/// Notes that work was left undone, if the subtasks are cancelled, and gives the reason.
pub(super) fn note_if_cancelled<E, X>(scope: &RawScope<'_, '_, E, X>) -> Option<Cancelled> {
    scope.members_region().check().err().inspect(|cancelled| note_cut_short(scope, *cancelled))
}

fn note_cut_short<E, X>(scope: &RawScope<'_, '_, E, X>, cancelled: Cancelled) {
    // Every subtask of a cancelled scope comes here, and only the first need take the lock.
    if scope.state.has_noted_cancel.load(Acquire) {
        return;
    }
    let mut failures = scope.state.failures.lock();
    if !failures.is_shut_down {
        failures.cut_short.get_or_insert(cancelled);
    }
    scope.state.has_noted_cancel.store(true, Release);
}

#[cold]
fn failed<E, X>(scope: &RawScope<'_, '_, E, X>, error: E) -> CachedBox<Failure<E>> {
    let site = Context::with(|context| context.task().site()).expect("subtasks have a site");
    let sibling_failed = CancelReason::SiblingFailed.into();
    let (state, cancelled, error) = match (cancellation(scope), &scope.state.on_error) {
        (Some(cancelled), _) => (SubtaskState::Cancelled, cancelled, OwnError::Later(error)),
        (None, OnError::FailScope) => {
            let later = fail(scope, error, FailureOrder::noted(), site)
                .map_or(OwnError::None, OwnError::Later);
            (SubtaskState::Failed, sibling_failed, later)
        }
        (None, OnError::Keep(describe)) => {
            let kept = OwnError::Kept(Unread::new(error, site, Some(*describe)));
            (SubtaskState::Failed, sibling_failed, kept)
        }
    };
    state.record();
    CachedBox::new(Failure { cancelled, error })
}

#[cold]
fn skipped<E, X>(scope: &RawScope<'_, '_, E, X>, cancelled: Cancelled) -> CachedBox<Failure<E>> {
    if cancelled.reason() == CancelReason::NoStack {
        let failure = failed(scope, (scope.state.from_cancelled)(cancelled)).into_inner();
        return CachedBox::new(Failure { cancelled, ..failure });
    }
    cancellation(scope);
    SubtaskState::Skipped.record();
    Failure::without_error(cancelled)
}
