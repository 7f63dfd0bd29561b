//! A queue of waiters, for a primitive to keep under its own lock.

use slab::Slab;

/// A queue that empties frees its memory if it has room for more waiters than this.
const KEPT_CAPACITY: usize = 1024;

/// Names one waiter in a [`WaitQueue`]. Later arrivals have greater tickets, and none is issued twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub(super) serial: u64,
    index: usize,
}

/// A first-come-first-served queue that any waiter can leave. No operation but
/// [`iter`](Self::iter) walks it.
///
/// ```
/// use loomlet::lowlevel::WaitQueue;
///
/// let mut queue = WaitQueue::new();
/// let (first, _second) = (queue.push("a"), queue.push("b"));
/// assert_eq!(queue.remove(first), Some("a"));
/// assert_eq!(queue.pop().map(|(_, waiter)| waiter), Some("b"));
/// ```
#[derive(Debug)]
pub struct WaitQueue<T> {
    /// A doubly linked list. The head's `previous` and the tail's `next` mean nothing, and nor do
    /// `head` and `tail` while it is empty.
    nodes: Slab<Node<T>>,
    head: usize,
    tail: usize,
    issued: u64,
}

#[derive(Debug)]
struct Node<T> {
    waiter: T,
    serial: u64,
    previous: usize,
    next: usize,
}

impl<T> WaitQueue<T> {
    /// An empty queue.
    pub const fn new() -> Self {
        Self { nodes: Slab::new(), head: 0, tail: 0, issued: 0 }
    }

    /// How many wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Joins the back of the queue.
    #[inline]
    pub fn push(&mut self, waiter: T) -> Ticket {
        self.issued += 1;
        let (serial, previous) = (self.issued, self.tail);
        self.tail = self.nodes.insert(Node { waiter, serial, previous, next: 0 });
        match self.nodes.len() {
            1 => self.head = self.tail,
            _ => self.nodes[previous].next = self.tail,
        }
        Ticket { serial, index: self.tail }
    }

    /// The longest waiter.
    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.nodes.get(self.head).map(|node| &node.waiter)
    }

    /// The longest waiter, with its ticket.
    #[inline]
    pub fn front_mut(&mut self) -> Option<(Ticket, &mut T)> {
        let node = self.nodes.get_mut(self.head)?;
        Some((Ticket { serial: node.serial, index: self.head }, &mut node.waiter))
    }

    /// The waiters, longest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let nodes = std::iter::successors(self.nodes.get(self.head), |it| self.nodes.get(it.next));
        nodes.take(self.len()).map(|node| &node.waiter)
    }

    /// Removes the longest waiter.
    #[inline]
    pub fn pop(&mut self) -> Option<(Ticket, T)> {
        let index = self.head;
        let Node { waiter, serial, next, .. } = self.nodes.try_remove(index)?;
        self.head = next;
        self.free_if_empty();
        Some((Ticket { serial, index }, waiter))
    }

    /// The holder of `ticket`, if it is still queued.
    #[inline]
    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        let node = self.nodes.get_mut(ticket.index)?;
        (node.serial == ticket.serial).then_some(&mut node.waiter)
    }

    /// Removes the holder of `ticket`, if it is still queued.
    #[inline]
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.get_mut(ticket)?;
        let index = ticket.index;
        let Node { waiter, previous, next, .. } = self.nodes.remove(index);
        if index == self.head {
            self.head = next;
        } else if index == self.tail {
            self.tail = previous;
        } else {
            self.nodes[previous].next = next;
            self.nodes[next].previous = previous;
        }
        self.free_if_empty();
        Some(waiter)
    }

    #[inline]
    fn free_if_empty(&mut self) {
        if self.is_empty() && self.nodes.capacity() > KEPT_CAPACITY {
            std::hint::cold_path();
            self.nodes = Slab::new();
        }
    }
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}
