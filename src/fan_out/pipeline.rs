//! Fan-out as an iterator inside a scope.
//!
//! The consumer never pulls the input, since that may wait while results are ready. A subtask, the
//! *feeder*, pulls as many items as there is room for, forks a subtask for each, and ends. Whoever
//! then makes room again forks the next feeder. So no thread waits for the consumer, and a scope can
//! end even if its pipeline is never read.

use std::fmt;
use std::iter::FusedIterator;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::check_limit;
use super::results::{Order, Results};
use crate::cancel::{CancelToken, check_cancelled};
use crate::error::Cancelled;
use crate::lowlevel::{Bindings, checkpoint};
use crate::scope::Scope;
use crate::shim::SpinLock;

impl<'scope, E: From<Cancelled> + Send> Scope<'scope, '_, E> {
    /// Runs `f` on each item, each in a subtask of its own, and gives the results in the order of
    /// the items, as they become ready.
    ///
    /// At most `limit` items are running or waiting to be taken, so memory follows the limit and the
    /// input may be endless. The input is pulled on a subtask too, so results keep coming while it
    /// waits. The scope's own [`max_concurrency`](crate::StructuredTaskScope::max_concurrency) does
    /// not count these subtasks.
    ///
    /// The iterator can be the input of another stage. Dropping it stops the input and cancels the
    /// calls in progress, whose errors then fail nothing.
    ///
    /// ```
    /// use loomlet::{Error, scope};
    ///
    /// let lines = scope(|s| -> Result<Vec<String>, Error> {
    ///     let squares = s.map_ordered(1.., 64, |number: u64| Ok(number * number));
    ///     let lines = s.map_ordered(squares, 8, |square| Ok(format!("{}\n", square?)));
    ///     Ok(lines.take(3).collect::<Result<_, _>>()?)
    /// })?;
    /// assert_eq!(lines.concat(), "1\n4\n9\n");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// An error of `f` is that of a subtask. In a [`scope`](crate::scope()) it cancels the rest, and
    /// the iterator gives one [`Cancelled`] and ends. Pass that on with `?`, and the scope returns
    /// the real cause. Under [`AwaitAll`](crate::AwaitAll) the iterator gives a `Cancelled` for that
    /// item and goes on. To handle errors item by item, have `f` return them inside an `Ok`.
    ///
    /// # Cancellation
    ///
    /// If the consumer or the scope's subtasks are cancelled, the iterator gives one `Err` and ends,
    /// so that a cancel is not mistaken for the end of the input.
    ///
    /// # Panics
    ///
    /// If `limit` is zero. A panic in `f` or in the input is that of a subtask.
    #[track_caller]
    #[doc(alias("buffered", "mapConcurrent"))]
    pub fn map_ordered<I, T, F>(&'scope self, items: I, limit: usize, f: F) -> Pipeline<'scope, T>
    where
        I: IntoIterator<Item: Send + 'scope, IntoIter: Send + 'scope>,
        T: Send + 'scope,
        F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    {
        Pipeline::start(self, items.into_iter(), limit, f, Order::Input)
    }

    /// Like [`map_ordered`](Self::map_ordered), but it gives the results in the order that they
    /// finish, so a slow item holds up no other.
    ///
    /// ```
    /// use loomlet::{Error, scope};
    ///
    /// let words = ["a", "bb", "ccc"];
    /// let letters = scope(|s| -> Result<usize, Error> {
    ///     Ok(s.map_unordered(words, 2, |word| Ok(word.len())).sum::<Result<_, _>>()?)
    /// })?;
    /// assert_eq!(letters, 6);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Cancellation
    ///
    /// As for [`map_ordered`](Self::map_ordered), and so are errors and panics.
    #[track_caller]
    #[doc(alias = "buffer_unordered")]
    pub fn map_unordered<I, T, F>(&'scope self, items: I, limit: usize, f: F) -> Pipeline<'scope, T>
    where
        I: IntoIterator<Item: Send + 'scope, IntoIter: Send + 'scope>,
        T: Send + 'scope,
        F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    {
        Pipeline::start(self, items.into_iter(), limit, f, Order::Completion)
    }
}

/// The results of [`Scope::map_ordered`] or [`Scope::map_unordered`].
#[must_use = "dropping a pipeline cancels it; iterate over it to get its results"]
pub struct Pipeline<'scope, T> {
    /// `None` once it has ended.
    stage: Option<Arc<dyn Source<T> + 'scope>>,
}

/// A [`Stage`], without the types that its consumer need not know.
trait Source<T>: Send + Sync {
    fn results(&self) -> &Results<T>;
    /// Makes room for one more item, and says whether a feeder must be forked for it.
    fn make_room(&self) -> bool;
    fn fork_feeder(self: Arc<Self>);
    fn is_cancelled(&self) -> bool;
    fn stop(&self);
}

struct Stage<'scope, 'env, I, F, T, E> {
    scope: &'scope Scope<'scope, 'env, E>,
    site: &'static Location<'static>,
    bindings: Bindings,
    f: F,
    /// It is here between feeders, until it ends.
    input: SpinLock<Option<I>>,
    /// How many items have been pulled. Only the feeder uses it.
    pulled: AtomicUsize,
    /// How many more may be. There is a feeder while it is above zero, until the input ends.
    room: AtomicUsize,
    results: Results<T>,
    stop: CancelToken,
}

impl<'scope, T: Send + 'scope> Pipeline<'scope, T> {
    #[track_caller]
    fn start<I, F, E>(
        scope: &'scope Scope<'scope, '_, E>,
        input: I,
        limit: usize,
        f: F,
        order: Order,
    ) -> Self
    where
        I: Iterator<Item: Send + 'scope> + Send + 'scope,
        F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
        E: From<Cancelled> + Send,
    {
        check_limit(limit);
        let stage = Arc::new(Stage {
            scope,
            site: Location::caller(),
            bindings: Bindings::current(),
            f,
            input: SpinLock::new(Some(input)),
            pulled: AtomicUsize::new(0),
            room: AtomicUsize::new(limit.min(usize::MAX / 2)),
            results: Results::new(order),
            stop: CancelToken::new(),
        });
        stage.clone().fork_feeder();
        Self { stage: Some(stage) }
    }
}

impl<'scope, I, F, T, E> Stage<'scope, '_, I, F, T, E>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    T: Send + 'scope,
    E: From<Cancelled> + Send,
{
    /// Pulls items while there is room. Returns whether the input has ended.
    fn feed(self: &Arc<Self>) -> Result<bool, Cancelled> {
        let mut room = self.room.load(Acquire);
        while room > 0 {
            let mut input = self.input.lock().take().expect("there is one feeder at a time");
            for _ in 0..room {
                checkpoint()?;
                // An input may end early because it was cancelled.
                let Some(item) = input.next() else { return check_cancelled().map(|()| true) };
                let index = self.pulled.load(Relaxed);
                self.fork_item(index, item);
                self.pulled.store(index + 1, Relaxed);
            }
            *self.input.lock() = Some(input);
            room = self.room.fetch_sub(room, AcqRel) - room;
        }
        Ok(false)
    }

    #[inline]
    fn fork_item(self: &Arc<Self>, index: usize, item: I::Item) {
        self.scope.fork_then(
            self.site,
            self.clone(),
            move |stage| stage.unless_stopped(|| (stage.f)(item)),
            move |stage, result| {
                if let Some(result) = result.transpose() {
                    stage.results.put(index, result);
                }
            },
        );
    }

    /// Runs `f` where the pipeline's drop cancels it. After that drop, its error fails nothing.
    #[inline]
    fn unless_stopped<R>(&self, f: impl FnOnce() -> Result<R, E>) -> Result<Option<R>, E> {
        let result = self.stop.run(|| check_cancelled().map_err(E::from).and_then(|()| f()));
        result.map(Some).or_else(|error| self.stop.is_cancelled().then_some(None).ok_or(error))
    }
}

impl<'scope, I, F, T, E> Source<T> for Stage<'scope, '_, I, F, T, E>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    F: Fn(I::Item) -> Result<T, E> + Send + Sync + 'scope,
    T: Send + 'scope,
    E: From<Cancelled> + Send,
{
    fn results(&self) -> &Results<T> {
        &self.results
    }

    fn make_room(&self) -> bool {
        self.room.fetch_add(1, AcqRel) == 0
    }

    fn fork_feeder(self: Arc<Self>) {
        let feed = |stage: &Arc<Self>| stage.unless_stopped(|| Ok(stage.feed()?));
        let finish = |stage: &Arc<Self>, has_ended| {
            let pulled = stage.pulled.load(Relaxed);
            match has_ended {
                Ok(Some(true)) => stage.results.set_total(pulled),
                Ok(_) => {}
                Err(cancelled) => {
                    stage.results.put(pulled, Err(cancelled));
                    stage.results.set_total(pulled + 1);
                }
            }
        };
        let (scope, site) = (self.scope, self.site);
        self.bindings.clone().run(|| scope.fork_then(site, self, feed, finish));
    }

    fn is_cancelled(&self) -> bool {
        self.scope.is_cancelled()
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}

impl<T> Pipeline<'_, T> {
    fn end(&mut self) {
        if let Some(stage) = self.stage.take() {
            stage.stop();
        }
    }
}

impl<T> Iterator for Pipeline<'_, T> {
    type Item = Result<T, Cancelled>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let stage = self.stage.as_ref()?;
        let last = match stage.results().take() {
            Ok(Some(result)) if result.is_ok() || !stage.is_cancelled() => {
                if stage.make_room() {
                    stage.clone().fork_feeder();
                }
                return Some(result);
            }
            Ok(last) => last,
            Err(cancelled) => Some(Err(cancelled)),
        };
        self.end();
        last
    }
}

impl<T> FusedIterator for Pipeline<'_, T> {}

impl<T> Drop for Pipeline<'_, T> {
    fn drop(&mut self) {
        self.end();
    }
}

impl<T> fmt::Debug for Pipeline<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("has_ended", &self.stage.is_none()).finish_non_exhaustive()
    }
}
