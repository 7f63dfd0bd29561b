//! What every kind of scope does: run subtasks, tell a failure from its echoes, and pick a result.
//!
//! A scope's error type is opaque, so only timing tells a cause from an echo: an error counts if
//! the scope was not cancelled when it came. It is recorded before anything is cancelled, so no
//! echo can overtake it.

use std::sync::Arc;
use std::time::Duration;

use super::limit::Limit;
use super::subtask::{Failure, Outcome, Queue, Subtask, SubtaskState};
use crate::engine::{self, Context, Moment, Site, Start};
use crate::error::{CancelReason, Cancelled, Error, catch};
use crate::lowlevel::{Bindings, checkpoint_shielded};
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

pub(super) type Group<'scope, 'env, E, X = ()> = engine::RawScope<'scope, 'env, Supervisor<E, X>>;

pub(super) struct Supervisor<E, X> {
    /// What a particular kind of scope shares besides.
    pub(super) extra: X,
    on_error: OnError<E>,
    from_cancelled: fn(Cancelled) -> E,
    limit: Option<Box<Limit>>,
    findings: SpinLock<Findings<E>>,
    has_heard_cancel: AtomicBool,
}

struct Findings<E> {
    first_error: Option<E>,
    /// The scope cancelled its subtasks itself, so their being cut short is no failure.
    is_shut_down: bool,
    cut_short: Option<Cancelled>,
}

impl<E: From<Cancelled>, X> Supervisor<E, X> {
    #[inline]
    pub(super) fn new(on_error: OnError<E>, options: &Options, extra: X) -> Self {
        Self {
            extra,
            on_error,
            from_cancelled: E::from,
            limit: options.max_concurrency.map(|places| Box::new(Limit::new(places))),
            has_heard_cancel: AtomicBool::new(false),
            findings: SpinLock::new(Findings {
                first_error: None,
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
        body: impl for<'scope> FnOnce(&'scope Group<'scope, 'env, E, X>) -> Result<R, E>,
    ) -> Result<R, E>
    where
        E: 'env,
        X: 'env,
    {
        let deadline = options.timeout.map_or(Moment::NEVER, Moment::after);
        let result = Group::run(&*self, options.name, deadline, |group| {
            body(group).map_err(|error| body_failed(group, error))
        });
        let Findings { first_error, cut_short, .. } = self.findings.get_mut();
        match (first_error.take(), result, *cut_short) {
            (Some(error), ..) | (None, Err(Some(error)), _) => Err(error),
            (None, Ok(_), Some(cancelled)) => Err(cancelled.into()),
            (None, Ok(value), None) => Ok(value),
            (None, Err(None), _) => unreachable!("the body's error was recorded"),
        }
    }
}

/// Gives the error back if it is an echo.
#[cold]
fn body_failed<E, X>(group: &Group<'_, '_, E, X>, error: E) -> Option<E> {
    match group.body_region().check() {
        Ok(()) => fail(group, error),
        Err(_) => Some(error),
    }
}

/// Cancels the scope. Gives the error back if another came first.
fn fail<E, X>(group: &Group<'_, '_, E, X>, error: E) -> Option<E> {
    let mut findings = group.state.findings.lock();
    let later = match findings.first_error {
        Some(_) => Some(error),
        None => findings.first_error.replace(error),
    };
    drop(findings);
    group.body_region().cancel(CancelReason::SiblingFailed);
    later
}

pub(super) fn shutdown<E, X>(group: &Group<'_, '_, E, X>) {
    if group.members_region().check().is_ok() {
        group.state.findings.lock().is_shut_down = true;
        group.members_region().cancel(CancelReason::Shutdown);
    }
}

#[track_caller]
pub(super) fn join<E, X>(group: &Group<'_, '_, E, X>) -> Result<(), Cancelled> {
    assert!(
        group.is_owner(),
        "only a scope's body may wait for all its subtasks: a subtask would wait for itself; join single subtasks instead"
    );
    checkpoint_shielded();
    group.wait()?;
    let findings = group.state.findings.lock();
    let is_whole = findings.first_error.is_none() && findings.cut_short.is_none();
    drop(findings);
    if is_whole && !group.has_panicked() { Ok(()) } else { group.body_region().check() }
}

#[track_caller]
pub(super) fn shutdown_gracefully<E, X>(group: &Group<'_, '_, E, X>, grace: Duration) -> bool {
    assert!(
        group.is_owner(),
        "only a scope's body may wait for all its subtasks; use `shutdown` in a subtask"
    );
    checkpoint_shielded();
    let has_drained = timeout(grace, || group.wait()).is_ok();
    shutdown(group);
    has_drained
}

/// Forks `f`, subject to the limit.
#[inline]
pub(super) fn fork<'scope, T: Send + 'scope, E: Send, X: Sync>(
    group: &'scope Group<'scope, '_, E, X>,
    site: Site,
    f: impl FnOnce() -> Result<T, E> + Send + 'scope,
) -> Subtask<'scope, T, E> {
    let queue = match &group.state.limit {
        Some(limit) if group.is_owner() => {
            if let Err(cancelled) = limit.wait_for_place() {
                note_cut_short(group, cancelled);
                return Subtask::refused(cancelled);
            }
            None
        }
        limit => limit.as_deref(),
    };
    let bindings = Bindings::current();
    let (subtask, member) = group.prepare(site, move |start: Start| {
        let _place = Place(group);
        bindings.run(|| run_subtask(group, start, f))
    });
    let admitted = match queue {
        Some(limit) => limit.admit_or_queue(member.handle.task().id, subtask),
        None => Some(subtask),
    };
    match admitted {
        Some(subtask) => {
            group.start(subtask);
            Subtask::forked(member, None)
        }
        None => Subtask::forked(member, Some(group)),
    }
}

/// See [`Scope::fork_then`](super::Scope::fork_then).
#[inline]
pub(super) fn fork_then<'scope, S: Send + 'scope, T, E: Send>(
    group: &'scope Group<'scope, '_, E>,
    site: Site,
    shared: S,
    f: impl FnOnce(&S) -> Result<T, E> + Send + 'scope,
    then: impl FnOnce(&S, Result<T, Cancelled>) + Send + 'scope,
) {
    let bindings = Bindings::current();
    let job = move |start: Start| {
        bindings.run(|| {
            let result = match catch(|| run_subtask(group, start, || f(&shared))) {
                Ok(outcome) => outcome.map_err(|failure| failure.cancelled),
                Err(panic) => {
                    group.record_panic(panic);
                    Err(CancelReason::SiblingFailed.into())
                }
            };
            then(&shared, result);
        });
    };
    group.start(group.prepare(site, job).0);
}

#[inline]
fn run_subtask<T, E, X>(
    group: &Group<'_, '_, E, X>,
    start: Start,
    f: impl FnOnce() -> Result<T, E>,
) -> Outcome<T, E> {
    match start {
        Ok(()) => f().map_err(|error| failed(group, error)),
        Err(cancelled) => Err(skipped(group, cancelled)),
    }
}

impl<E: Send, X: Sync> Queue for Group<'_, '_, E, X> {
    fn expedite(&self, id: u64) {
        if let Some(subtask) = self.state.limit.as_ref().and_then(|limit| limit.jump_queue(id)) {
            self.start(subtask);
        }
    }
}

/// A subtask's place under the limit, if there is one. It is given up even by a panic.
struct Place<'scope, 'env, E, X>(&'scope Group<'scope, 'env, E, X>);

impl<E, X> Drop for Place<'_, '_, E, X> {
    #[inline]
    fn drop(&mut self) {
        if let Some(next) = self.0.state.limit.as_ref().and_then(|limit| limit.leave()) {
            self.0.start(next);
        }
    }
}

/// The cancel that an error of the calling subtask would be an echo of.
pub(super) fn echo_of<E, X>(group: &Group<'_, '_, E, X>) -> Option<Cancelled> {
    if Context::with(|context| context.task().cancel_requested()) {
        return Some(CancelReason::Requested.into());
    }
    group.members_region().check().err().inspect(|cancelled| note_cut_short(group, *cancelled))
}

fn note_cut_short<E, X>(group: &Group<'_, '_, E, X>, cancelled: Cancelled) {
    // Every subtask of a cancelled scope comes here, and only the first need take the lock.
    if group.state.has_heard_cancel.load(Acquire) {
        return;
    }
    let mut findings = group.state.findings.lock();
    if !findings.is_shut_down {
        findings.cut_short.get_or_insert(cancelled);
    }
    group.state.has_heard_cancel.store(true, Release);
}

#[cold]
fn failed<E, X>(group: &Group<'_, '_, E, X>, error: E) -> Failure<E> {
    let site = Context::with(|context| context.task().site()).expect("subtasks have a site");
    let keep = |error, describe| Unread::new(error, site, describe);
    let (state, cancelled, error) = match (echo_of(group), &group.state.on_error) {
        (Some(cancelled), OnError::FailScope) => (SubtaskState::Cancelled, cancelled, None),
        (Some(cancelled), OnError::Keep(_)) => {
            (SubtaskState::Cancelled, cancelled, Some(keep(error, None)))
        }
        (None, OnError::FailScope) => {
            drop(fail(group, error));
            (SubtaskState::Failed, CancelReason::SiblingFailed.into(), None)
        }
        (None, OnError::Keep(describe)) => (
            SubtaskState::Failed,
            CancelReason::SiblingFailed.into(),
            Some(keep(error, Some(*describe))),
        ),
    };
    state.record();
    Failure { cancelled, error }
}

#[cold]
fn skipped<E, X>(group: &Group<'_, '_, E, X>, cancelled: Cancelled) -> Failure<E> {
    if cancelled.reason() == CancelReason::NoStack {
        return Failure { cancelled, ..failed(group, (group.state.from_cancelled)(cancelled)) };
    }
    echo_of(group);
    SubtaskState::Skipped.record();
    Failure { cancelled, error: None }
}
