//! Turning return addresses into the lines that a user wrote.

use std::collections::HashMap;
use std::sync::Arc;

/// Frames of the machinery between a user's functions.
const PLUMBING: [&str; 12] = [
    "backtrace::",
    "corosensei::",
    "core::ops::function::",
    "core::panic::unwind_safe::",
    "loomlet::engine::",
    "loomlet::error::catch",
    "loomlet::platform::",
    "signal_hook",
    "std::panic",
    "std::thread::local::",
    "__rust_try",
    "stack_call_trampoline",
];
/// Everything outside a frame with this name is the carrier's.
const ROOTS: [&str; 3] =
    ["loomlet::engine::fiber::", "loomlet::engine::task::", "loomlet::engine::scheduler::"];

/// One line for each frame, innermost first.
pub(super) type Stack = Arc<[String]>;

/// Looks each address and each stack up once.
#[derive(Default)]
pub(super) struct Symbols {
    /// An address has several frames where calls were inlined.
    frames: HashMap<usize, Vec<String>>,
    stacks: HashMap<Vec<usize>, Stack>,
}

impl Symbols {
    pub(super) fn stack(&mut self, trace: &[usize]) -> Stack {
        if let Some(known) = self.stacks.get(trace) {
            return known.clone();
        }
        let is_among = |names: &[&str], line: &str| {
            names.iter().any(|name| line.trim_start_matches('<').starts_with(name))
        };
        let frames = trace.iter().flat_map(|&address| {
            self.frames.entry(address).or_insert_with(|| resolve(address)).clone()
        });
        let own = frames.take_while(|line| !is_among(&ROOTS, line));
        let stack: Stack = own.filter(|line| !is_among(&PLUMBING, line)).collect();
        self.stacks.insert(trace.to_vec(), stack.clone());
        stack
    }
}

fn resolve(address: usize) -> Vec<String> {
    let mut frames = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let Some(name) = symbol.name() else { return };
        frames.push(match symbol.filename().zip(symbol.lineno()) {
            Some((file, line)) => format!("{name:#} at {}:{line}", file.display()),
            None => format!("{name:#}"),
        });
    });
    if frames.is_empty() && address != 0 {
        frames.push(format!("{address:#x}"));
    }
    frames
}
