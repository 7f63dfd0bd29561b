//! Reporting a loomlet wait that holds up a worker of the program's own tokio runtime.

use std::collections::BTreeSet;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::coop;

use super::fold::fold;
use super::stack_request::Trace;
use super::status::WaitKind;
use super::symbols::Symbols;
use super::violation;
use crate::platform::{self, OsMutex};

/// A wait is reported once it has lasted as long as a pinned carrier's does by default.
pub(crate) const REPORT_AFTER: Duration = Duration::from_millis(100);

static SEEN_STACKS: OsMutex<BTreeSet<Trace>> = OsMutex::new(BTreeSet::new());
static REPORTED_LINES: OsMutex<BTreeSet<Option<String>>> = OsMutex::new(BTreeSet::new());

/// Whether tokio's other tasks cannot use this OS thread while it waits.
pub(crate) fn is_held_up() -> bool {
    tokio::runtime::worker_index().is_some() && has_task_budget()
}

/// A worker keeps its index inside `block_in_place`, which has handed its tasks on. What tells that
/// apart is that the task's budget, a `u8`, has no limit there.
fn has_task_budget() -> bool {
    let spend = || match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(undo) => Some(undo),
        Poll::Pending => None,
    };
    let affordable = (0..=u8::MAX).take_while(|_| coop::has_budget_remaining());
    let spent: Vec<_> = affordable.map(|_| spend()).collect();
    let is_limited = !coop::has_budget_remaining();
    // Each puts back the budget from before it, so the first goes last.
    spent.into_iter().rev().for_each(drop);
    is_limited
}

/// Prints to standard error, once for each line of the user's. `trace` is the waiting stack.
#[cold]
pub(crate) fn report(kind: WaitKind, trace: Trace) {
    if !SEEN_STACKS.lock().insert(trace.clone()) {
        return;
    }
    let stack = platform::on_new_stack(|| Symbols::default().stack(&trace));
    let line = fold(&stack.unwrap_or_default()).into_iter().next();
    let place = line.as_ref().map(|line| format!(" in {line}")).unwrap_or_default();
    if REPORTED_LINES.lock().insert(line) {
        violation::print(&format!(
            "loomlet: a wait ({kind}){place} has held up a tokio worker for {REPORT_AFTER:?}, \
             and the tasks behind it.\n  In async code, `.await` loomlet's handles and futures, and \
             move other waits to a virtual thread with `loomlet::spawn(..).await`."
        ));
    }
}
