//! Adding the virtual thread to std's panic message, which names only the carrier.
//!
//! The hook is set before `main`. So a hook of the program's replaces it, just as it replaces std's
//! message, and one that calls the hook before it gets both.

use std::fmt::{self, Write};
use std::panic::{self, PanicHookInfo};
use std::sync::OnceLock;

use crate::engine::observe::status::Label;
use crate::engine::observe::violation;
use crate::engine::task::context::Context;

/// Part of another library's panic message, and what to add when a virtual thread raises it.
const HINTS: &[(&str, &str)] =
    &[("already borrowed", SHARED_CELL), ("already mutably borrowed", SHARED_CELL)];

const SHARED_CELL: &str = "if that `RefCell` is in a `thread_local!`, another virtual thread may have \
                           it borrowed while it waits; use `loomlet::per_thread!`";

type Hook = Box<dyn Fn(&PanicHookInfo<'_>) + Send + Sync>;

pub(super) fn install() {
    // Kept here and not in the closure, so that nothing is allocated before `main`.
    static PREVIOUS: OnceLock<Hook> = OnceLock::new();
    PREVIOUS.get_or_init(panic::take_hook);
    panic::set_hook(Box::new(|info| {
        PREVIOUS.get().into_iter().for_each(|previous| previous(info));
        if let Some(Ok(note)) = Context::if_virtual(|context| describe(context, info)) {
            violation::print(&note);
        }
        if let Some(hint) = info.payload_as_str().and_then(crate::error::tokio_hint)
            && (cfg!(feature = "tokio") || Context::if_any(|_| ()).is_some())
        {
            violation::print(&format!("help: {hint}"));
        }
    }));
}

fn describe(context: &Context, info: &PanicHookInfo<'_>) -> Result<String, fmt::Error> {
    let task = context.task();
    let mut note = format!("note: the panic is in virtual thread {}", Label(task.id, task.name()));
    if let Some(site) = task.site() {
        write!(note, ", spawned at {site}")?;
    }
    let message = info.payload_as_str().unwrap_or_default();
    if let Some((_, hint)) = HINTS.iter().find(|(part, _)| message.contains(part)) {
        write!(note, "\nhelp: {hint}")?;
    }
    Ok(note)
}
