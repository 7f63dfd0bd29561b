//! Walking the running stack in a few instructions a frame.
//!
//! The unwinder takes microseconds, so each OS thread remembers what it has learnt from it. A return
//! address tells which function a frame belongs to, and so where that frame keeps the next one. Every
//! walk reads the real return addresses, so two call paths that end alike are not confused.

use std::cell::RefCell;

use super::program;
use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::context::Context;
use crate::platform::introspect::{Frame, LiveStack};
use crate::platform::walk_stack;

/// Bounds the cost of a switch in deep recursion.
const MAX_FRAMES: usize = 512;
const WORD: usize = size_of::<usize>();
/// A function saves registers in at most this many words below its return address.
const SAVED_REGISTERS: usize = 8;

thread_local! {
    static STEPS: RefCell<StepTable> = const { RefCell::new(StepTable { steps: Vec::new(), len: 0 }) };
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Default)]
struct Step {
    /// The frame's `pc`, or zero in a vacant entry.
    pc: usize,
    /// How many bytes above the stored `pc` the frame's own return address is.
    distance: u32,
    way: Way,
    /// How many bytes below that return address the caller's frame pointer is saved, or zero.
    saved_fp: u8,
}

#[derive(Clone, Copy, Default)]
enum Way {
    #[default]
    ByDistance,
    /// The return address is just above the frame pointer. Such a frame may vary in size.
    ByFramePointer,
    /// The walk ends here: this is the outermost frame, or it gives a cause.
    End(Option<HoldCause>),
}

/// A hash table with linear probing. std's is much slower in a debug build.
struct StepTable {
    /// Their number is zero or a power of two, and at least four times `len`.
    steps: Vec<Step>,
    len: usize,
}

impl StepTable {
    /// Where the step for `pc` is, or else the vacant entry where it belongs.
    #[inline(always)]
    fn position(steps: &[Step], pc: usize) -> usize {
        // AArch64's instructions are four bytes each. Otherwise the low bits are as good as a hash.
        let mut index = pc >> 2;
        loop {
            index &= steps.len() - 1;
            if steps[index].pc == pc || steps[index].pc == 0 {
                return index;
            }
            index += 1;
        }
    }

    fn insert(&mut self, step: Step) {
        if 4 * self.len >= self.steps.len() {
            let larger = Self { steps: vec![Step::default(); (8 * self.len).max(256)], len: 0 };
            let old = std::mem::replace(self, larger).steps;
            old.into_iter().filter(|step| step.pc != 0).for_each(|step| self.insert(step));
        }
        let index = Self::position(&self.steps, step.pc);
        self.len += usize::from(std::mem::replace(&mut self.steps[index], step).pc == 0);
    }

    /// Shows `visit` each return address, and gives the cause that the walk ends with. `None` means
    /// that a step is unknown.
    #[inline(always)]
    fn walk(&self, stack: &LiveStack, mut visit: impl FnMut(usize)) -> Option<Option<HoldCause>> {
        let steps = &self.steps[..];
        // `location` is where `pc` is stored.
        let (Frame { mut pc, sp: mut location, mut fp }, mut frames) = (stack.innermost, 0);
        while frames < MAX_FRAMES {
            if steps.is_empty() || pc == 0 {
                return None;
            }
            let step = &steps[Self::position(steps, pc)];
            location = match step.way {
                _ if step.pc != pc => return None,
                Way::ByDistance => location + step.distance as usize,
                Way::ByFramePointer => fp.wrapping_add(WORD),
                Way::End(cause) => return Some(cause),
            };
            pc = stack.word_at(location)?;
            if step.saved_fp != 0 {
                fp = stack.word_at(location - step.saved_fp as usize)?;
            }
            visit(pc);
            frames += 1;
        }
        Some(None)
    }
}

/// A virtual thread's context is in its outermost frame, so a walk can end there.
#[inline(always)]
fn stack_of(context: &Context) -> LiveStack {
    LiveStack::here(context.stack.get(), std::ptr::from_ref(context).addr())
}

#[inline(always)]
fn walk_known(stack: &LiveStack, visit: impl FnMut(usize)) -> Option<Option<HoldCause>> {
    STEPS.try_with(|steps| steps.try_borrow().ok()?.walk(stack, visit)).ok()?
}

/// The cause that the innermost initialiser or destructor gives. It is looked for on the running stack
/// and, with `in_resumers`, on those that are running it as a continuation.
#[inline(never)]
pub(super) fn find_cause(context: &Context, in_resumers: bool) -> Option<HoldCause> {
    let stack = stack_of(context);
    match walk_known(&stack, |_| ()).unwrap_or_else(|| learn(context, &stack)) {
        None if in_resumers => context.levels().find_map(|level| level.run_inside.get()),
        cause => cause,
    }
}

/// The caller's return addresses, innermost first.
#[inline(never)]
pub(super) fn trace(context: &Context) -> Vec<usize> {
    let (stack, mut trace) = (stack_of(context), Vec::new());
    if walk_known(&stack, |address| trace.push(address)).is_none() {
        learn(context, &stack);
        trace.clear();
        walk_known(&stack, |address| trace.push(address));
    }
    trace
}

/// Walks with the unwinder, and remembers the steps. Borrowing `stack` keeps this from being a tail
/// call, which would end its innermost frame.
#[cold]
#[inline(never)]
fn learn(context: &Context, stack: &LiveStack) -> Option<HoldCause> {
    context.on_spare_stack(|| {
        // The first few are the frames of this function and of the unwinder.
        let mut frames = Vec::new();
        walk_stack(|frame| {
            frames.push(frame);
            frames.len() < 2 * MAX_FRAMES
        });
        // A call can be the last instruction of its function.
        let cause_in = |frame: &Frame| program::get().cause_at(frame.pc.wrapping_sub(1));
        let (mut frame, mut location) = (stack.innermost, stack.innermost.sp);
        if stack.word_at(location).is_none() {
            // Another library has switched stacks, so nothing can be remembered.
            return frames.iter().find_map(cause_in);
        }

        let is_caller =
            |it: &Frame| it.pc != 0 && stack.word_at(it.sp.wrapping_sub(WORD)).is_some();
        let mut callers = frames.into_iter().skip_while(|it| !is_caller(it));
        for _ in 0..MAX_FRAMES {
            let cause = cause_in(&frame);
            let caller = callers.next().filter(|it| cause.is_none() && is_caller(it));
            let next = caller.and_then(|it| Some((it, Step::between(stack, location, frame, it)?)));
            let end = Step { pc: frame.pc, way: Way::End(cause), ..Step::default() };
            let step = next.map_or(end, |(_, step)| step);
            _ = STEPS.try_with(|steps| steps.try_borrow_mut().map(|mut steps| steps.insert(step)));
            let Some((caller, _)) = next else { return cause };
            (frame, location) = (caller, location + step.distance as usize);
        }
        None
    })?
}

impl Step {
    /// Finds where `frame`, whose `pc` is stored at `location`, has saved its caller's registers.
    fn between(stack: &LiveStack, location: usize, frame: Frame, caller: Frame) -> Option<Self> {
        let mut top_down = (location..caller.sp).step_by(WORD).rev();
        let return_at = top_down.find(|&it| stack.word_at(it) == Some(caller.pc))?;
        let saved_fp = (top_down.take(SAVED_REGISTERS))
            .find(|&it| caller.fp != frame.fp && stack.word_at(it) == Some(caller.fp))
            .map_or(0, |it| (return_at - it) as u8);
        let has_fp = frame.fp == return_at - WORD;
        let way = if has_fp { Way::ByFramePointer } else { Way::ByDistance };
        Some(Self {
            pc: frame.pc,
            distance: (return_at - location).try_into().ok()?,
            way,
            saved_fp,
        })
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// Calls `f` below a path of frames that `bits` chooses. Some of them realign the stack.
    #[inline(never)]
    fn descend(bits: u32, f: &mut dyn FnMut()) {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code)] u8);
        #[inline(never)]
        fn realigning(bits: u32, f: &mut dyn FnMut()) {
            let aligned = Aligned(0);
            descend(bits, f);
            black_box(&aligned);
        }
        match bits {
            0 => f(),
            _ if bits & 1 == 1 => realigning(bits >> 1, f),
            _ => descend(bits >> 1, f),
        }
        black_box(());
    }

    #[test]
    fn known_steps_give_the_unwinders_frames_on_paths_that_were_never_walked() {
        let mut unknown = 0;
        let mut check = || {
            Context::with(|context| {
                let (stack, mut walked, mut unwound) = (stack_of(context), Vec::new(), Vec::new());
                if walk_known(&stack, |pc| walked.push(pc)).is_none() {
                    unknown += 1;
                    learn(context, &stack);
                    return;
                }
                walk_stack(|frame| (unwound.push(frame.pc), true).1);
                assert!(walked.len() > 4 && unwound.windows(walked.len()).any(|it| it == walked));
            })
        };
        (0..1000).for_each(|bits| descend(bits, &mut check));
        assert!(unknown < 20, "{unknown} walks needed the unwinder");
    }
}
