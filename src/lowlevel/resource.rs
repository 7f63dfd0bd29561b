//! What a primitive tells a [`WaitList`](super::WaitList): who may have what, and when.

use std::time::Duration;

use crate::error::Cancelled;

/// The rules of something that threads queue for, such as a lock or a pool of permits.
///
/// Except for [`before_lock`](Self::before_lock), the methods run under the list's spin lock, and on
/// any thread. They must be short, and must not wait, panic or use the list.
pub trait Resource: Sync {
    /// What the list keeps under its lock.
    type State: Send;
    /// What one waiter asks for.
    type Request: Copy + Send;

    /// Decides on the request that is first in the queue, and takes what it grants.
    ///
    /// `is_running` says that the waiter itself is asking, on arrival or after a wake-up.
    fn offer(
        &self,
        state: &mut Self::State,
        request: &mut Self::Request,
        is_running: bool,
    ) -> Offer;

    /// Undoes a grant that its waiter cannot use, because its carrier is stuck or its wait has
    /// panicked. By default it does nothing, which suits a grant that takes nothing.
    ///
    /// `request` may lack changes that `offer` made. A stuck waiter is offered it again later.
    fn revoke(&self, _state: &mut Self::State, _request: &mut Self::Request) {}

    /// Called when the list has been served and has nobody left in it.
    fn on_empty(&self, _state: &mut Self::State) {}

    /// Called before the lock is taken, for work such as reading the clock. The closure that it
    /// returns is then the first to run under the lock.
    fn before_lock(&self) -> impl FnOnce(&mut Self::State) {
        |_| ()
    }
}

/// A [`Resource`]'s answer to the first waiter. Those behind it are asked only once it has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// The waiter has what it asked for, and leaves the queue.
    Grant,
    /// The waiter fails with this error, and leaves the queue.
    Refuse(Cancelled),
    /// The waiter stays parked until an [update](super::WaitList::update) changes the answer.
    Wait,
    /// The waiter is to ask again by itself, after this long. If it is parked it is woken now.
    Retry(Duration),
}
