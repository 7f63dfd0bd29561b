//! What a dump holds.

use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::engine::observe::status::WaitKind;

/// Every thread and what it is doing. Print it for a tree of scopes in which threads with the same
/// stack are folded together, or call [`to_json`](Self::to_json). Printing folds the frames of
/// libraries too; `{:#}` shows every frame.
///
/// Threads are sampled one at a time while the program runs, so it is not a single instant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ThreadDump {
    /// When it was taken.
    pub time: SystemTime,
    /// The virtual threads that have started, and the OS threads that wait in loomlet or own a
    /// scope, by id.
    pub threads: Vec<ThreadInfo>,
    /// How many virtual threads are queued and have not started.
    pub unstarted: usize,
    /// Each is the ids of some threads that wait, with no deadline, each for the next and the last
    /// for the first. Only a cancel can end such waits.
    pub deadlocks: Vec<Vec<u64>>,
}

/// One thread of a [`ThreadDump`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ThreadInfo {
    /// Its [id](crate::thread::Thread::id).
    pub id: u64,
    /// Its name, if it was given one.
    pub name: Option<Arc<str>>,
    /// The line that started it. OS threads have none.
    pub site: Option<&'static Location<'static>>,
    /// The index of its carrier, within its runtime. OS threads have none.
    pub carrier: Option<usize>,
    /// Whether it is on its carrier, or for an OS thread, outside any of loomlet's waits. A virtual
    /// thread that also has a `wait` [holds its carrier](crate::thread::hold_carrier).
    pub is_running: bool,
    /// What it waits for, if it is parked.
    pub wait: Option<WaitInfo>,
    /// The id of its scope or executor.
    pub scope: Option<u64>,
    /// The name of its scope or executor.
    pub scope_name: Option<Arc<str>>,
    /// The id of the thread that owns its scope.
    pub owner: Option<u64>,
    /// Its frames, innermost first. There are none without the `backtrace` feature, for a thread that
    /// is computing, or for the others on a stuck carrier.
    pub stack: Arc<[String]>,
}

/// What a thread of a [`ThreadDump`] waits for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WaitInfo {
    /// The kind of thing.
    pub kind: WaitKind,
    /// The id of the lock's holder, of the thread being joined, or of the scope being left.
    pub on: Option<u64>,
    /// How long it has waited.
    pub elapsed: Duration,
    /// The time left until its deadline or the end of its sleep. Zero means that it is overdue.
    pub remaining: Option<Duration>,
}

impl ThreadInfo {
    pub(super) fn state(&self) -> &'static str {
        match self.wait {
            Some(_) => "waiting",
            None if self.is_running => "running",
            None => "runnable",
        }
    }
}
