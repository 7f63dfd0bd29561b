//! Having suspended threads show their stacks, for a dump.
//!
//! Only a thread's own host can run it, so an observer leaves a [`Request`] there and reads the
//! answers as they come. A host that is stuck never answers, and holds nothing up.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::shim::Lock;

const MAX_FRAMES: usize = 256;

/// Return addresses, innermost first.
pub(super) type Trace = Arc<[usize]>;

thread_local! {
    /// What the thread that is being inspected has shown.
    static SHOWN: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Request(pub(super) Lock<Answers>);

#[derive(Default)]
pub(super) struct Answers {
    pub(super) samples: Vec<Sample>,
    /// Many threads have the same stack, which is kept once.
    traces: HashSet<Trace>,
    /// The first slot that has not been visited.
    pub(super) next_slot: u32,
    pub(super) is_complete: bool,
}

pub(super) struct Sample {
    pub(super) thread: u64,
    /// False once it has been woken, though its record still shows the wait.
    pub(super) is_parked: bool,
    pub(super) trace: Trace,
}

/// The requests that a host has not finished answering.
#[derive(Default)]
pub(super) struct Requests {
    any: AtomicBool,
    open: Lock<Vec<Arc<Request>>>,
}

impl Requests {
    /// The caller must then ring the host's mailbox.
    pub(super) fn add(&self, request: Arc<Request>) {
        let mut open = self.open.lock();
        open.retain(|request| Arc::strong_count(request) > 1);
        open.push(request);
        self.any.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Takes those whose observers are still listening.
    pub(super) fn take(&self) -> Vec<Arc<Request>> {
        let mut open = self.open.lock();
        self.any.store(false, Relaxed);
        open.drain(..).filter(|request| Arc::strong_count(request) > 1).collect()
    }
}

impl Request {
    /// Adds the stack that was last [shown](show) on this OS thread.
    pub(super) fn answer(&self, thread: u64, is_parked: bool) {
        _ = SHOWN.try_with(|shown| {
            let shown = shown.borrow();
            let mut answers = self.0.lock();
            let trace = answers.traces.get(&shown[..]).cloned().unwrap_or_else(|| {
                let trace = Trace::from(&shown[..]);
                answers.traces.insert(trace.clone());
                trace
            });
            answers.samples.push(Sample { thread, is_parked, trace });
        });
    }
}

/// Notes the caller's stack, up to the frame that holds the address `root`.
pub(super) fn show(root: usize) {
    _ = SHOWN.try_with(|shown| {
        let mut shown = shown.borrow_mut();
        shown.clear();
        crate::platform::walk_stack(|instruction, stack_pointer| {
            shown.push(instruction);
            shown.len() < MAX_FRAMES && !(root..root + 4096).contains(&stack_pointer)
        });
    });
}
