//! Queues with any number of senders and receivers, on virtual threads, OS threads or in async code.
//!
//! Items arrive in the order that they were sent, and waiting threads are served in the order that
//! they came. A failed send gives its item back, and a cancelled receive takes none.
//!
//! ```
//! use loomlet::{Error, channel, scope};
//!
//! let (sender, receiver) = channel::bounded(16);
//! let sum = scope(|s| -> Result<u32, Error> {
//!     s.fork(move || (1..=100).try_for_each(|number| Ok(sender.send(number)?)));
//!     Ok(receiver.iter().sum::<Result<u32, _>>()?) // ends when the sender is dropped
//! })?;
//! assert_eq!(sum, 5050);
//! # Ok::<(), Error>(())
//! ```

mod case;
mod error;
mod operation;
mod receiver;
mod select;
mod sender;
mod shared;
mod slot;
mod state;
mod stream;
mod waiters;

pub use error::{RecvError, SendError, TryRecvError, TrySendError};
pub use receiver::{Iter, Receiver};
pub use select::Select;
pub use sender::Sender;
pub use stream::RecvStream;

/// A channel that buffers up to `capacity` items, and then makes senders wait. Memory follows the
/// items, not the capacity.
///
/// With a capacity of zero it is a rendezvous: each send waits for a receiver.
///
/// ```
/// let (sender, receiver) = loomlet::channel::bounded(1);
/// assert!(sender.try_send('a').is_ok());
/// assert!(sender.try_send('b').is_err());
/// assert_eq!(receiver.recv(), Ok('a'));
/// ```
#[doc(alias("BlockingQueue", "ArrayBlockingQueue", "SynchronousQueue", "rendezvous"))]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = shared::End::pair(capacity);
    (Sender(sender), Receiver(receiver))
}

/// A channel whose senders never wait. Nothing limits its memory, so prefer [`bounded`].
///
/// A send never lets another thread run either. A long loop of sends should call
/// [`yield_now`](crate::yield_now) now and then, since the receiver may share its carrier.
///
/// ```
/// let (sender, receiver) = loomlet::channel::unbounded();
/// (0..1000).for_each(|number| sender.send(number).unwrap());
/// assert_eq!(receiver.len(), 1000);
/// ```
#[doc(alias = "LinkedBlockingQueue")]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}
