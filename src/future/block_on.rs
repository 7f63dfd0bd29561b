//! Waiting for async code from plain code.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};

use futures_core::Stream;

use crate::engine::{self, HoldCause, hold};
use crate::error::{BoxError, Cancelled, Error};
use crate::lowlevel::{WaitKind, checkpoint, park, waker};
use crate::shim::AtomicBool;
use crate::shim::Ordering::{AcqRel, Acquire};
use crate::thread::{is_virtual, yield_now};

/// Runs any future to its end on the calling thread, and parks whenever it is pending. The future
/// may borrow, and need not be `Send`.
///
/// Each poll [holds the carrier](crate::thread::hold_carrier), because async code often keeps state
/// in a thread-local for the length of one. So inside the future use `.await`: a blocking loomlet
/// call there works, but stalls the other threads of the carrier.
///
/// A future that needs tokio's timers or sockets also needs the `tokio` feature's set-up.
///
/// ```
/// let name = String::from("ada");
/// assert_eq!(loomlet::block_on(async { name.len() }), Ok(3));
/// ```
///
/// # Cancellation
///
/// Drops the future and fails; in a region that is cancelled already, without polling it. To keep
/// the future for later, pass `&mut` of a pinned one.
///
/// ```
/// use std::pin::pin;
/// use std::time::Duration;
/// use loomlet::{block_on, channel, timeout};
///
/// let (sender, receiver) = channel::unbounded();
/// let mut pair = pin!(async { (receiver.recv_async().await, receiver.recv_async().await) });
///
/// sender.send(1)?;
/// assert!(timeout(Duration::from_millis(1), || block_on(&mut pair)).is_err());
/// sender.send(2)?;
/// assert_eq!(block_on(pair)?, (Ok(1), Ok(2))); // the first item was kept
/// # Ok::<(), loomlet::BoxError>(())
/// ```
#[inline]
pub fn block_on<F: IntoFuture>(future: F) -> Result<F::Output, Cancelled> {
    let future = pin!(Some(future.into_future()));
    let mut future = HeldDrop(future);
    #[cfg(feature = "tokio")]
    if !is_virtual() {
        // In a tokio task the future would use up that task's budget, and then never be woken.
        return crate::tokio::around_block_on(|| {
            run(Pin::new(&mut tokio::task::unconstrained(future.get())))
        });
    }
    run(future.get())
}

/// Like [`block_on`], for a future that can fail: its error and a cancellation come as one [`Error`].
///
/// [`Error::downcast_ref`] gives the future's own error back.
///
/// ```
/// use std::num::ParseIntError;
///
/// async fn parse(text: &str) -> Result<u8, ParseIntError> {
///     text.parse()
/// }
///
/// assert_eq!(loomlet::try_block_on(parse("7"))?, 7);
/// let error = loomlet::try_block_on(parse("seven")).unwrap_err();
/// assert!(error.downcast_ref::<ParseIntError>().is_some());
/// # Ok::<(), loomlet::Error>(())
/// ```
///
/// # Cancellation
///
/// As for [`block_on`].
#[inline]
pub fn try_block_on<T, E: Into<BoxError>>(
    future: impl IntoFuture<Output = Result<T, E>>,
) -> Result<T, Error> {
    block_on(future)?.map_err(Error::new)
}

/// Reads any stream as an iterator, which parks the calling thread until each item comes.
///
/// ```
/// # use std::{pin::Pin, task::{Context, Poll}};
/// # struct Numbers(std::ops::Range<u8>);
/// # impl futures_core::Stream for Numbers {
/// #     type Item = u8;
/// #     fn poll_next(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<u8>> {
/// #         Poll::Ready(self.0.next())
/// #     }
/// # }
/// # let stream = Numbers(1..4);
/// let items: Result<Vec<_>, _> = loomlet::future::block_on_stream(stream).collect();
/// assert_eq!(items, Ok(vec![1, 2, 3]));
/// ```
///
/// # Cancellation
///
/// The iterator gives the error once, and then `None` for as long as its caller is cancelled, so
/// that a loop which skips errors still ends. No item is lost.
pub fn block_on_stream<S: Stream>(stream: S) -> BlockingIter<S> {
    BlockingIter { stream: Some(Box::pin(stream)), was_cancelled: false }
}

/// The iterator that [`block_on_stream`] gives.
#[must_use = "iterators are lazy"]
pub struct BlockingIter<S> {
    /// Dropped at its end, after which a stream must not be polled.
    stream: Option<Pin<Box<S>>>,
    was_cancelled: bool,
}

impl<S: Stream> Iterator for BlockingIter<S> {
    type Item = Result<S::Item, Cancelled>;

    fn next(&mut self) -> Option<Self::Item> {
        let stream = self.stream.as_mut()?;
        let next = block_on(poll_fn(|context| stream.as_mut().poll_next(context))).transpose();
        let is_cancelled = matches!(next, Some(Err(_)));
        if next.is_none() {
            self.stream = None;
        }
        let is_repeat = std::mem::replace(&mut self.was_cancelled, is_cancelled) && is_cancelled;
        next.filter(|_| !is_repeat)
    }
}

impl<S> fmt::Debug for BlockingIter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingIter").field("has_ended", &self.stream.is_none()).finish()
    }
}

#[inline]
fn run<F: Future>(mut future: Pin<&mut F>) -> Result<F::Output, Cancelled> {
    let mut poll = |waker: &Waker| {
        hold(HoldCause::Poll, || future.as_mut().poll(&mut task::Context::from_waker(waker)))
    };
    checkpoint()?;
    loop {
        let waits_before = engine::blocking_waits();
        if let Poll::Ready(output) = poll(&waker()) {
            return Ok(output);
        } else if engine::blocking_waits() != waits_before {
            return run_with_flag(&mut poll);
        }
        if engine::take_wake_up() { let_others_run()? } else { park(WaitKind::Future.wait())? }
    }
}

/// What a future that has woken itself asks for. An OS thread has no neighbours to yield to.
#[inline]
fn let_others_run() -> Result<(), Cancelled> {
    if is_virtual() { yield_now() } else { checkpoint() }
}

/// Goes on with a future that makes blocking calls. Those can use up a wake-up of the thread's own
/// waker, so it gets a waker that sets a flag.
#[cold]
fn run_with_flag<T>(poll: &mut dyn FnMut(&Waker) -> Poll<T>) -> Result<T, Cancelled> {
    let flag = Arc::new(Flag { is_woken: AtomicBool::new(false), thread: waker() });
    let waker = Waker::from(flag.clone());
    loop {
        if let Poll::Ready(output) = poll(&waker) {
            return Ok(output);
        }
        if flag.is_woken.load(Acquire) {
            let_others_run()?;
        }
        while !flag.is_woken.swap(false, AcqRel) {
            park(WaitKind::Future.wait())?;
        }
    }
}

struct Flag {
    is_woken: AtomicBool,
    thread: Waker,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, AcqRel) {
            self.thread.wake_by_ref();
        }
    }
}

/// Drops a future with the carrier held. `task_local!` sets its thread-local for that too.
struct HeldDrop<'a, F>(Pin<&'a mut Option<F>>);

impl<F> HeldDrop<'_, F> {
    #[inline]
    fn get(&mut self) -> Pin<&mut F> {
        self.0.as_mut().as_pin_mut().expect("only the drop takes it")
    }
}

impl<F> Drop for HeldDrop<'_, F> {
    #[inline]
    fn drop(&mut self) {
        hold(HoldCause::Poll, || self.0.set(None));
    }
}
