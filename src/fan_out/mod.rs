//! Running a function on many items, a limited number at a time.
//!
//! The calling thread pulls the items, forks a subtask for each and collects the results. An item
//! counts against the limit until its result is collected, so a slow consumer holds back the input.

mod in_order;

use std::fmt;

use in_order::InOrder;

use crate::cancel::check_cancelled;
use crate::channel::{self, RecvError, Sender};
use crate::error::CancelReason::Requested;
use crate::error::Cancelled;
use crate::lowlevel::checkpoint;
use crate::scope::{Scope, scope};
use crate::shim::SpinLock;
use crate::thread::is_virtual;

/// Runs `f` on each item, each on a virtual thread of its own and at most `limit` at once, and gives
/// the results in the order of the items.
///
/// Items are pulled only as places come free, on the calling thread. The calls are subtasks of a
/// [`scope`]: they may borrow, and they inherit scoped values, deadlines and cancellation.
///
/// ```
/// use loomlet::{Error, map_concurrent};
///
/// let lengths = map_concurrent(["a", "bb", "ccc"], 2, |url| Ok::<_, Error>(url.len()))?;
/// assert_eq!(lengths, [1, 2, 3]);
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// The first error, which cancels the calls in progress and stops the input.
///
/// # Cancellation
///
/// It stops the input and reaches the calls in progress, which are waited for.
///
/// # Panics
///
/// If `limit` is zero. A panic in `f` cancels the rest, and is resumed here.
#[track_caller]
#[doc(alias("mapConcurrent", "buffered"))]
pub fn map_concurrent<I, T, E>(
    items: I,
    limit: usize,
    f: impl Fn(I::Item) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E>
where
    I: IntoIterator<Item: Send>,
    T: Send,
    E: From<Cancelled> + Send,
{
    let numbered = |(index, item)| Ok((index, f(item)?));
    as_completed(items.into_iter().enumerate(), limit, numbered, |results| {
        let mut ordered = InOrder::new();
        for result in results {
            let (index, value) = result?;
            ordered.insert(index, value);
        }
        Ok(ordered.into_vec())
    })
}

/// Like [`map_concurrent`], but it keeps no results, so the input may go on for ever.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use loomlet::{Error, for_each_concurrent};
///
/// let sum = AtomicU32::new(0);
/// for_each_concurrent(1..=100, 8, |number| -> Result<(), Error> {
///     sum.fetch_add(number, Relaxed);
///     Ok(())
/// })?;
/// assert_eq!(sum.into_inner(), 5050);
/// # Ok::<(), Error>(())
/// ```
///
/// # Cancellation
///
/// As for [`map_concurrent`], and so are errors and panics.
#[track_caller]
pub fn for_each_concurrent<I, E>(
    items: I,
    limit: usize,
    f: impl Fn(I::Item) -> Result<(), E> + Sync,
) -> Result<(), E>
where
    I: IntoIterator<Item: Send>,
    E: From<Cancelled> + Send,
{
    as_completed(items, limit, f, |results| Ok(results.collect::<Result<(), _>>()?))
}

/// Like [`map_concurrent`], but `consume` iterates over the results as they finish, on the calling
/// thread. When it returns, the calls still in progress are cancelled and waited for.
///
/// Free places are filled before each result is given, so an input that waits delays the results.
///
/// ```
/// use loomlet::{Error, as_completed};
///
/// let square = |number: u64| Ok::<_, Error>(number * number);
/// let three = as_completed(1.., 8, square, |squares| {
///     Ok(squares.take(3).collect::<Result<Vec<_>, _>>()?)
/// })?;
/// assert_eq!(three.len(), 3);
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// The first error of `f` or `consume`. When `f` fails, the iterator gives one [`Cancelled`] and
/// ends. Pass that on with `?`, and the real cause is returned in its place.
///
/// # Cancellation
///
/// As for [`map_concurrent`], and so are panics. The iterator gives one `Err` and ends.
#[track_caller]
#[doc(alias("ExecutorCompletionService", "buffer_unordered"))]
pub fn as_completed<I, T, E, R>(
    items: I,
    limit: usize,
    f: impl Fn(I::Item) -> Result<T, E> + Sync,
    consume: impl FnOnce(&mut Completed<'_, T>) -> Result<R, E>,
) -> Result<R, E>
where
    I: IntoIterator<Item: Send>,
    T: Send,
    E: From<Cancelled> + Send,
{
    assert!(limit > 0, "a concurrency limit of 0 would let nothing run; use 1 or more");
    let (f, (sender, finished)) = (&f, &channel::unbounded());
    let (mut items, mut in_flight) = (items.into_iter().fuse(), 0);
    let (run, batch) = (&|item| report(f(item), sender), &SpinLock::new(Vec::new()));
    scope(|s| {
        let mut next = || -> Result<Option<T>, Cancelled> {
            while in_flight < limit {
                checkpoint()?;
                let Some(item) = items.next() else { break };
                start(s, item, run, batch);
                in_flight += 1;
            }
            if in_flight == 0 {
                return Ok(None);
            }
            let value = finished.recv().map_err(|error| match error {
                RecvError::Cancelled(cancelled) => cancelled,
                RecvError::Closed => check_cancelled().err().unwrap_or(Requested.into()),
            })?;
            in_flight -= 1;
            Ok(Some(value))
        };
        let value = consume(&mut Completed { next: &mut next, has_failed: false })?;
        if in_flight > 0 {
            s.shutdown();
        }
        Ok(value)
    })
}

/// The results of [`as_completed`], in the order that they finish.
pub struct Completed<'a, T> {
    next: &'a mut dyn FnMut() -> Result<Option<T>, Cancelled>,
    has_failed: bool,
}

impl<T> Iterator for Completed<'_, T> {
    type Item = Result<T, Cancelled>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        (self.next)().inspect_err(|_| self.has_failed = true).transpose()
    }
}

impl<T> fmt::Debug for Completed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completed").finish_non_exhaustive()
    }
}

/// Has a subtask `run` the item.
///
/// A fork from an OS thread costs many times one from a carrier. So there, items gather in `batch`
/// until a carrier gets to the first one's subtask, which forks the others.
#[inline]
fn start<'scope, A: Send, E: Send>(
    scope: &'scope Scope<'scope, '_, E>,
    item: A,
    run: &'scope (impl Fn(A) -> Result<(), E> + Sync),
    batch: &'scope SpinLock<Vec<A>>,
) {
    if is_virtual() {
        scope.fork(move || run(item));
        return;
    }
    let mut gathered = batch.lock();
    gathered.push(item);
    if gathered.len() == 1 {
        drop(gathered);
        scope.fork(move || {
            let mut items = std::mem::take(&mut *batch.lock()).into_iter();
            let first = items.next();
            items.for_each(|item| drop(scope.fork(move || run(item))));
            first.map_or(Ok(()), run)
        });
    }
}

/// Sends a value to the consumer, and leaves an error to the scope. A scope ignores the error of a
/// subtask that was cancelled by itself, so the consumer is then told not to wait for it.
#[inline]
fn report<T, E>(result: Result<T, E>, consumer: &Sender<T>) -> Result<(), E> {
    if result.is_err() && check_cancelled().is_err() {
        consumer.close();
    }
    result.map(|value| drop(consumer.try_send(value)))
}
