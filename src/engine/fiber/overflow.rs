//! The message for a stack overflow.

use std::fmt::Write;

use crate::engine::observe::status::Label;
use crate::engine::task::context::Context;
use crate::platform;

/// Ends the process with an explanation if `address` is in the running thread's guard.
pub(crate) fn explain_overflow(address: usize) {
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
