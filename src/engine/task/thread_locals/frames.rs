//! Walking the running stack in a few instructions a frame.
//!
//! The unwinder takes microseconds, so each OS thread remembers what it has learnt from it. A return
//! address tells which function a frame belongs to, and so how far above it the next return address
//! is stored. Every walk reads the real return addresses, so two call paths are never confused.

use std::cell::RefCell;

use super::program;
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::context::Context;
use crate::platform::introspect::LiveStack;
use crate::platform::walk_stack;

/// Bounds the cost of a switch in deep recursion.
const MAX_FRAMES: usize = 512;
const WORD: usize = size_of::<usize>();

thread_local! {
    static STEPS: RefCell<StepTable> = const { RefCell::new(StepTable { steps: Vec::new(), len: 0 }) };
}

/// The way from one return address to the next.
#[derive(Clone, Copy, Default)]
struct Step {
    /// See [`key`]. It is zero in a vacant entry.
    key: usize,
    /// How many bytes further up the next one is stored.
    distance: u32,
    /// Whether the walk ends here, because this is the outermost frame or has a cause.
    is_last: bool,
    cause: Option<HoldCause>,
}

/// The size of a frame that realigns the stack also depends on where it starts. So the key holds the
/// low bits of `location`, which is where `address` is stored.
#[inline(always)]
fn key(address: usize, location: usize) -> usize {
    address ^ (location << 57)
}

/// A hash table with linear probing. std's is much slower in a debug build.
struct StepTable {
    /// Their number is zero or a power of two, and at least four times `len`.
    steps: Vec<Step>,
    len: usize,
}

impl StepTable {
    /// Where `key` is, or else the vacant entry where it belongs.
    #[inline(always)]
    fn position(steps: &[Step], key: usize) -> usize {
        let mut index = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        loop {
            index &= steps.len() - 1;
            if steps[index].key == key || steps[index].key == 0 {
                return index;
            }
            index += 1;
        }
    }

    fn insert(&mut self, step: Step) {
        if 4 * self.len >= self.steps.len() {
            let larger = Self { steps: vec![Step::default(); (8 * self.len).max(256)], len: 0 };
            let old = std::mem::replace(self, larger).steps;
            old.into_iter().filter(|step| step.key != 0).for_each(|step| self.insert(step));
        }
        let index = Self::position(&self.steps, step.key);
        self.len += usize::from(std::mem::replace(&mut self.steps[index], step).key == 0);
    }

    /// Shows `visit` each return address, and gives the last step's cause. `None` means that a step
    /// is unknown.
    #[inline(always)]
    fn walk(&self, stack: LiveStack, mut visit: impl FnMut(usize)) -> Option<Option<HoldCause>> {
        let steps = &self.steps[..];
        if steps.is_empty() {
            return None;
        }
        let (mut address, mut location, mut frames) = (stack.pc, stack.sp, 0);
        while frames < MAX_FRAMES {
            let key = key(address, location);
            let step = &steps[Self::position(steps, key)];
            if step.key != key {
                return None;
            } else if step.is_last {
                return Some(step.cause);
            }
            location += step.distance as usize;
            address = stack.return_address_at(location)?;
            visit(address);
            frames += 1;
        }
        Some(None)
    }
}

#[inline(always)]
fn walk_known(stack: LiveStack, visit: impl FnMut(usize)) -> Option<Option<HoldCause>> {
    STEPS.try_with(|steps| steps.try_borrow().ok()?.walk(stack, visit)).ok()?
}

#[inline(never)]
pub(super) fn find_cause(context: &Context) -> Option<HoldCause> {
    let stack = LiveStack::here(context.stack.get());
    // Without `black_box` this could be a tail call, which would end the frame that `stack` describes.
    walk_known(stack, |_| ()).unwrap_or_else(|| std::hint::black_box(learn(context, stack)))
}

/// The caller's return addresses, innermost first.
#[inline(never)]
pub(super) fn trace(context: &Context) -> Vec<usize> {
    let (stack, mut trace) = (LiveStack::here(context.stack.get()), Vec::new());
    if walk_known(stack, |address| trace.push(address)).is_none() {
        learn(context, stack);
        trace.clear();
        walk_known(stack, |address| trace.push(address));
    }
    trace
}

/// Walks with the unwinder, and remembers the steps.
#[cold]
#[inline(never)]
fn learn(context: &Context, stack: LiveStack) -> Option<HoldCause> {
    context.on_spare_stack(|| {
        // The first frames are this function's own.
        let mut frames = Vec::new();
        walk_stack(|address, stack_pointer| {
            frames.push((address, stack_pointer));
            frames.len() < 2 * MAX_FRAMES
        });
        // A call can be the last instruction of its function.
        let cause_at = |address: usize| program::get().cause_at(address.wrapping_sub(1));
        if stack.return_address_at(stack.sp).is_none() {
            // Another library has switched stacks, so nothing can be remembered.
            return frames.iter().find_map(|&(address, _)| cause_at(address));
        }

        let is_on_stack = |&(address, stack_pointer): &(usize, usize)| {
            address != 0 && stack.return_address_at(stack_pointer.wrapping_sub(WORD)).is_some()
        };
        let mut callers = frames.into_iter().skip_while(|it| !is_on_stack(it));
        let (mut address, mut location) = (stack.pc, stack.sp);
        for _ in 0..MAX_FRAMES {
            // A caller's return address is stored below its stack pointer, at or near the top.
            let next = callers.next().filter(is_on_stack).and_then(|(caller, stack_pointer)| {
                let mut below = (location..stack_pointer).step_by(WORD).rev();
                Some((caller, below.find(|&it| stack.return_address_at(it) == Some(caller))?))
            });
            let cause = cause_at(address);
            let next = next.filter(|_| cause.is_none());
            let distance = next.map_or(0, |(_, above)| (above - location) as u32);
            let step =
                Step { key: key(address, location), distance, is_last: next.is_none(), cause };
            _ = STEPS.try_with(|steps| steps.try_borrow_mut().map(|mut steps| steps.insert(step)));
            let Some(next) = next else { return cause };
            (address, location) = next;
        }
        None
    })?
}
