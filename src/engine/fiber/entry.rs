//! A stack in use: the life of a thread from its first instruction to its last.
//!
//! When a thread ends and an unstarted one is next, the fiber runs that too, with no switch.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use corosensei::{Coroutine, Yielder};

use crate::engine::carrier::local::Carrier;
use crate::engine::observe::status::{Identity, Status};
use crate::engine::task::context::{Blocker, Context, Resume, Suspend};
use crate::engine::task::raw::{Extras, Runnable};
use crate::engine::task::thread_locals::changes::{self, Changes};
use crate::engine::time::clock::Moment;
use crate::engine::tuning::FEW;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::error::{CancelReason, Payload, catch, discard_panic};
use crate::platform::{Bounds, Stack};

pub(crate) type Fiber = Coroutine<Resume, Suspend, (), Stack>;

/// What a fiber's stack is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    /// Any thread that takes the default size.
    Default,
    /// Only the thread that asked for its size.
    Custom,
    /// Only for telling a thread that no stack could be had.
    Reserve,
}

#[inline]
pub(crate) fn new(stack: Stack, usage: Use, slot: u32, first: Runnable) -> Fiber {
    let bounds = stack.bounds();
    Coroutine::with_stack(stack, move |yielder: &Yielder<Resume, Suspend>, _| {
        Carrier::with(|carrier| {
            let carrier = carrier.expect("fibers run on carriers");
            let status = status_of(carrier, slot);
            // SAFETY: statuses never move, and a carrier frees only those of vacant slots.
            let status = unsafe { status.as_ref() };
            status.stack.store(bounds);
            let mut next = Some(first);
            while let Some(task) = next {
                let sibling_key = task.origin.sibling_key;
                run_thread(carrier, task, FiberInfo { yielder, status, slot, bounds, usage });
                if usage != Use::Default {
                    return status.vacate();
                }
                next = carrier.successor(sibling_key);
                if next.is_none() {
                    status.vacate();
                    next = carrier.fiber_cache.wait(slot, || _ = yielder.suspend(Suspend::CACHED));
                }
            }
        });
    })
}

#[inline]
fn status_of(carrier: &Carrier, slot: u32) -> NonNull<Status> {
    let mut statuses = carrier.statuses.borrow_mut();
    while statuses.get(slot).is_none() {
        statuses.grow(&carrier.registration.statuses, usize::MAX);
    }
    statuses.get(slot).expect("it was just added").into()
}

/// What a fiber gives each of its threads.
#[derive(Clone, Copy)]
struct FiberInfo<'a> {
    yielder: &'a Yielder<Resume, Suspend>,
    status: &'a Status,
    slot: u32,
    bounds: Bounds,
    usage: Use,
}

#[inline(always)]
fn run_thread(carrier: &Carrier, runnable: Runnable, fiber: FiberInfo<'_>) {
    // SAFETY: neither this function nor the context uses it once `run` has cleaned up for the last time.
    let task = unsafe { runnable.peek() };
    // SAFETY: the scope lives until this thread is counted out, after its last use here.
    let scope = task.origin.scope.map(|scope| unsafe { scope.as_ref() });
    let parent =
        scope.map_or(&*carrier.remote.region, |scope| scope.region_on(carrier.remote.index));
    let address = ReadyQueue::with(|queue| queue.admit(fiber.slot));
    // SAFETY: the region is on the heap and unused so far; `clean_up` unlinks it while `parent` lives.
    unsafe { task.region.attach(Some(parent), address, Moment::NEVER) };

    let (id, site, sibling_key) = (task.id, task.origin.site, task.origin.sibling_key);
    fiber.status.occupy(Identity {
        id,
        site,
        sibling_key,
        owner: scope.map_or(0, |scope| scope.owner_id),
    });
    carrier.pending_exits.flush_before(|| sibling_key);
    carrier.publish(Some(fiber.slot));
    carrier.sampler.on_start(&carrier.runtime.profiles, &task, || {
        scope.is_some_and(|it| it.count.get() <= FEW)
    });
    carrier.remote.progress.started.add(1);
    carrier.remote.waits.end(task.made_at);

    // SAFETY: all of these outlive this call, and the header outlives the code that runs in it.
    let context = unsafe {
        Context::new(&task, fiber.status, Blocker::Virtual(fiber.yielder.into()), fiber.bounds)
    };
    // SAFETY: it is left below, and by the carrier whenever this thread suspends.
    unsafe { context.enter() };
    changes::begin_run(Changes::default());
    let has_extras = task.origin.extras.is_some();
    // Dropped below, so that threads without extras do not even check it.
    let span = ManuallyDrop::new(std::cell::Cell::new(
        task.origin.extras.as_deref().and_then(|extras| receive(&context, extras)),
    ));

    let start = match fiber.usage {
        Use::Reserve => Err(CancelReason::NoStack.into()),
        _ => task.region.check(),
    };
    // Outside a scope the job catches its own panics: this is a destructor's, already printed.
    let report = |panic: Payload| match scope {
        Some(scope) => scope.record_panic(panic),
        None => discard_panic(panic),
    };
    runnable.run(start, |panic| {
        panic.map(report);
        if has_extras {
            catch(|| drop(span.take())).err().map(report);
        }
        // Dropping a panic's payload can set more of them.
        while !context.locals.is_empty() {
            context.drop_locals().map(report);
        }
        changes::review(&context);
        task.region.unlink();
    });
    Context::leave();

    if has_extras {
        fiber.status.set_names(None);
    }
    carrier.sampler.on_end(&carrier.runtime.profiles);
    carrier.remote.progress.finished.add(1);
    if let Some(scope) = scope {
        // SAFETY: this thread is a member, and has ended.
        unsafe { carrier.pending_exits.add(scope.into()) };
    }
}

/// Gives a starting thread its names and its parent's variables, and enters its span.
#[cold]
fn receive(context: &Context, extras: &Extras) -> Option<Box<impl Sized + use<>>> {
    if extras.names.thread.is_some() || extras.names.scope.is_some() {
        context.status().set_names(Some(extras.names.clone()));
    }
    let (span, inherited) = std::mem::take(&mut *extras.inheritance.lock());
    context.locals.receive(inherited);
    let span = span?;
    catch(|| Box::new(span.entered())).map_err(discard_panic).ok()
}
