//! A gate that opens for good after a number of events.

use std::fmt;

use crate::error::Cancelled;
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList, checkpoint};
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
pub struct CountDownLatch(WaitList<Count>);

struct Count(AtomicUsize);

impl Resource for Count {
    type State = ();
    type Request = ();

    #[inline]
    fn offer(&self, _: &mut (), _: &mut (), _: bool) -> Offer {
        if self.0.load(Acquire) == 0 { Offer::Grant } else { Offer::Wait }
    }
}

impl CountDownLatch {
    /// A latch that opens after `count` count-downs.
    pub const fn new(count: usize) -> Self {
        Self(WaitList::new(Count(AtomicUsize::new(count)), ()))
    }

    /// Lowers the count, unless it is zero. Waiters see all that the caller did before this.
    #[inline]
    #[doc(alias = "countDown")]
    pub fn count_down(&self) {
        if self.0.resource().0.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)) == Ok(1)
        {
            self.0.update(|()| ());
        }
    }

    /// How many count-downs are still needed.
    #[inline]
    #[doc(alias = "getCount")]
    pub fn count(&self) -> usize {
        self.0.resource().0.load(Acquire)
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
        self.0.acquire((), WaitKind::Condition.wait())
    }
}

impl fmt::Debug for CountDownLatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountDownLatch").field("count", &self.count()).finish()
    }
}
