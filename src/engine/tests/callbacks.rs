//! A cancel runs callbacks in the middle of protocols that must not unwind.

use std::sync::Arc;
use std::task::Wake;

use crate::engine::Region;
use crate::error::CancelReason;

/// A callback may hold the last reference to a runtime, and so drop its user's hooks.
#[test]
fn a_panic_in_a_callback_does_not_reach_the_canceller() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("in a callback");
        }
    }
    let region = Region::new();
    let cancel = || region.cancel(CancelReason::Requested);
    assert!(region.isolate(|| Region::wake_on_cancel(Arc::new(Panics).into(), cancel)));
}
