//! A region that belongs to no thread, and that threads visit one at a time.
#![allow(unsafe_code)]

use crate::engine::carrier::local::Carrier;
use crate::engine::task::context::Context;
use crate::engine::task::region::Region;
use crate::engine::time::clock::Moment;
use crate::engine::wake::key::WakeKey;
use crate::error::CancelReason;
use crate::shim::AtomicBool;
use crate::shim::Ordering::{Acquire, Release};

/// Code in this region is out of the reach of its thread's cancellation and deadlines. Unlike code in
/// an [isolated](Region::isolate) region, it is still cancelled when the thread's runtime closes.
pub(crate) struct DetachedRegion {
    region: Region,
    is_visited: AtomicBool,
}

impl DetachedRegion {
    pub(crate) const fn new() -> Self {
        Self { region: Region::new(), is_visited: AtomicBool::new(false) }
    }

    /// Runs `f` inside. Panics if another call is in progress.
    #[inline(always)]
    pub(crate) fn visit<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a DetachedRegion);
        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.region.unlink();
                self.0.is_visited.store(false, Release);
            }
        }
        assert!(!self.is_visited.swap(true, Acquire), "a region takes one visitor at a time");
        let _leave = Leave(self);
        Carrier::with(|carrier| {
            let runtime = carrier.map(|carrier| &*carrier.remote.region);
            // SAFETY: between visits only cancellers see the region, and the flag admits one
            // visitor. It is borrowed until `Leave` has unlinked it, and carriers outlive threads.
            unsafe { self.region.attach(runtime, WakeKey::NOBODY, Moment::NEVER) };
        });
        Context::with(
            #[inline(always)]
            |context| context.run_below(Some(&self.region), Moment::NEVER, f),
        )
    }

    /// True once [`cancel`](Self::cancel) has returned. It may also be true if the runtime is closing.
    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.region.is_marked()
    }

    /// Cancels the present visitor, and all later ones.
    pub(crate) fn cancel(&self, reason: CancelReason) {
        self.region.cancel(reason);
    }
}
