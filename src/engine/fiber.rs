//! A stack in use: the life of a thread from its first instruction to its last.
//!
//! When a thread ends and an unstarted one is next, the fiber runs that too, with no switch.
#![allow(unsafe_code)]

use std::fmt::Write;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use corosensei::{Coroutine, Yielder};

use super::carrier::Carrier;
use super::clock::Moment;
use super::context::{Blocker, Context, Resume, Suspend};
use super::record::{Identity, Label, Record};
use super::run_queue::RunQueue;
use super::task::{Extras, Runnable};
use crate::error::{CancelReason, Payload, catch, discard_panic};
use crate::platform::{self, Bounds, Stack};

pub(super) type Fiber = Coroutine<Resume, Suspend, (), Stack>;

/// What a fiber's stack is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// Any thread that takes the default size.
    Default,
    /// Only the thread that asked for its size.
    Custom,
    /// Only for telling a thread that no stack could be had.
    Reserve,
}

#[inline]
pub(super) fn new(stack: Stack, usage: Use, slot: u32, first: Runnable) -> Fiber {
    let bounds = stack.bounds();
    Coroutine::with_stack(stack, move |yielder: &Yielder<Resume, Suspend>, _| {
        Carrier::with(|carrier| {
            let carrier = carrier.expect("fibers run on carriers");
            let record = record_of(carrier, slot);
            // SAFETY: records never move, and a carrier frees only those of vacant slots.
            let record = unsafe { record.as_ref() };
            let mut next = Some(first);
            while let Some(task) = next {
                live(carrier, task, Berth { yielder, record, slot, bounds, usage });
                if usage != Use::Default {
                    return record.vacate();
                }
                next = carrier.successor();
                if next.is_none() {
                    record.vacate();
                    next = carrier.standby.wait(slot, || _ = yielder.suspend(Suspend::STAND_BY));
                }
            }
        });
    })
}

#[inline]
fn record_of(carrier: &Carrier, slot: u32) -> NonNull<Record> {
    let mut records = carrier.records.borrow_mut();
    while records.get(slot).is_none() {
        records.grow(&carrier.lease.records, usize::MAX);
    }
    records.get(slot).expect("it was just added").into()
}

/// What a fiber gives each of its threads.
#[derive(Clone, Copy)]
struct Berth<'a> {
    yielder: &'a Yielder<Resume, Suspend>,
    record: &'a Record,
    slot: u32,
    bounds: Bounds,
    usage: Use,
}

#[inline(always)]
fn live(carrier: &Carrier, runnable: Runnable, berth: Berth<'_>) {
    // SAFETY: neither this function nor the context uses it once `run` has tidied for the last time.
    let task = unsafe { runnable.peek() };
    // SAFETY: the crew lives until this thread is counted out, after its last use here.
    let crew = task.origin.crew.map(|crew| unsafe { crew.as_ref() });
    let parent =
        crew.map_or(&*carrier.station.region, |crew| crew.region_on(carrier.station.index));
    let address = RunQueue::with(|queue| queue.admit(berth.slot));
    // SAFETY: the region is on the heap and unused so far; `tidy` unlinks it while `parent` lives.
    unsafe { task.region.attach(Some(parent), address, Moment::NEVER) };

    let (id, site, family) = (task.id, task.origin.site, task.origin.family);
    berth.record.occupy(Identity { id, site, family, owner: crew.map_or(0, |crew| crew.owner_id) });
    carrier.departures.flush_before(|| family);
    carrier.publish(Some(berth.slot));
    carrier.newcomer.set(Some(family));
    carrier.station.progress.started.add(1);

    // SAFETY: all of these outlive this call, and the header outlives the code that runs in it.
    let context = unsafe {
        Context::new(&task, berth.record, Blocker::Virtual(berth.yielder.into()), berth.bounds)
    };
    // SAFETY: it is left below, and by the carrier whenever this thread suspends.
    unsafe { context.enter() };
    let has_extras = task.origin.extras.is_some();
    // Dropped below, so that threads without extras do not even check it.
    let span = ManuallyDrop::new(std::cell::Cell::new(
        task.origin.extras.as_deref().and_then(|extras| receive(&context, extras)),
    ));

    let start = match berth.usage {
        Use::Reserve => Err(CancelReason::NoStack.into()),
        _ => task.region.check(),
    };
    // Outside a scope the job catches its own panics: this is a destructor's, already printed.
    let report = |panic: Payload| match crew {
        Some(crew) => crew.record_panic(panic),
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
        task.region.unlink();
    });
    Context::leave();

    if has_extras {
        berth.record.set_names(None);
    }
    carrier.newcomer.set(None);
    carrier.station.progress.finished.add(1);
    if let Some(crew) = crew {
        // SAFETY: this thread is a member, and has ended.
        unsafe { carrier.departures.add(crew.into()) };
    }
}

/// Gives a starting thread its names and its parent's variables, and enters its span.
#[cold]
fn receive(context: &Context, extras: &Extras) -> Option<Box<impl Sized + use<>>> {
    if extras.names.thread.is_some() || extras.names.scope.is_some() {
        context.record().set_names(Some(extras.names.clone()));
    }
    let (span, bequests) = std::mem::take(&mut *extras.inheritance.lock());
    context.locals.receive(bequests);
    let span = span?;
    catch(|| Box::new(span.entered())).map_err(discard_panic).ok()
}

/// Ends the process with an explanation if `address` is in the running thread's guard.
pub(super) fn explain_overflow(address: usize) {
    Context::if_any(|context| {
        let (stack, task) = (context.stack.get(), context.task());
        if !stack.guard_contains(address) {
            return;
        }
        let mut text = Text { bytes: [0; _], len: 0 };
        let (what, setter) = match context.continuation.get().is_null() {
            true => ("virtual thread", "thread::Builder::stack_size"),
            false => ("a continuation of thread", "Continuation::with_stack_size"),
        };
        let name = task.name().map(|name| &name[..name.floor_char_boundary(128)]);
        _ = write!(text, "\nloomlet: {what} {}", Label(task.id, name));
        if let Some(site) = task.origin.site {
            _ = write!(text, ", spawned at {site},");
        }
        _ = writeln!(
            text,
            " has overflowed its stack of {} KiB.\nRaise the size with LOOMLET_STACK_SIZE, \
             Runtime::builder().stack_size(..) or {setter}(..).",
            stack.kib()
        );
        platform::write_and_abort(&text.bytes[..text.len]);
    });
}

/// A message that needs no allocation.
struct Text {
    bytes: [u8; 2048],
    len: usize,
}

impl Write for Text {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + part.len()).ok_or(std::fmt::Error)?;
        room.copy_from_slice(part.as_bytes());
        self.len += part.len();
        Ok(())
    }
}
