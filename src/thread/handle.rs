//! A reference to a thread.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::engine::{Moment, TaskRef};

/// A reference to a thread, virtual or not. It is cheap to clone, and may outlive the thread.
#[derive(Clone)]
pub struct Thread {
    task: TaskRef,
}

/// Where a thread is in its life. It is for monitoring: it may have changed by the time it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Made by [`Builder::unstarted`](super::Builder::unstarted), and not started.
    New,
    /// Running, or queued to run.
    Runnable,
    /// Parked, with no time limit.
    Waiting,
    /// Parked until a time or a deadline at the latest.
    TimedWaiting,
    /// Ended.
    Terminated,
}

impl Thread {
    pub(super) fn new(task: TaskRef) -> Self {
        Self { task }
    }

    /// A positive number that no other thread of this process has had, or will have.
    #[doc(alias = "threadId")]
    pub fn id(&self) -> u64 {
        self.task.id
    }

    /// The name that it was given, if any.
    #[doc(alias = "getName")]
    pub fn name(&self) -> Option<&str> {
        self.task.name()
    }

    /// Whether it is a virtual thread.
    #[doc(alias = "isVirtual")]
    pub fn is_virtual(&self) -> bool {
        self.task.site().is_some()
    }

    /// Where it is in its life.
    #[doc(alias("getState", "isAlive"))]
    pub fn state(&self) -> State {
        match self.task.waiting() {
            _ if self.task.is_done() => State::Terminated,
            Some(waiting) if waiting.until == Moment::NEVER => State::Waiting,
            Some(_) => State::TimedWaiting,
            None if self.task.note() == HELD => State::New,
            None => State::Runnable,
        }
    }

    /// Ends its current or next [`park`](super::park). Unparks do not add up.
    pub fn unpark(&self) {
        self.task.unpark();
    }

    /// Cancels it for good: its current wait and all later ones fail, outside a
    /// [`shield`](crate::shield), and so do those of its subtasks. A spawned thread that has not
    /// started yet still runs its closure, up to the first wait.
    #[doc(alias = "interrupt")]
    pub fn cancel(&self) {
        self.task.cancel();
    }
}

/// The note on a thread that is made but held back.
pub(super) const HELD: u8 = u8::MAX;

impl PartialEq for Thread {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Thread {}

impl Hash for Thread {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread")
            .field("id", &self.id())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
