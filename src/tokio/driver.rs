//! Running a carrier's tokio runtime, in which the carrier also waits for its own timers and sockets.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::alarm::Alarm;
use super::hosted::{Owned, Shard};
use crate::engine::{Moment, TaskDriver};
use crate::error::{catch, discard_panic};

pub(super) struct Driver {
    alarm: Alarm,
    sockets: Sockets,
    shard: Arc<Shard>,
    runtime: Arc<Owned>,
}

impl Driver {
    pub(super) fn new(shard: Arc<Shard>, runtime: Arc<Owned>) -> Self {
        Self { alarm: Alarm::new(), sockets: Sockets::default(), shard, runtime }
    }
}

impl TaskDriver for Driver {
    fn run(&mut self, until: Moment, is_done: &mut dyn FnMut(&Waker) -> Poll<()>) {
        self.shard.take_back();
        let run = poll_fn(|context| {
            self.sockets.poll(context);
            let is_done = is_done(context.waker());
            if is_done.is_pending() && until != Moment::NEVER {
                self.alarm.set(until, context);
            }
            is_done
        });
        // tokio catches its tasks' panics, but not those of the wakers that it calls.
        catch(|| self.runtime.get().block_on(run)).unwrap_or_else(discard_panic);
    }
}

/// The poller of loomlet's own sockets, as one descriptor in tokio's.
#[cfg(unix)]
#[derive(Default)]
struct Sockets(Option<tokio::io::unix::AsyncFd<std::os::fd::RawFd>>);

#[cfg(unix)]
impl Sockets {
    /// Wakes the threads whose sockets are ready, and has `context` woken when more are.
    fn poll(&mut self, context: &mut Context<'_>) {
        use tokio::io::{Interest, unix::AsyncFd};

        let Some(poller) = crate::engine::io_driver::watching() else { return };
        if self.0.is_none() {
            // SAFETY: the poller is closed only as this OS thread ends, and the driver is dropped
            // before that, as its carrier leaves.
            #[allow(unsafe_code)]
            let registered =
                unsafe { AsyncFd::register_with_interest(poller.descriptor(), Interest::READABLE) };
            self.0 = registered.ok();
        }
        let Some(descriptor) = &self.0 else {
            context.waker().wake_by_ref();
            return poller.poll(Some(std::time::Duration::ZERO));
        };
        while let Poll::Ready(Ok(mut ready)) = descriptor.poll_read_ready(context) {
            ready.clear_ready();
            poller.poll(Some(std::time::Duration::ZERO));
        }
    }
}

/// Here carriers have no poller of their own.
#[cfg(not(unix))]
#[derive(Default)]
struct Sockets;

#[cfg(not(unix))]
impl Sockets {
    fn poll(&mut self, _: &mut Context<'_>) {}
}
