//! Knowing when a simulation waits for something real, which a jump of its clock would outrun.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};

use super::Simulation;
use crate::platform::{ChildThreads, OsMutex};

#[derive(Default)]
pub(super) struct Outside {
    /// How many threads wait for something real.
    waits: Arc<AtomicUsize>,
    /// How many wakers real descriptors hold. Their futures may have been given up since.
    wakers: Arc<AtomicUsize>,
    pub(super) os_threads: OsMutex<Option<ChildThreads>>,
}

impl Simulation {
    /// Whether the clock must follow real time. `has_open_waits` says whether any thread waits for
    /// something that anybody could provide, such as an item of a channel.
    pub(crate) fn waits_for_outside(&self, has_open_waits: bool) -> bool {
        let Outside { waits, wakers, os_threads } = &self.outside;
        let has_busy_os_thread =
            || os_threads.lock().as_mut().is_some_and(ChildThreads::any_is_busy);
        waits.load(SeqCst) > 0
            || has_open_waits && (wakers.load(SeqCst) > 0 || has_busy_os_thread())
    }
}

/// While this lives, its simulation's clock runs no faster than real time.
pub(crate) struct RealWait(Arc<AtomicUsize>);

impl RealWait {
    /// Gives `None` outside a simulation.
    #[inline]
    pub(crate) fn begin() -> Option<Self> {
        Simulation::current().map(|simulation| Self::counted_in(&simulation.outside.waits))
    }

    /// A clone of `waker` for a real descriptor to keep. It counts as a wait until it is dropped.
    #[inline]
    pub(crate) fn waker(waker: &Waker) -> Waker {
        struct Counted {
            waker: Waker,
            _wait: RealWait,
        }
        impl Wake for Counted {
            fn wake(self: Arc<Self>) {
                self.waker.wake_by_ref();
            }
        }
        let Some(simulation) = Simulation::current() else { return waker.clone() };
        let _wait = Self::counted_in(&simulation.outside.wakers);
        Arc::new(Counted { waker: waker.clone(), _wait }).into()
    }

    fn counted_in(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count.clone())
    }
}

impl Drop for RealWait {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
