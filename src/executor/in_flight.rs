//! A count of work in flight that can be closed, and waited on until it has drained.

use crate::error::Cancelled;
use crate::lowlevel::{Offer, Resource, WaitKind, WaitList};

#[derive(Debug)]
pub(super) struct InFlight(WaitList<Drained>);

struct Drained;

impl Resource for Drained {
    type State = Count;
    type Request = ();

    #[inline]
    fn offer(&self, count: &mut Count, _: &mut (), _: bool) -> Offer {
        if count.is_drained() { Offer::Grant } else { Offer::Wait }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub(super) in_flight: usize,
    pub(super) is_closed: bool,
}

impl Count {
    pub(super) fn is_drained(self) -> bool {
        self.is_closed && self.in_flight == 0
    }
}

impl InFlight {
    pub(super) fn count(&self) -> Count {
        self.0.with_state(|count| *count)
    }

    /// Counts one in, if `admit` agrees.
    #[inline]
    pub(super) fn enter<E>(&self, admit: impl FnOnce(Count) -> Result<(), E>) -> Result<(), E> {
        self.0.with_state(|count| admit(*count).map(|()| count.in_flight += 1))
    }

    #[inline]
    pub(super) fn leave(&self) {
        self.0.update(|count| count.in_flight -= 1);
    }

    pub(super) fn close(&self) {
        self.0.update(|count| count.is_closed = true);
    }

    /// Waits until it is closed and empty. If it is, this succeeds even in a cancelled region.
    pub(super) fn wait(&self) -> Result<(), Cancelled> {
        let waited = self.0.acquire((), WaitKind::Scope.wait());
        if self.count().is_drained() { Ok(()) } else { waited }
    }
}

impl Default for InFlight {
    fn default() -> Self {
        Self(WaitList::new(Drained, Count::default()))
    }
}
