//! A gate that opens for good after a number of events.

use std::fmt;

use super::signal::Signal;
use crate::error::Cancelled;
use crate::lowlevel::checkpoint;
use crate::shim::AtomicUsize;
use crate::shim::Ordering::{AcqRel, Acquire};

/// Holds its waiters until it has been counted down to zero, and from then on lets all pass.
///
/// ```
/// use loomlet::sync::CountDownLatch;
///
/// static WARM: CountDownLatch = CountDownLatch::new(3);
///
/// for _ in 0..3 {
///     loomlet::spawn(|| WARM.count_down());
/// }
/// WARM.wait()?;
/// assert_eq!(WARM.count(), 0);
/// # Ok::<(), loomlet::Cancelled>(())
/// ```
pub struct CountDownLatch {
    count: AtomicUsize,
    opened: Signal,
}

impl CountDownLatch {
    /// A latch that opens after `count` count-downs.
    pub const fn new(count: usize) -> Self {
        Self { count: AtomicUsize::new(count), opened: Signal::new() }
    }

    /// Lowers the count, unless it is zero. Waiters see all that the caller did before this.
    #[inline]
    #[doc(alias = "countDown")]
    pub fn count_down(&self) {
        if self.count.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)) == Ok(1) {
            self.opened.tell_all();
        }
    }

    /// How many count-downs are still needed.
    #[inline]
    #[doc(alias = "getCount")]
    pub fn count(&self) -> usize {
        self.count.load(Acquire)
    }

    /// Waits until the count is zero.
    ///
    /// # Cancellation
    ///
    /// Fails and leaves the count as it is, even if that is zero.
    #[inline]
    #[doc(alias = "await")]
    pub fn wait(&self) -> Result<(), Cancelled> {
        checkpoint()?;
        if self.count() == 0 {
            return Ok(());
        }
        let ticket = self.opened.enlist();
        if self.count() > 0 {
            return self.opened.wait(ticket);
        }
        self.opened.leave(ticket);
        Ok(())
    }
}

impl fmt::Debug for CountDownLatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountDownLatch").field("count", &self.count()).finish()
    }
}
