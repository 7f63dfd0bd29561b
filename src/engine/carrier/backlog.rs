//! The order in which a carrier starts the threads that were made on it.
//!
//! Threads start in the order that they were made, with two exceptions:
//!
//! - The children that a thread makes before it first waits take its place at the front. So a tree
//!   of forks is walked depth first, and needs only as many stacks as it is deep.
//! - A large batch or tree goes to the back after a time slice, so that later work need not wait
//!   for all of it.
//!
//! For that, the backlog is a queue of [batches](Batch). A tree is always a batch of its own, so
//! nothing else waits for all of it, and it gets one turn however large it is.

use std::collections::VecDeque;
use std::mem::{replace, take};

use crate::engine::tuning::{FEW, MANY};

/// What the backlog needs to know of a thread.
pub(crate) trait Sibling {
    /// Shared by the subtasks of one scope, or by the threads that one thread spawns.
    fn sibling_key(&self) -> u64;
}

/// Threads that take their turn together.
pub(crate) enum Batch<T> {
    /// One large set of siblings, or a run of small ones. Each may become a tree.
    Roots(VecDeque<T>),
    Tree(Tree<T>),
}

/// The unstarted descendants of one thread.
pub(crate) struct Tree<T> {
    /// The branch that is being walked, innermost thread first.
    current: VecDeque<T>,
    /// The branches that wait for their turn, none of them empty.
    branches: VecDeque<VecDeque<T>>,
}

pub(crate) struct Backlog<T> {
    /// The tree that is being walked. It goes ahead of `roots`.
    tree: Tree<T>,
    /// The batch that roots are being taken from.
    roots: VecDeque<T>,
    /// The other batches, none of them empty.
    others: VecDeque<Batch<T>>,
    /// Empty buffers for new batches.
    unused: Vec<VecDeque<T>>,
    /// How many children at the start of `tree` are still in reverse order.
    reversed: usize,
    /// How many threads have been popped in this turn.
    taken: usize,
    len: usize,
}

impl<T: Sibling> Backlog<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Adds a thread behind all the others.
    #[inline]
    pub(crate) fn push_back(&mut self, thread: T) {
        self.len += 1;
        let last = match self.others.back_mut() {
            // `roots` would follow the tree to the back, and so wait for two of its turns.
            None if self.roots.is_empty() && !self.tree.current.is_empty() => None,
            None => Some(&mut self.roots),
            Some(Batch::Roots(roots)) => Some(roots),
            Some(Batch::Tree(_)) => None,
        };
        let key = Some(thread.sibling_key());
        match last.filter(|last| last.len() < FEW || last.back().map(T::sibling_key) == key) {
            Some(last) => last.push_back(thread),
            None => {
                let mut roots = self.unused.pop().unwrap_or_default();
                roots.push_back(thread);
                self.others.push_back(Batch::Roots(roots));
            }
        }
    }

    /// Adds a child of the thread that was last popped, ahead of all but its elder siblings.
    #[inline]
    pub(crate) fn push_child(&mut self, thread: T) {
        self.tree.current.push_front(thread);
        self.reversed += 1;
        self.len += 1;
    }

    /// Adds what was [stolen](Self::steal) from another backlog.
    pub(crate) fn push_batch(&mut self, batch: Batch<T>) {
        self.len += batch.len();
        self.others.push_back(batch);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Pops the next thread if it has this sibling key.
    #[inline]
    pub(crate) fn pop_sibling(&mut self, key: u64) -> Option<T> {
        self.pop_if(|next| next.sibling_key() == key)
    }

    #[inline(always)]
    fn pop_if(&mut self, is_wanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        self.order_children();
        if self.tree.current.is_empty() && (self.roots.is_empty() || !self.tree.branches.is_empty())
        {
            self.advance();
        }
        let is_in_tree = !self.tree.current.is_empty();
        let threads = if is_in_tree { &mut self.tree.current } else { &mut self.roots };
        let thread = threads.pop_front_if(is_wanted)?;
        self.taken += 1;
        self.len -= 1;
        Some(thread)
    }

    /// Goes on to the tree's next branch, or else to the next batch.
    #[inline(never)]
    fn advance(&mut self) {
        if let Some(branch) = self.tree.branches.pop_front() {
            self.tree.current = branch;
            return;
        }
        let emptied = match self.others.pop_front() {
            Some(Batch::Roots(roots)) => replace(&mut self.roots, roots),
            Some(Batch::Tree(tree)) => replace(&mut self.tree, tree).current,
            None => return,
        };
        self.taken = 0;
        if self.unused.len() < MANY && emptied.capacity() <= MANY {
            self.unused.push(emptied);
        }
    }

    /// Called once a time slice: sends the tree and the roots to the back, unless their turn has
    /// only just begun.
    pub(crate) fn end_slice(&mut self) {
        if self.taken < FEW || self.len == 0 {
            return;
        }
        self.order_children();
        if self.tree.len() > 0 {
            self.tree.next_branch();
            self.others.push_back(Batch::Tree(take(&mut self.tree)));
        }
        if !self.roots.is_empty() {
            self.others.push_back(Batch::Roots(take(&mut self.roots)));
        }
        self.advance();
    }

    /// Takes threads for another carrier: the oldest that this one is not busy with.
    ///
    /// A tree is divided only if there is nothing else, since each part then gets a turn of its own.
    /// If this carrier `is_stuck`, thieves would go on to take every branch, so one takes them all.
    pub(crate) fn steal(&mut self, is_stuck: bool) -> Option<Batch<T>> {
        self.order_children();
        let count = self.len.div_ceil(2).min(MANY);
        let stolen = match self.others.front_mut() {
            Some(Batch::Roots(roots)) if roots.len() > count => {
                Batch::Roots(roots.drain(..count).collect())
            }
            Some(_) => self.others.pop_front()?,
            None if self.len == 0 => return None,
            None if !self.roots.is_empty() => {
                Batch::Roots(self.roots.drain(..count.min(self.roots.len())).collect())
            }
            None if is_stuck && !self.tree.branches.is_empty() => {
                self.tree.next_branch();
                Batch::Tree(take(&mut self.tree))
            }
            None => Batch::Tree(self.tree.split_off(count)),
        };
        self.len -= stolen.len();
        Some(stolen)
    }

    /// Gives `give` each thread that `is_wanted`, and keeps the order of the rest.
    pub(crate) fn extract(&mut self, is_wanted: impl Fn(&T) -> bool, mut give: impl FnMut(T)) {
        self.order_children();
        let mut filter = |threads: &mut VecDeque<T>| {
            for _ in 0..threads.len() {
                match threads.pop_front() {
                    Some(thread) if is_wanted(&thread) => give(thread),
                    kept => threads.extend(kept),
                }
            }
        };
        self.tree.filter(&mut filter);
        filter(&mut self.roots);
        self.others.retain_mut(|batch| {
            match batch {
                Batch::Roots(roots) => filter(roots),
                Batch::Tree(tree) => tree.filter(&mut filter),
            }
            batch.len() > 0
        });
        let in_others: usize = self.others.iter().map(Batch::len).sum();
        self.len = self.tree.len() + self.roots.len() + in_others;
    }

    #[inline]
    fn order_children(&mut self) {
        let count = take(&mut self.reversed);
        (0..count / 2).for_each(|index| self.tree.current.swap(index, count - 1 - index));
    }
}

impl<T: Sibling> Batch<T> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Roots(roots) => roots.len(),
            Self::Tree(tree) => tree.len(),
        }
    }

    pub(crate) fn first(&self) -> Option<&T> {
        match self {
            Self::Roots(threads) | Self::Tree(Tree { current: threads, .. }) => threads.front(),
        }
    }
}

impl<T: Sibling> Tree<T> {
    fn len(&self) -> usize {
        self.current.len() + self.branches.iter().map(VecDeque::len).sum::<usize>()
    }

    /// Whether the current branch holds more than one set of siblings.
    fn is_nested(&self) -> bool {
        self.current.front().map(T::sibling_key) != self.current.back().map(T::sibling_key)
    }

    /// Gives the next branch its turn.
    fn next_branch(&mut self) {
        // The outermost thread would wait for all of its siblings' descendants, so it becomes a
        // branch of its own. Doing that without limit would walk the tree breadth first.
        if self.is_nested() && (self.branches.len() < FEW || self.len() < MANY) {
            self.branches.push_back(self.current.pop_back().into_iter().collect());
        }
        if let Some(next) = self.branches.pop_front() {
            let last = replace(&mut self.current, next);
            self.branches.extend(Some(last).filter(|last| !last.is_empty()));
        }
    }

    /// Takes a waiting branch, or else `count` threads: the outermost, which hold the most work.
    fn split_off(&mut self, count: usize) -> Self {
        let current = self.branches.pop_front().unwrap_or_else(|| {
            let start = if self.is_nested() { self.current.len() - count } else { 0 };
            self.current.drain(start..start + count).collect()
        });
        Self { current, ..Self::default() }
    }

    /// Lets `filter` take threads out of each branch.
    fn filter(&mut self, filter: impl FnMut(&mut VecDeque<T>)) {
        self.branches.push_front(take(&mut self.current));
        self.branches.iter_mut().for_each(filter);
        self.branches.retain(|branch| !branch.is_empty());
        self.current = self.branches.pop_front().unwrap_or_default();
    }
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { current: VecDeque::new(), branches: VecDeque::new() }
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        let (tree, roots, others, unused) = Default::default();
        Self { tree, roots, others, unused, reversed: 0, taken: 0, len: 0 }
    }
}
