//! Turning return addresses into the lines that a user wrote.
//!
//! A frame is known by its name or by its file, as builds with little debug information give only
//! one of the two in full.

use std::collections::HashMap;
use std::sync::Arc;

/// Everything from such a frame outwards is the carrier's.
const CARRIER: &[&str] = &[
    "loomlet::engine::fiber::",
    "loomlet::engine::scheduler::",
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/engine/fiber/"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/engine/scheduler/"),
];

/// Frames that say nothing about what a thread is doing, and are left out.
const HIDDEN: &[&str] = &[
    "loomlet::engine::",
    "loomlet::error::panic::",
    "loomlet::platform::",
    "loomlet::scope::supervisor::",
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/engine/"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/error/panic.rs"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/platform/"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/scope/supervisor.rs"),
    "backtrace::backtrace::",
    "/src/backtrace/",
    "corosensei",
    "core::ops::function::",
    "core/src/ops/function.rs",
    "core::panic::unwind_safe::",
    "std::panic",
    "std/src/panic",
    "core/src/panic/unwind_safe.rs",
    "std::thread::local::",
    "std/src/thread/local.rs",
    "__rust_try",
    "_Unwind_Backtrace",
];

/// One line for each frame, innermost first.
pub(crate) type Stack = Arc<[String]>;

/// Looks each address and each stack up once.
#[derive(Default)]
pub(crate) struct Symbols {
    /// An address has several frames where calls were inlined.
    frames: HashMap<usize, Vec<String>>,
    stacks: HashMap<Vec<usize>, Stack>,
}

impl Symbols {
    pub(crate) fn stack(&mut self, trace: &[usize]) -> Stack {
        if let Some(known) = self.stacks.get(trace) {
            return known.clone();
        }
        let frames = trace.iter().flat_map(|&address| {
            self.frames.entry(address).or_insert_with(|| resolve(address)).clone()
        });
        let own = frames.take_while(|line| !is_among(CARRIER, line));
        let stack: Stack = own
            .filter(|line| !is_among(HIDDEN, line) && !line.starts_with("stack_call_"))
            .collect();
        self.stacks.insert(trace.to_vec(), stack.clone());
        stack
    }
}

/// Paths on Windows have either separator, and often both.
fn is_among(marks: &[&str], line: &str) -> bool {
    if cfg!(windows) {
        let line = line.replace('\\', "/");
        return marks.iter().any(|mark| line.contains(&mark.replace('\\', "/")));
    }
    marks.iter().any(|mark| line.contains(mark))
}

#[cfg(not(feature = "backtrace"))]
fn resolve(_: usize) -> Vec<String> {
    Vec::new()
}

#[cfg(feature = "backtrace")]
fn resolve(address: usize) -> Vec<String> {
    let mut frames = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
        // A name with no path comes with all its type arguments, which can fill a screen.
        let name = name
            .split_once('<')
            .map(|(bare, _)| bare)
            .filter(|bare| !bare.is_empty() && !bare.contains("::"))
            .unwrap_or(&name);
        frames.push(match symbol.filename().zip(symbol.lineno()) {
            Some((file, line)) => format!("{name} at {}:{line}", file.display()),
            None => name.to_owned(),
        });
    });
    if frames.is_empty() && address != 0 {
        frames.push(format!("{address:#x}"));
    }
    frames
}

#[cfg(all(test, windows))]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_known_by_a_path_with_backslashes() {
        let frame = |file| format!(r"run at {}\src\{file}:1", env!("CARGO_MANIFEST_DIR"));
        assert!(is_among(CARRIER, &frame(r"engine\fiber\entry.rs")));
        assert!(!is_among(HIDDEN, &frame(r"sync\mutex.rs")));
    }
}
