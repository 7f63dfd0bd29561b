//! The order in which a carrier starts the threads that were made on it.
//!
//! Threads start in the order that they were made, with two exceptions:
//!
//! - The children that a thread makes before it first waits take its place at the front. So a tree
//!   of forks is walked depth first, and needs only as many stacks as it is deep.
//! - A large batch or tree goes to the back after a time slice, so that later work need not wait
//!   for all of it.
//!
//! For that, the backlog is a queue of *batches*. A batch is one large set of siblings, or a run of
//! small ones, together with the descendants that have taken their places.

use std::collections::VecDeque;

use crate::engine::tuning::{FEW, MANY};

/// What the backlog needs to know of a thread.
pub(crate) trait Sibling {
    /// Shared by the subtasks of one scope, or by the threads that one thread spawns.
    fn sibling_key(&self) -> u64;
}

pub(crate) struct Backlog<T> {
    /// The batch that threads are being taken from. It stays while empty, for their children.
    front: VecDeque<T>,
    /// The other batches, none of them empty.
    others: VecDeque<VecDeque<T>>,
    /// Empty buffers for new batches.
    unused: Vec<VecDeque<T>>,
    /// How many children at the start of `front` are still in reverse order.
    reversed: usize,
    /// How many threads `front` has given since it got there.
    taken: usize,
    /// The sibling key of the last thread that was pushed to the back.
    last_key: u64,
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
        let key = thread.sibling_key();
        let is_sibling = std::mem::replace(&mut self.last_key, key) == key;
        let last = self.others.back_mut().unwrap_or(&mut self.front);
        if is_sibling || last.len() < FEW {
            last.push_back(thread);
            self.len += 1;
        } else {
            self.push_batch([thread]);
        }
    }

    /// Adds a child of the thread that was last popped, ahead of all but its elder siblings.
    #[inline]
    pub(crate) fn push_child(&mut self, thread: T) {
        self.front.push_front(thread);
        self.reversed += 1;
        self.len += 1;
    }

    /// Adds threads, at least one, as a batch of their own.
    #[inline]
    pub(crate) fn push_batch(&mut self, threads: impl IntoIterator<Item = T>) {
        let mut batch = self.unused.pop().unwrap_or_default();
        batch.extend(threads);
        self.len += batch.len();
        self.others.push_back(batch);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.order_children();
        if self.front.is_empty() {
            let next = self.others.pop_front()?;
            let emptied = std::mem::replace(&mut self.front, next);
            self.recycle(emptied);
            self.taken = 0;
        }
        self.taken += 1;
        self.len -= 1;
        self.front.pop_front()
    }

    /// Pops the next thread if it has this sibling key.
    #[inline]
    pub(crate) fn pop_sibling(&mut self, key: u64) -> Option<T> {
        self.order_children();
        if self.front.front()?.sibling_key() == key { self.pop() } else { None }
    }

    /// Called once a time slice: sends the front batch to the back, if it is a large one.
    pub(crate) fn end_slice(&mut self) {
        if self.taken < FEW || self.front.is_empty() {
            return;
        }
        self.order_children();
        // A tree's outermost thread would wait for all of its siblings' descendants, so it becomes
        // a batch of its own. Doing that without limit would walk the tree breadth first.
        if self.others.len() < FEW && self.is_tree() {
            let outermost = self.front.pop_back();
            self.len -= 1;
            self.push_batch(outermost);
        }
        if let Some(next) = self.others.pop_front() {
            self.others.push_back(std::mem::replace(&mut self.front, next));
        }
        self.taken = 0;
    }

    /// Moves threads to `stolen` for another carrier: the oldest that this one is not busy with.
    pub(crate) fn steal(&mut self, stolen: &mut Vec<T>) {
        self.order_children();
        let count = self.len.div_ceil(2).min(MANY);
        if let Some(next) = self.others.front_mut() {
            stolen.extend(next.drain(..count.min(next.len())));
            if let Some(emptied) = self.others.pop_front_if(|next| next.is_empty()) {
                self.recycle(emptied);
            }
        } else if self.is_tree() {
            stolen.extend(self.front.drain(self.len - count..));
        } else {
            stolen.extend(self.front.drain(..count));
        }
        self.len -= stolen.len();
    }

    /// Gives `take` each thread that `is_wanted`, and keeps the order of the rest.
    pub(crate) fn extract(&mut self, is_wanted: impl Fn(&T) -> bool, mut take: impl FnMut(T)) {
        self.order_children();
        for batch in std::iter::once(&mut self.front).chain(&mut self.others) {
            for _ in 0..batch.len() {
                match batch.pop_front() {
                    Some(thread) if is_wanted(&thread) => take(thread),
                    kept => batch.extend(kept),
                }
            }
        }
        self.others.retain(|batch| !batch.is_empty());
        self.len = self.front.len() + self.others.iter().map(VecDeque::len).sum::<usize>();
    }

    fn is_tree(&self) -> bool {
        self.front.front().map(T::sibling_key) != self.front.back().map(T::sibling_key)
    }

    #[inline]
    fn order_children(&mut self) {
        let count = std::mem::take(&mut self.reversed);
        (0..count / 2).for_each(|index| self.front.swap(index, count - 1 - index));
    }

    #[inline]
    fn recycle(&mut self, buffer: VecDeque<T>) {
        if self.unused.len() < MANY && buffer.capacity() <= MANY {
            self.unused.push(buffer);
        }
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        let (front, others, unused) = Default::default();
        Self { front, others, unused, reversed: 0, taken: 0, last_key: 0, len: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sibling key and a number.
    type Thread = (u64, usize);

    impl Sibling for Thread {
        fn sibling_key(&self) -> u64 {
            self.0
        }
    }

    fn pop(backlog: &mut Backlog<Thread>, count: usize) -> Vec<Thread> {
        std::iter::from_fn(|| backlog.pop()).take(count).collect()
    }

    #[test]
    fn children_take_their_parents_place_in_order() {
        let mut backlog = Backlog::default();
        (0..2).for_each(|number| backlog.push_back((1, number)));
        backlog.pop();
        (0..3).for_each(|number| backlog.push_child((2, number)));
        assert_eq!(pop(&mut backlog, 9), [(2, 0), (2, 1), (2, 2), (1, 1)]);
    }

    #[test]
    fn later_work_waits_one_slice_for_a_large_batch_which_keeps_its_order() {
        let mut backlog = Backlog::default();
        (0..1000).for_each(|number| backlog.push_back((1, number)));
        backlog.push_back((2, 0));
        pop(&mut backlog, FEW);
        backlog.end_slice();
        assert_eq!(pop(&mut backlog, 2), [(2, 0), (1, FEW)]);
    }

    #[test]
    fn a_sibling_waits_one_slice_for_a_large_subtree() {
        let mut backlog = Backlog::default();
        (0..2).for_each(|number| backlog.push_back((1, number)));
        backlog.pop();
        (0..1000).for_each(|number| backlog.push_child((2, number)));
        pop(&mut backlog, FEW);
        backlog.end_slice();
        assert_eq!(backlog.pop(), Some((1, 1)));
    }

    #[test]
    fn a_tree_stays_depth_first_however_often_slices_end() {
        let (mut backlog, mut keys, mut longest) = (Backlog::default(), 1.., 0);
        backlog.push_back((0, 5));
        while let Some((_, depth)) = backlog.pop() {
            let key = keys.next().unwrap();
            (0..10).filter(|_| depth > 0).for_each(|_| backlog.push_child((key, depth - 1)));
            backlog.end_slice();
            longest = longest.max(backlog.len());
        }
        assert!(longest <= 50 * (FEW + 1), "{longest} threads were queued at once");
    }

    #[test]
    fn every_thread_comes_out_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut backlog, mut out, mut made) = (Backlog::default(), Vec::new(), 0);
        for _ in 0..20_000 {
            let (mut stolen, thread) = (Vec::new(), (random.u64(..3), made));
            let choice = random.u8(..100);
            match choice {
                0..35 => backlog.push_back(thread),
                35..60 => backlog.push_child(thread),
                60..95 => out.extend(backlog.pop()),
                95..98 => backlog.end_slice(),
                98 => backlog.steal(&mut stolen),
                _ => backlog.extract(|it| it.1 % 7 == 0, |it| out.push(it)),
            }
            made += usize::from(choice < 60);
            out.append(&mut stolen);
            assert_eq!(backlog.len() + out.len(), made);
        }
        out.extend(pop(&mut backlog, made));
        out.sort_by_key(|thread| thread.1);
        assert!(out.iter().map(|thread| thread.1).eq(0..made));
    }
}
