//! Threads that borrow from their maker, who therefore waits for them on every way out.
//!
//! This is the argument of `std::thread::scope`. A job and its output need only outlive `'scope`,
//! which [`Group::run`] picks and which ends inside it, and `run` neither returns nor unwinds before
//! each member has dropped its job and any unclaimed output, and counted itself out. Nothing that
//! the caller does with a handle can skip that wait, and a suspended stack is never freed.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{Location, resume_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use super::address::Address;
use super::bindings::Bindings;
use super::clock::Moment;
use super::context::Context;
use super::crew::Crew;
use super::pool::Pool;
use super::record::{Site, WaitKind};
use super::region::Region;
use super::spans;
use super::spawn::{Plan, Unstarted};
use super::spawner::Spawner;
use super::task::{Handle, Origin, Runnable, Start};
use super::wait::{park, park_shielded};
use crate::error::{CancelReason, Cancelled, catch, never_unwinding};

/// A set of borrowing threads, with some state `S` for them to share.
pub(crate) struct Group<'scope, 'env: 'scope, S: 'env> {
    pub(crate) state: &'scope S,
    crew: &'scope Crew,
    pool: &'scope Pool,
    /// Both are invariant, so that neither can be stretched or shrunk.
    _lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'env, S: 'env> Group<'_, 'env, S> {
    /// Runs `body` in a new region, then waits for every member. The first panic, the body's or a
    /// member's, cancels them all and is resumed after that wait.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn run<R>(
        state: &S,
        name: Option<Arc<str>>,
        deadline: Moment,
        body: impl for<'scope> FnOnce(&'scope Group<'scope, 'env, S>) -> R,
    ) -> R {
        Spawner::with_current(
            #[inline(always)]
            |pool| Self::run_on(pool, state, name, deadline, body),
        )
    }

    #[inline(always)]
    fn run_on<R>(
        pool: &Pool,
        state: &S,
        name: Option<Arc<str>>,
        deadline: Moment,
        body: impl for<'scope> FnOnce(&'scope Group<'scope, 'env, S>) -> R,
    ) -> R {
        Context::with(
            #[inline(always)]
            |owner| {
                let mut crew = Crew::new(name, owner.task().id, owner.lineage());
                // SAFETY: the regions are new and stay in this frame. Both are unlinked below,
                // once no member is left to link them.
                unsafe {
                    crew.body.attach(Some(owner.region()), owner.address, deadline);
                    crew.members.attach(Some(&crew.body), Address::NOBODY, Moment::NEVER);
                }
                let group = Group { state, crew: &crew, pool, _lifetimes: PhantomData };
                let result = owner.run_in(
                    &crew.body,
                    false,
                    #[inline(always)]
                    || {
                        let result =
                            catch(|| body(&group)).map_err(|panic| crew.record_panic(panic));
                        never_unwinding(
                            #[inline(always)]
                            || {
                                while !crew.count.is_zero() && !crew.count.watch() {
                                    park_shielded(WaitKind::Scope.wait().on_thread(&|| crew.id));
                                }
                            },
                        );
                        crew.disband();
                        result
                    },
                );
                match (crew.take_panic(), result) {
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

impl Spawner {
    /// Runs `f` on a thread of this runtime, in the caller's region and bindings, and waits for it.
    #[track_caller]
    pub(crate) fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        let (site, bindings, mut result) = (Location::caller(), Bindings::current(), None);
        let job = |start: Start| match start {
            Err(cancelled) if cancelled.reason() == CancelReason::NoStack => panic!("{cancelled}"),
            _ => result = Some(bindings.run(f)),
        };
        Group::run_on(&self.0, &(), None, Moment::NEVER, |group| {
            group.start(group.prepare(site, job).0)
        });
        result.expect("the job ran, or its panic was resumed")
    }
}

impl<'scope, S> Group<'scope, '_, S> {
    /// Makes a member. The group does not end before it has been started, or dropped, and has run.
    #[inline(always)]
    pub(crate) fn prepare<T: Send + 'scope>(
        &self,
        site: Site,
        job: impl FnOnce(Start) -> T + Send + 'scope,
    ) -> (Unstarted, Member<'scope, T>) {
        let extras = Context::with(|maker| {
            if self.crew.name.is_none() && maker.locals.is_empty() && !spans::in_use() {
                return None;
            }
            Some(
                Plan { inherits_span: true, ..Plan::at(site) }
                    .extras(maker, self.crew.name.clone()),
            )
        });
        self.crew.enrol(self.pool.config.parallelism);
        let origin = Origin {
            site: Some(site),
            family: self.crew.id,
            crew: Some(NonNull::from(self.crew)),
            extras,
        };
        // SAFETY: it is counted in, so `run` waits for it within `'scope`, which binds the handle too.
        let (task, handle) = unsafe { Runnable::borrowing(origin, job) };
        (Unstarted(Some(task)), Member { handle, _scope: PhantomData })
    }

    #[inline]
    pub(crate) fn start(&self, member: Unstarted) {
        member.submit(self.pool);
    }

    /// The region of the body, and so of the members too.
    #[inline]
    pub(crate) fn body_region(&self) -> &'scope Region {
        &self.crew.body
    }

    #[inline]
    pub(crate) fn members_region(&self) -> &'scope Region {
        &self.crew.members
    }

    #[inline]
    pub(crate) fn is_owner(&self) -> bool {
        Context::with(|context| context.task().id == self.crew.owner_id)
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.crew.has_panicked()
    }

    /// Waits until there are no members. Only the owner is ever woken from this.
    pub(crate) fn wait(&self) -> Result<(), Cancelled> {
        while !self.crew.count.is_zero() && !self.crew.count.watch() {
            park(WaitKind::Scope.wait().on_thread(&|| self.crew.id))?;
        }
        Ok(())
    }
}

/// A member's handle, which cannot leave its group.
pub(crate) struct Member<'scope, T> {
    pub(crate) handle: Handle<T>,
    _scope: PhantomData<&'scope ()>,
}
