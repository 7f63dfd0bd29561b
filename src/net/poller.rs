//! Pollers: one for each carrier whose threads use sockets, and a shared one on its own OS thread.
//!
//! A virtual thread waits in its own carrier's poller, so an event reaches it with no other OS
//! thread involved, and no other carrier can delay it. OS threads and foreign wakers wait in the
//! shared poller, which no carrier can hold up.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry, Token};
use once_cell::sync::OnceCell;
use slab::Slab;

use super::os;
use super::readiness::Readiness;
use crate::engine::io_driver::{self, Driver};
use crate::error::{catch, discard_panic};
use crate::is_virtual;
use crate::platform::OsMutex;
use crate::platform::{PerProcess, Process};

const INTERRUPT: Token = Token(usize::MAX);
const EVENTS_PER_POLL: usize = 1024;

/// The side of a poller that any thread may add descriptors to.
pub(super) struct Poller {
    pub(super) registry: Registry,
    /// A forked child shares the kernel's poller with this process, and must leave it alone.
    pub(super) process: Process,
    /// By token. A late event may reach a token's next holder, which takes it as spurious.
    pub(super) sources: OsMutex<Slab<Arc<Readiness>>>,
}

impl Poller {
    /// The shared poller, which starts on first use.
    pub(super) fn shared() -> io::Result<&'static Arc<Self>> {
        static SHARED: PerProcess<OnceCell<Arc<Poller>>> = PerProcess::new(OnceCell::new);
        SHARED.get_or_try_init(|| {
            let mut event_loop = EventLoop::new()?;
            let poller = event_loop.poller.clone();
            crate::platform::start_thread("loomlet-poller", move || {
                loop {
                    event_loop.collect(None);
                    for waker in event_loop.woken.drain(..) {
                        catch(|| waker.wake()).unwrap_or_else(discard_panic);
                    }
                }
            })?;
            Ok(poller)
        })
    }
}

/// The side of a poller that its OS thread owns.
struct EventLoop {
    poller: Arc<Poller>,
    poll: Poll,
    events: Events,
    woken: Vec<Waker>,
}

impl EventLoop {
    fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let poller = Poller {
            registry: poll.registry().try_clone()?,
            process: Process::current(),
            sources: OsMutex::default(),
        };
        let events = Events::with_capacity(EVENTS_PER_POLL);
        Ok(Self { poller: Arc::new(poller), poll, events, woken: Vec::new() })
    }

    /// Gathers in `woken` those whose events have come, and says whether it was interrupted.
    fn collect(&mut self, timeout: Option<Duration>) -> bool {
        match os::poll(&mut self.poll, &mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return false,
            polled => polled.expect("polling fails only if the poller's descriptor was closed"),
        }
        let sources = self.poller.sources.lock();
        let mut is_interrupted = false;
        for event in &self.events {
            match sources.get(event.token().0) {
                Some(readiness) => readiness.record(event, &mut self.woken),
                None => is_interrupted |= event.token() == INTERRUPT,
            }
        }
        is_interrupted
    }
}

/// A carrier's own poller. Only that carrier's threads wait in it, so it runs no foreign waker.
pub(super) struct Local {
    pub(super) poller: Arc<Poller>,
    /// How many threads are parked in it.
    pub(super) waiters: Cell<usize>,
    event_loop: RefCell<EventLoop>,
    interrupter: Waker,
}

impl Local {
    /// The calling thread's carrier's poller. Without one, as when descriptors have run out, the
    /// shared poller serves.
    pub(super) fn current() -> Option<Rc<Self>> {
        (os::POLLS_PER_CARRIER && is_virtual() && crate::engine::held().is_none())
            .then(|| io_driver::get_or_install(Self::new).ok())?
    }

    fn new() -> io::Result<Self> {
        let event_loop = EventLoop::new()?;
        let interrupter = Interrupter(mio::Waker::new(event_loop.poll.registry(), INTERRUPT)?);
        Ok(Self {
            poller: event_loop.poller.clone(),
            waiters: Cell::new(0),
            event_loop: RefCell::new(event_loop),
            interrupter: Arc::new(interrupter).into(),
        })
    }
}

impl Driver for Local {
    fn is_watching(&self) -> bool {
        self.waiters.get() > 0
    }

    fn poll(&self, timeout: Option<Duration>) {
        let event_loop = &mut *self.event_loop.borrow_mut();
        let start = timeout.filter(|time| !time.is_zero()).map(|time| (Instant::now(), time));
        let mut left = timeout;
        while !event_loop.collect(left) && event_loop.woken.is_empty() {
            left = start.map(|(start, time)| time.saturating_sub(start.elapsed())).or(left);
            if left == Some(Duration::ZERO) {
                break;
            }
        }
        // Events that are left would not make the descriptor readable again.
        while event_loop.events.iter().count() == EVENTS_PER_POLL {
            event_loop.collect(Some(Duration::ZERO));
        }
        event_loop.woken.drain(..).for_each(Waker::wake);
    }

    fn interrupter(&self) -> Waker {
        self.interrupter.clone()
    }

    #[cfg(all(unix, feature = "tokio"))]
    fn descriptor(&self) -> std::os::fd::RawFd {
        std::os::fd::AsRawFd::as_raw_fd(&self.event_loop.borrow().poll)
    }
}

struct Interrupter(mio::Waker);

impl Wake for Interrupter {
    fn wake(self: Arc<Self>) {
        self.0.wake().expect("waking fails only if the poller's descriptor was closed");
    }
}
