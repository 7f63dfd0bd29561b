//! Taking the stack of an OS thread that sleeps in the kernel, without disturbing it.
//!
//! `/proc` gives such a thread's stack pointer and program counter. From those, the observer follows
//! the unwind tables on its own thread. It reads the stack through `/proc/self/mem`, so a wrong guess,
//! or a thread that wakes up meanwhile, gives an error and never a fault.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    Expression, Location, NativeEndian, Register, RegisterRule, UnwindContext, UnwindSection,
    Value,
};

use super::loaded::LoadedObject;

/// DWARF's numbers for the stack pointer and the frame pointer.
const SP: Register =
    if cfg!(target_arch = "aarch64") { gimli::AArch64::SP } else { gimli::X86_64::RSP };
const FP: Register =
    if cfg!(target_arch = "aarch64") { gimli::AArch64::X29 } else { gimli::X86_64::RBP };

const MAX_FRAMES: usize = 256;
/// The largest frame in which a frame record is looked for.
const MAX_FRAME_SIZE: usize = 128 << 10;
/// Any stack of a carrier is deeper than this, and a wrong guess seldom leads so far.
const PLAUSIBLE_DEPTH: usize = 6;

/// The return addresses of the thread, innermost first, if it sleeps throughout.
pub(super) fn of(thread: libc::pid_t) -> Option<Vec<usize>> {
    // The file says `running`, or gives the system call, its arguments, and then the two registers.
    let read_state = || fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok();
    let state = read_state()?;
    let parse = |field: &str| usize::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let mut fields = state.split_whitespace().rev().map(parse);
    let innermost = Frame { pc: fields.next()??, sp: fields.next()??, fp: None };

    let trace = unwind(innermost)?;
    (read_state()? == state).then_some(trace)
}

fn unwind(innermost: Frame) -> Option<Vec<usize>> {
    let mut unwinder = Unwinder(File::open("/proc/self/mem").ok()?, UnwindContext::new());
    let callers = std::iter::successors(Some(innermost), |&frame| {
        unwinder.caller(frame).or_else(|| unwinder.guess_caller(frame))
    });
    Some(callers.take(MAX_FRAMES).map(|frame| frame.pc).collect())
}

#[derive(Clone, Copy)]
struct Frame {
    pc: usize,
    sp: usize,
    /// Unknown until a frame is met that has saved it.
    fp: Option<usize>,
}

impl Frame {
    fn register(self, register: Register) -> Option<usize> {
        match register {
            SP => Some(self.sp),
            FP => self.fp,
            _ => None,
        }
    }
}

struct Unwinder(File, UnwindContext<usize>);

impl Unwinder {
    fn read(&self, address: usize) -> Option<usize> {
        let mut word = [0; _];
        self.0.read_exact_at(&mut word, address as u64).ok().map(|()| usize::from_ne_bytes(word))
    }

    /// The frame that called `frame`, according to the unwind tables.
    fn caller(&mut self, frame: Frame) -> Option<Frame> {
        // The call may be the last instruction of its function.
        let call = frame.pc.checked_sub(1)?;
        LoadedObject::at(call, |object| {
            let index_address = object.unwind_index()?;
            let bases = BaseAddresses::default().set_eh_frame_hdr(index_address as u64);
            let index = EhFrameHdr::new(object.bytes_from(index_address)?, NativeEndian);
            let index = index.parse(&bases, size_of::<usize>() as u8).ok()?;
            let tables_address = index.eh_frame_ptr().direct().ok()?;
            let bases = bases.set_eh_frame(tables_address);
            let mut tables =
                EhFrame::new(object.bytes_from(tables_address as usize)?, NativeEndian);
            if cfg!(target_arch = "aarch64") {
                tables.set_vendor(gimli::Vendor::AArch64);
            }
            let (call, find_cie) = (call as u64, EhFrame::cie_from_offset);
            let function = index.table()?.fde_for_address(&tables, &bases, call, find_cie).ok()?;
            let row = function.unwind_info_for_address(&tables, &bases, &mut self.1, call).ok()?;
            let (pc_rule, fp_rule) =
                (row.register(function.cie().return_address_register())?, row.register(FP));

            let sp = match row.cfa().clone() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    frame.register(register)?.wrapping_add_signed(offset as isize)
                }
                CfaRule::Expression(expression) => {
                    self.evaluate(expression.get(&tables).ok()?, function.cie().encoding(), frame)?
                }
            };
            let saved = |rule| match rule {
                RegisterRule::Offset(offset) => self.read(sp.wrapping_add_signed(offset as isize)),
                _ => None,
            };
            let fp = match fp_rule {
                None | Some(RegisterRule::SameValue) => frame.fp,
                Some(rule) => saved(rule),
            };
            Some(Frame { pc: without_signature(saved(pc_rule)?), sp, fp })
        })
    }

    /// Evaluates a DWARF expression. One leads from a continuation's stack to its thread's.
    fn evaluate(
        &self,
        expression: Expression<EndianSlice<'_, NativeEndian>>,
        encoding: Encoding,
        frame: Frame,
    ) -> Option<usize> {
        let value = |word: Option<usize>| word.map(|word| Value::Generic(word as u64));
        let mut evaluation = expression.evaluation(encoding);
        let mut need = evaluation.evaluate().ok()?;
        while need != EvaluationResult::Complete {
            need = match need {
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(value(frame.register(register))?).ok()?
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(value(self.read(address as usize))?).ok()?
                }
                _ => return None,
            };
        }
        let Location::Address { address } = evaluation.as_result().first()?.location else {
            return None;
        };
        Some(address as usize)
    }

    /// For a frame whose table needs a register that `/proc` does not give. Such code keeps a frame
    /// record, the caller's frame pointer and then the return address, so this looks for the nearest
    /// pair of words from which the tables lead on.
    fn guess_caller(&mut self, frame: Frame) -> Option<Frame> {
        if frame.fp.is_some() {
            return None;
        }
        for record in (frame.sp.next_multiple_of(16)..).step_by(16).take(MAX_FRAME_SIZE / 16) {
            let pc = without_signature(self.read(record + 8)?);
            let guess = Frame { pc, sp: record + 16, fp: self.read(record) };
            if (0..PLAUSIBLE_DEPTH).try_fold(guess, |frame, _| self.caller(frame)).is_some() {
                return Some(guess);
            }
        }
        None
    }
}

/// AArch64 may keep a signature in the top bits of a saved return address.
fn without_signature(address: usize) -> usize {
    address & ((1 << 48) - 1)
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::platform::walk_stack;

    #[test]
    fn a_frame_that_needs_the_unknown_frame_pointer_is_passed() {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code)] [u8; 256]);
        let aligned = Aligned([0; _]);
        black_box(&aligned);

        // Only the frames from this one outwards still exist after the walk.
        let mut frames = Vec::new();
        walk_stack(|frame| (frames.push(frame), true).1);
        let own = frames.iter().rposition(|it| it.sp <= (&raw const aligned).addr()).unwrap();
        let expected: Vec<_> = frames[own..].iter().map(|it| it.pc).filter(|&pc| pc != 0).collect();
        let found = unwind(Frame { pc: frames[own].pc, sp: frames[own].sp, fp: None }).unwrap();
        assert!(expected.len() > PLAUSIBLE_DEPTH && found.ends_with(&expected[1..]), "{found:x?}");
    }
}
