//! Running a function on many items, a limited number at a time.
//!
//! Each item gets a subtask, which leaves its result in [`Results`]. An item counts against the limit
//! until its result is taken, so a slow consumer holds back the input. In the functions here the
//! calling thread pulls the input, which therefore need not be `Send`. In a [`Pipeline`] a subtask does.

mod pipeline;
mod results;
mod stage;

use std::fmt;
use std::panic::Location;

pub use pipeline::Pipeline;
use results::{Order, Results};

use crate::error::Cancelled;
use crate::lowlevel::checkpoint;
use crate::scope::{Scope, scope};
use crate::shim::SpinLock;
use crate::thread::is_virtual;

/// Runs `f` on each item, each on a virtual thread of its own and at most `limit` at once, and gives
/// the results in the order of the items.
///
/// The calling thread pulls an item only when fewer than `limit` are running, and a slow item holds up
/// no other. The calls are subtasks of a [`scope`]: they may borrow, and they inherit scoped values,
/// deadlines and cancellation. To use results before all are ready, see [`Scope::map_ordered`].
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
        let mut values = Vec::new();
        for result in results {
            let (index, value) = result?;
            values.resize_with(values.len().max(index + 1), || None);
            values[index] = Some(value);
        }
        Ok(values.into_iter().map(|value| value.expect("every item has ended")).collect())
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
/// The calling thread also pulls the input, so an input that waits delays the results. That of
/// [`Scope::map_unordered`] does not.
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
    check_limit(limit);
    let calls = &Calls {
        f,
        site: Location::caller(),
        results: Results::new(Order::Completion),
        batch: SpinLock::new(Vec::new()),
    };
    let (mut items, mut in_flight) = (items.into_iter().fuse(), 0);
    scope(|s| {
        let mut next = || -> Result<Option<T>, Cancelled> {
            while in_flight < limit {
                checkpoint()?;
                let Some(item) = items.next() else { break };
                calls.start(s, item);
                in_flight += 1;
            }
            if in_flight == 0 {
                return Ok(None);
            }
            checkpoint()?;
            let value = calls.results.take()?.transpose()?;
            in_flight -= 1;
            Ok(value)
        };
        let value = consume(&mut Completed { next: &mut next, has_failed: false })?;
        if in_flight > 0 {
            s.shutdown();
        }
        Ok(value)
    })
}

#[track_caller]
fn check_limit(limit: usize) {
    assert!(limit > 0, "a concurrency limit of 0 would let nothing run; use 1 or more");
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

/// The subtasks of one call of [`as_completed`].
struct Calls<F, A, T> {
    f: F,
    site: &'static Location<'static>,
    results: Results<T>,
    /// Items from an OS thread that have no subtask yet.
    batch: SpinLock<Vec<A>>,
}

impl<F: Fn(A) -> Result<T, E> + Sync, A: Send, T: Send, E: Send> Calls<F, A, T> {
    /// A fork from an OS thread costs many times one from a carrier. So there, items gather in
    /// `batch` until a carrier gets to the first one's subtask, which forks the others.
    #[inline]
    fn start<'scope>(&'scope self, scope: &'scope Scope<'scope, '_, E>, item: A) {
        if is_virtual() {
            return self.fork(scope, move || item);
        }
        let mut batch = self.batch.lock();
        batch.push(item);
        if batch.len() == 1 {
            drop(batch);
            self.fork(scope, move || {
                let mut items = std::mem::take(&mut *self.batch.lock()).into_iter();
                let first = items.next().expect("a batch is taken once");
                items.for_each(|item| self.fork(scope, move || item));
                first
            });
        }
    }

    #[inline]
    fn fork<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_, E>,
        item: impl FnOnce() -> A + Send + 'scope,
    ) {
        let call = |calls: &&Self| (calls.f)(item());
        scope.fork_then(self.site, self, call, |calls, result| calls.results.put(0, result));
    }
}
