//! Threads that borrow from their maker, who therefore waits for them on every way out.
//!
//! This is the argument of `std::thread::scope`. A job and its output need only outlive `'scope`,
//! which [`RawScope::run`] picks and which ends inside it, and `run` neither returns nor unwinds before
//! each member has dropped its job and any unclaimed output, and counted itself out. Nothing that
//! the caller does with a handle can skip that wait, and a suspended stack is never freed.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::marker::PhantomData;
use std::panic::{Location, resume_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::observe::status::{Site, WaitKind};
use crate::engine::spawn::handle::RuntimeHandle;
use crate::engine::spawn::options::{SpawnOptions, Unstarted};
use crate::engine::task::context::Context;
use crate::engine::task::park::{park, park_shielded};
use crate::engine::task::raw::{Origin, RawJoinHandle, Runnable, Start};
use crate::engine::task::region::Region;
use crate::engine::task::scope_data::ScopeData;
use crate::engine::task::scoped_values::Bindings;
use crate::engine::task::spans;
use crate::engine::task::{cancel_count, hold};
use crate::engine::time::clock::Moment;
use crate::engine::wake::key::WakeKey;
use crate::error::{CancelReason, Cancelled, Payload, catch, never_unwinding};

/// A set of borrowing threads, with some state `S` for them to share.
pub(crate) struct RawScope<'scope, 'env: 'scope, S: 'env> {
    pub(crate) state: &'scope S,
    scope: &'scope ScopeData,
    runtime: &'scope RuntimeState,
    /// The bindings that the scope was opened in.
    bindings: &'scope Bindings,
    /// Both are invariant, so that neither can be stretched or shrunk.
    _lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'env, S: 'env> RawScope<'_, 'env, S> {
    /// Runs `body` in a new region, then waits for every member. The first panic, the body's or a
    /// member's, cancels them all and is resumed after that wait.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn run<R>(
        state: &S,
        name: Option<Arc<str>>,
        deadline: Moment,
        body: impl for<'scope> FnOnce(&'scope RawScope<'scope, 'env, S>) -> R,
    ) -> R {
        RuntimeHandle::with_current(
            #[inline(always)]
            |runtime| Self::run_on(runtime, state, name, deadline, body),
        )
    }

    #[inline(always)]
    fn run_on<R>(
        runtime: &RuntimeState,
        state: &S,
        name: Option<Arc<str>>,
        deadline: Moment,
        body: impl for<'scope> FnOnce(&'scope RawScope<'scope, 'env, S>) -> R,
    ) -> R {
        Context::with(
            #[inline(always)]
            |owner| {
                // Looking for an initialiser walks the stack, so it is done only where it matters.
                let is_alone = runtime.config.max_carriers == 1;
                if let Some(cause) = if is_alone { owner.hold_cause() } else { owner.holds.cause() }
                {
                    check_can_wait(cause, runtime);
                }
                let mut scope = ScopeData::new(name, owner.task().id, owner.lineage());
                // SAFETY: the regions are new and stay in this frame. Both are unlinked below,
                // once no member is left to link them.
                unsafe {
                    scope.body.attach(Some(owner.region()), owner.key, deadline);
                    scope.members.attach(Some(&scope.body), WakeKey::NOBODY, Moment::NEVER);
                }
                let bindings = owner.bindings();
                let raw =
                    RawScope { state, scope: &scope, runtime, bindings, _lifetimes: PhantomData };
                let result = owner.run_in(
                    &scope.body,
                    false,
                    #[inline(always)]
                    || {
                        let result = catch(|| body(&raw))
                            .map_err(|panic| never_unwinding(|| scope.record_panic(panic)));
                        if !scope.count.is_zero() {
                            never_unwinding(|| wait_for_members(&scope));
                        }
                        scope.disband();
                        result
                    },
                );
                match (scope.take_panic(), result) {
                    (None, Ok(result)) => result,
                    (panic, result) => {
                        drop(result);
                        resume_unwind(panic.expect("the body's panic was recorded"))
                    }
                }
            },
        )
    }
}

/// Leaving a scope cannot panic, so a scope that could not be waited for is refused as it opens.
#[cold]
fn check_can_wait(cause: HoldCause, runtime: &RuntimeState) {
    let is_own = Carrier::with(|it| it.is_some_and(|it| std::ptr::eq(&*it.runtime, runtime)));
    if cause == HoldCause::AsyncTask {
        hold::refuse(cause, "a scope has to wait for its subtasks");
    } else if is_own && runtime.config.max_carriers == 1 {
        hold::refuse(cause, "this thread opens a scope, but its runtime has only one carrier");
    }
}

/// The wait that no cancel ends. Members that have not started are hurried once they are cancelled,
/// and a deadline marks nothing by itself, so this looks out for it.
fn wait_for_members(scope: &ScopeData) {
    let id = || scope.id;
    let wait = WaitKind::Scope.wait().on_thread(&id).never_panicking();
    while !scope.count.watch() {
        if scope.members.check().is_err() {
            cancel_count::note_cancel();
            park_shielded(wait);
        } else {
            park_shielded(wait.or_deadline(scope.members.deadline()));
        }
    }
}

impl RuntimeHandle {
    /// Runs `f` on a thread of this runtime, in the caller's region and bindings, and waits for it.
    #[track_caller]
    pub(crate) fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        let (site, mut result) = (Location::caller(), None);
        let job = |start: Start| match start {
            Err(cancelled) if cancelled.reason() == CancelReason::NoStack => panic!("{cancelled}"),
            _ => result = Some(f()),
        };
        RawScope::run_on(&self.0, &(), None, Moment::NEVER, |raw| {
            raw.start(raw.prepare(site, job).0)
        });
        result.expect("the job ran, or its panic was resumed")
    }
}

impl<'scope, S> RawScope<'scope, '_, S> {
    /// Makes a member, which runs in the caller's bindings. The scope does not end before it has
    /// been started, or dropped, and has run.
    #[inline(always)]
    pub(crate) fn prepare<T: Send + 'scope>(
        &self,
        site: Site,
        job: impl FnOnce(Start) -> T + Send + 'scope,
    ) -> (Unstarted, ScopedJoinHandle<'scope, T>) {
        let extras = Context::with(|maker| {
            if self.scope.name.is_none() && maker.locals.is_empty() && !spans::in_use() {
                return None;
            }
            Some(
                SpawnOptions { inherits_span: true, ..SpawnOptions::at(site) }
                    .extras(maker, self.scope.name.clone()),
            )
        });
        self.scope.add_member(self.is_owner(), self.runtime.config.parallelism);
        let origin = Origin {
            site: Some(site),
            sibling_key: self.scope.id,
            scope: Some(NonNull::from(self.scope)),
            extras,
        };
        // The scope's own bindings outlive every member, and so need no reference count.
        let bindings = Bindings::with_current(|it| match std::ptr::eq(it, self.bindings) {
            true => Cow::Borrowed(self.bindings),
            false => Cow::Owned(it.clone()),
        });
        let job = move |start| bindings.run(|| job(start));
        // SAFETY: it is counted in, so `run` waits for it within `'scope`, which binds the handle too.
        let (task, handle) = unsafe { Runnable::borrowing(origin, job) };
        (Unstarted(Some(task)), ScopedJoinHandle { handle, _scope: PhantomData })
    }

    #[inline]
    pub(crate) fn start(&self, member: Unstarted) {
        member.submit(self.runtime);
    }

    /// The region of the body, and so of the members too.
    #[inline]
    pub(crate) fn body_region(&self) -> &'scope Region {
        &self.scope.body
    }

    #[inline]
    pub(crate) fn members_region(&self) -> &'scope Region {
        &self.scope.members
    }

    #[inline]
    pub(crate) fn is_owner(&self) -> bool {
        Context::with(|context| context.task().id == self.scope.owner_id)
    }

    /// Does what a member's uncaught panic does.
    pub(crate) fn record_panic(&self, panic: Payload) {
        self.scope.record_panic(panic);
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.scope.has_panicked()
    }

    /// Waits until there are no members. Only the owner is ever woken from this.
    pub(crate) fn wait(&self) -> Result<(), Cancelled> {
        while !self.scope.count.is_zero() && !self.scope.count.watch() {
            park(WaitKind::Scope.wait().on_thread(&|| self.scope.id))?;
        }
        Ok(())
    }
}

/// A member's handle, which cannot leave its scope.
pub(crate) struct ScopedJoinHandle<'scope, T> {
    pub(crate) handle: RawJoinHandle<T>,
    _scope: PhantomData<&'scope ()>,
}
