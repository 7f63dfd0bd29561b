//! Having suspended threads show their stacks, for a dump.
//!
//! Only a thread's own host can run it, so an observer leaves a [`Request`] there and reads the
//! answers as they come. A host that is stuck never answers, and holds nothing up.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::shim::SpinLock;

const MAX_FRAMES: usize = 256;

/// Return addresses, innermost first.
pub(crate) type Trace = Arc<[usize]>;

thread_local! {
    /// What the thread that is being inspected has shown.
    static SHOWN: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct Request(pub(crate) SpinLock<Answers>);

#[derive(Default)]
pub(crate) struct Answers {
    pub(crate) samples: Vec<Sample>,
    /// Many threads have the same stack, which is kept once.
    traces: HashSet<Trace>,
    /// The first slot that has not been visited.
    pub(crate) next_slot: u32,
    pub(crate) is_complete: bool,
}

pub(crate) struct Sample {
    pub(crate) thread: u64,
    /// False once it has been woken, though its record still shows the wait.
    pub(crate) is_parked: bool,
    pub(crate) trace: Trace,
}

/// The requests that a host has not finished answering.
#[derive(Default)]
pub(crate) struct Requests {
    any: AtomicBool,
    open: SpinLock<Vec<Arc<Request>>>,
}

impl Requests {
    /// The caller must then notify the host's remote_queue.
    pub(crate) fn add(&self, request: Arc<Request>) {
        let mut open = self.open.lock();
        open.retain(|request| Arc::strong_count(request) > 1);
        open.push(request);
        self.any.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Takes those whose observers are still listening.
    pub(crate) fn take(&self) -> Vec<Arc<Request>> {
        let mut open = self.open.lock();
        self.any.store(false, Relaxed);
        open.drain(..).filter(|request| Arc::strong_count(request) > 1).collect()
    }
}

impl Request {
    /// Adds the stack that was last [shown](show) on this OS thread.
    pub(crate) fn answer(&self, thread: u64, is_parked: bool) {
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
pub(crate) fn show(root: usize) {
    _ = SHOWN.try_with(|shown| {
        let mut shown = shown.borrow_mut();
        shown.clear();
        crate::platform::walk_stack(|instruction, stack_pointer| {
            shown.push(instruction);
            shown.len() < MAX_FRAMES && !(root..root + 4096).contains(&stack_pointer)
        });
    });
}
