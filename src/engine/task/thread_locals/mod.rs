//! Protecting std's thread-locals, which all the threads of a carrier share.
//!
//! std gives no hooks for this, so both checks work from the program's symbol table:
//!
//! - Before a thread gives up its carrier, [`enclosing`] looks on its stack for a thread-local's
//!   initialiser or destructor. A wait inside one must hold the carrier.
//! - In debug builds, [`changes`] reports a thread-local that is changed, kept across a wait and
//!   then restored.
//!
//! A program whose thread-locals all belong to well-known crates needs neither, and pays one load for
//! each switch.

pub(crate) mod changes;
mod frames;
mod program;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::context::Context;

static IS_NEEDED: AtomicBool = AtomicBool::new(false);

/// Reads the symbol table, unless that has been done. Call it before this OS thread first switches.
pub(crate) fn prepare() {
    if !program::get().functions.is_empty() && !IS_NEEDED.load(Relaxed) {
        IS_NEEDED.store(true, Relaxed);
    }
}

/// Whether the caller is inside a thread-local's initialiser ([`HoldCause::ThreadLocalInit`]) or
/// destructor ([`HoldCause::Callback`]).
#[inline(always)]
pub(crate) fn enclosing(context: &Context) -> Option<HoldCause> {
    if IS_NEEDED.load(Relaxed) {
        std::hint::cold_path();
        return frames::find_cause(context, true);
    }
    None
}

/// Like [`enclosing`], but it does not look beyond the running continuation.
#[inline(always)]
pub(crate) fn enclosing_on_this_stack(context: &Context) -> Option<HoldCause> {
    if IS_NEEDED.load(Relaxed) { frames::find_cause(context, false) } else { None }
}
