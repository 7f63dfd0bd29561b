//! Fan-out as an iterator inside a scope.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use super::results::Order;
use super::stage::{self, Source};
use crate::error::Cancelled;
use crate::scope::Scope;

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
    /// so that a cancel is not mistaken for the end of the input. It stays ended even if only
    /// a [`timeout`](crate::timeout) around one `next` has passed.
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
        Pipeline(Some(stage::start(self, items.into_iter(), limit, f, Order::Input)))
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
        Pipeline(Some(stage::start(self, items.into_iter(), limit, f, Order::Completion)))
    }
}

/// The results of [`Scope::map_ordered`] or [`Scope::map_unordered`].
#[must_use = "dropping a pipeline cancels it; iterate over it to get its results"]
pub struct Pipeline<'scope, T>(Option<Arc<dyn Source<T> + 'scope>>);

impl<T> Pipeline<'_, T> {
    fn stop(&mut self) {
        if let Some(stage) = self.0.take() {
            stage.stop();
        }
    }
}

impl<T> Iterator for Pipeline<'_, T> {
    type Item = Result<T, Cancelled>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let stage = self.0.as_ref()?;
        match stage.take() {
            Ok(Some(result)) => Some(result),
            Ok(None) => {
                self.0 = None;
                None
            }
            Err(cancelled) => {
                stage.note_cut_short();
                self.stop();
                Some(Err(cancelled))
            }
        }
    }
}

impl<T> FusedIterator for Pipeline<'_, T> {}

impl<T> Drop for Pipeline<'_, T> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<T> fmt::Debug for Pipeline<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("has_ended", &self.0.is_none()).finish_non_exhaustive()
    }
}
