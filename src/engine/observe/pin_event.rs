//! What is said of a thread that holds its carrier for long.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::observe::fold::fold;
use crate::engine::observe::status::Label;

/// Why a thread's waits block its carrier, so that no neighbour runs during them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum HoldCause {
    /// It is inside [`hold_carrier`](crate::thread::hold_carrier).
    Requested,
    /// It is inside the `poll` of a future that [`block_on`](crate::block_on) runs.
    Poll,
    /// It is inside the initialiser of a std `thread_local!`.
    ThreadLocalInit,
    /// It is inside a waker, hook or destructor, which a call that never waits has run.
    Callback,
    /// It is no virtual thread, but a tokio task that the carrier runs between its threads.
    AsyncTask,
}

impl HoldCause {
    /// What the user can do about it.
    pub(crate) fn remedy(self) -> &'static str {
        match self {
            Self::Requested => {
                "Move the wait out of `hold_carrier`, or move the whole call to `loomlet::blocking`."
            }
            Self::Poll => "Inside a future, use `.await`; or move the wait out of `block_on`.",
            Self::ThreadLocalInit => {
                "Use `per_thread!`, or make the value before the thread-local is first used."
            }
            Self::AsyncTask => {
                "In a tokio task, use `.await`: for blocking code, `loomlet::spawn(..).await`. Or run tokio on threads of its own, with `RuntimeBuilder::tokio`."
            }
            Self::Callback => "Have the callback spawn a thread for the part that waits.",
        }
    }
}

impl fmt::Display for HoldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AsyncTask => "inside a tokio task",
            Self::Requested => "inside `hold_carrier`",
            Self::Poll => "inside a future that `block_on` is polling",
            Self::ThreadLocalInit => "inside the initialiser of a `thread_local!`",
            Self::Callback => "inside a waker, hook or destructor that must not switch threads",
        })
    }
}

/// A thread has held its carrier for long, while others could not run or past its deadline. Printing it gives the report
/// that goes to standard error by default.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias = "VirtualThreadPinned")]
pub struct PinEvent {
    /// The thread's [id](crate::thread::Thread::id), or zero for a [tokio task](HoldCause::AsyncTask).
    pub thread: u64,
    /// Its name, if it was given one.
    pub name: Option<Arc<str>>,
    /// The line that started it.
    pub site: &'static Location<'static>,
    /// The index of its carrier.
    pub carrier: usize,
    /// How long it had held the carrier; it may hold it still.
    pub held: Duration,
    /// Whether it was asleep in the kernel, rather than computing.
    pub is_blocked: bool,
    /// Why no other thread could run, if it was in a wait that [holds the
    /// carrier](crate::thread::hold_carrier).
    pub cause: Option<HoldCause>,
    /// Whether it was blocked past its deadline, which only loomlet's own waits obey.
    pub is_past_deadline: bool,
    /// How many threads cannot run until it lets go.
    pub delayed: usize,
    /// Its frames, innermost first, under [`TracePinned::Full`](crate::TracePinned::Full). They can
    /// be had only on Linux, for a thread that is blocked.
    pub stack: Arc<[String]>,
}

impl fmt::Display for PinEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { site, carrier, held, delayed, .. } = self;
        if let Some(cause @ HoldCause::AsyncTask) = self.cause {
            let doing = if self.is_blocked { "blocked" } else { "computing" };
            return write!(
                f,
                "loomlet: a tokio task, on the runtime set up at {site}, has pinned carrier {carrier} for {held:.0?}, {doing}; threads behind it: {delayed}.\n  {}",
                cause.remedy()
            );
        }
        let (doing, remedy) = match (self.cause, self.is_blocked) {
            (Some(cause), _) => (format!("waiting {cause}"), cause.remedy()),
            (None, true) => (
                if self.is_past_deadline { "blocked past its deadline" } else { "blocked" }
                    .to_owned(),
                "Wrap the blocking call in `loomlet::blocking`, or use loomlet's own sleep, locks and sockets; a std lock that is held across a wait can block a carrier for good, and so can a `LazyLock` whose initialiser waits: use `loomlet::sync`.",
            ),
            (None, false) => (
                "computing".to_owned(),
                "Call `loomlet::yield_now` now and then, or move the work to `loomlet::blocking`.",
            ),
        };
        let thread = Label(self.thread, self.name.as_deref());
        write!(
            f,
            "loomlet: virtual thread {thread}, spawned at {site}, has pinned carrier {carrier} for {held:.0?}, {doing}; "
        )?;
        write!(f, "threads behind it: {delayed}.\n  {remedy}")?;
        if self.stack.is_empty() && self.is_blocked {
            f.write_str("\n  LOOMLET_TRACE_PINNED=full shows where it is.")?;
        }
        fold(&self.stack).iter().try_for_each(|frame| write!(f, "\n    {frame}"))
    }
}
