//! Having waiting threads show their stacks, for a dump.
//!
//! Only a thread's own OS thread can run it, so an observer leaves a [`Request`] there and reads the
//! answers as they come. A carrier that is stuck never answers, and holds nothing up.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::platform::{self, OsMutex};

const MAX_FRAMES: usize = 256;

/// Return addresses, innermost first.
pub(crate) type Trace = Arc<[usize]>;

thread_local! {
    static LEFT: Cell<Option<Sample>> = const { Cell::new(None) };
}

/// What a thread shows of itself from inside a wait.
pub(crate) struct Sample {
    pub(crate) thread: u64,
    /// The id of the thread or scope that it waits for at this moment, or zero.
    pub(crate) on_thread: u64,
    pub(crate) trace: Trace,
}

pub(crate) struct Answer {
    pub(crate) sample: Sample,
    /// False once the thread has been woken, though its status still shows the wait.
    pub(crate) is_parked: bool,
}

/// One dump's question to one OS thread.
#[derive(Default)]
pub(crate) struct Request(OsMutex<Progress>);

#[derive(Default)]
struct Progress {
    /// By thread id.
    answers: HashMap<u64, Answer>,
    /// Many threads have the same stack, which is kept once.
    traces: HashSet<Trace>,
    /// The first slot that the carrier has not visited.
    next_slot: u32,
    is_finished: bool,
}

impl Request {
    /// Adds a sample, which must have been taken after the request was made.
    pub(crate) fn answer(&self, mut sample: Sample, is_parked: bool) {
        // If the sample saw a lock released, the observer must see the releaser's wait as over.
        std::sync::atomic::fence(SeqCst);
        let mut progress = self.0.lock();
        match progress.traces.get(&sample.trace) {
            Some(known) => sample.trace = known.clone(),
            None => _ = progress.traces.insert(sample.trace.clone()),
        }
        progress.answers.insert(sample.thread, Answer { sample, is_parked });
    }

    pub(crate) fn next_slot(&self) -> u32 {
        self.0.lock().next_slot
    }

    pub(crate) fn set_next_slot(&self, slot: u32) {
        self.0.lock().next_slot = slot;
    }

    pub(crate) fn finish(&self) {
        self.0.lock().is_finished = true;
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.0.lock().is_finished
    }

    pub(crate) fn answer_count(&self) -> usize {
        self.0.lock().answers.len()
    }

    pub(crate) fn take_answers(&self) -> HashMap<u64, Answer> {
        std::mem::take(&mut self.0.lock().answers)
    }
}

/// The requests that an OS thread has not finished answering. One whose observer has given up has no
/// other owner, and is dropped.
#[derive(Default)]
pub(crate) struct Requests {
    any: AtomicBool,
    open: OsMutex<Vec<Arc<Request>>>,
}

impl Requests {
    /// The caller must then notify the OS thread.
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

    /// For a thread in a held wait, which can answer only for itself. The requests stay open, so that
    /// the carrier answers for the other threads if the wait ends in time.
    pub(crate) fn unanswered_by(&self, thread: u64) -> Vec<Arc<Request>> {
        let is_unanswered = |request: &&Arc<Request>| {
            Arc::strong_count(request) > 1 && !request.0.lock().answers.contains_key(&thread)
        };
        self.open.lock().iter().filter(is_unanswered).cloned().collect()
    }
}

/// Leaves a sample for the carrier, which has resumed the calling thread only to get it.
pub(crate) fn leave(sample: Sample) {
    _ = LEFT.try_with(|left| left.set(Some(sample)));
}

pub(crate) fn take_left() -> Option<Sample> {
    LEFT.try_with(Cell::take).ok()?
}

/// The caller's stack, as far as the frame that holds the address `root`.
pub(crate) fn own_trace(root: usize) -> Trace {
    let mut trace = Vec::new();
    if cfg!(feature = "backtrace") {
        platform::walk_stack(|frame| {
            trace.push(frame.pc);
            trace.len() < MAX_FRAMES && !(root..root + 4096).contains(&frame.sp)
        });
    }
    trace.into()
}
