//! A line of waiters, for a primitive to keep under its own lock.

use std::collections::VecDeque;

/// A place in a [`WaitQueue`]. Later arrivals have greater tickets, and none is issued twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

/// A first-come-first-served line that any waiter can leave. Each operation takes constant time,
/// amortised, except that finding a waiter in the middle takes logarithmic time.
///
/// ```
/// use loomlet::lowlevel::WaitQueue;
///
/// let mut line = WaitQueue::new();
/// let (first, _second) = (line.push("a"), line.push("b"));
/// assert_eq!(line.remove(first), Some("a"));
/// assert_eq!(line.pop().map(|(_, waiter)| waiter), Some("b"));
/// ```
#[derive(Debug)]
pub struct WaitQueue<T> {
    /// Leavers leave gaps, but never at the front, and never more than there are waiters.
    line: VecDeque<(Ticket, Option<T>)>,
    waiters: usize,
    issued: u64,
}

impl<T> WaitQueue<T> {
    /// An empty line.
    pub const fn new() -> Self {
        Self { line: VecDeque::new(), waiters: 0, issued: 0 }
    }

    /// How many wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.waiters
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters == 0
    }

    /// Joins the back of the line.
    #[inline]
    pub fn push(&mut self, waiter: T) -> Ticket {
        self.issued += 1;
        self.waiters += 1;
        self.line.push_back((Ticket(self.issued), Some(waiter)));
        Ticket(self.issued)
    }

    /// The longest waiter.
    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.line.front()?.1.as_ref()
    }

    /// The waiters, longest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.line.iter().filter_map(|(_, waiter)| waiter.as_ref())
    }

    /// Removes the longest waiter.
    #[inline]
    pub fn pop(&mut self) -> Option<(Ticket, T)> {
        let (ticket, waiter) = self.line.pop_front()?;
        self.left();
        Some((ticket, waiter?))
    }

    /// The holder of `ticket`, if it is still in line.
    #[inline]
    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        self.place(ticket)?.as_mut()
    }

    /// Removes the holder of `ticket`, if it is still in line.
    #[inline]
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let waiter = self.place(ticket)?.take()?;
        self.left();
        Some(waiter)
    }

    #[inline]
    fn place(&mut self, ticket: Ticket) -> Option<&mut Option<T>> {
        if ticket < self.line.front()?.0 {
            return None;
        }
        let index = self.line.binary_search_by_key(&ticket, |(ticket, _)| *ticket).ok()?;
        Some(&mut self.line[index].1)
    }

    #[inline]
    fn left(&mut self) {
        self.waiters -= 1;
        if self.line.len() != self.waiters || (self.waiters == 0 && self.line.capacity() > 1024) {
            self.tidy();
        }
    }

    #[cold]
    fn tidy(&mut self) {
        while self.line.pop_front_if(|(_, waiter)| waiter.is_none()).is_some() {}
        if self.line.len() > 2 * self.waiters {
            self.line.retain(|(_, waiter)| waiter.is_some());
        }
        if self.waiters == 0 {
            self.line.shrink_to(1024);
        }
    }
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}
