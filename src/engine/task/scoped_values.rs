//! The scoped values in force at one point of a program: an immutable, shared list.

use std::any::Any;
use std::fmt;

use crate::engine::alloc::any_box::SyncAnyBox;
use crate::engine::alloc::arc::CachedArc;
use crate::engine::tuning::MAX_WALK;

type Link = CachedArc<Binding>;

struct Binding {
    key: usize,
    depth: u32,
    outer: Outer,
    value: SyncAnyBox,
}

/// What lies outside a binding: the next one, or a summary of all the visible ones.
#[derive(Default)]
struct Outer {
    next: Option<Link>,
    summary: Box<[Link]>,
}

/// A snapshot of a thread's [`ScopedValue`](crate::ScopedValue)s, to run other code with.
///
/// ```
/// use loomlet::{ScopedValue, lowlevel::Bindings};
///
/// static USER: ScopedValue<&str> = ScopedValue::new();
///
/// let bindings = USER.run("ada", Bindings::current);
/// let thread = loomlet::spawn(move || bindings.run(|| USER.get()));
/// assert_eq!(thread.join().unwrap(), "ada");
/// ```
#[derive(Clone, Default)]
#[doc(alias = "Carrier")]
pub struct Bindings(Option<Link>);

impl Bindings {
    /// No bindings at all.
    pub const fn new() -> Self {
        Self(None)
    }

    /// These bindings, and `value` for `key`.
    #[inline]
    pub(crate) fn with(&self, key: usize, value: impl Any + Send + Sync) -> Self {
        let depth = self.0.as_ref().map_or(1, |outer| outer.depth.wrapping_add(1));
        // Every so many bindings, one lists all that are still visible, which bounds a lookup's walk.
        let outer = if depth.is_multiple_of(MAX_WALK.into()) {
            Outer { next: None, summary: self.visible_beside(key) }
        } else {
            Outer { next: self.0.clone(), summary: Box::default() }
        };
        let binding = Binding { key, depth, outer, value: SyncAnyBox::new(value) };
        let [link] = CachedArc::new(binding, |_| ());
        Self(Some(link))
    }

    /// The bindings that a new one for `key` would leave visible.
    #[cold]
    fn visible_beside(&self, key: usize) -> Box<[Link]> {
        let mut visible: Vec<Link> = self.iter().filter(|b| b.key != key).cloned().collect();
        visible.sort_by_key(|binding| binding.key);
        visible.dedup_by_key(|binding| binding.key);
        visible.into()
    }

    #[inline]
    pub(crate) fn get<T: Any>(&self, key: usize) -> Option<&T> {
        let mut binding = self.0.as_ref()?;
        while binding.key != key {
            let Outer { next, summary } = &binding.outer;
            binding =
                next.as_ref().or_else(|| summary.iter().find(|binding| binding.key == key))?;
        }
        binding.value.get()
    }

    /// Innermost first.
    fn iter(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.0.as_ref(), |binding| binding.outer.next.as_ref())
            .flat_map(|binding| std::iter::once(binding).chain(&binding.outer.summary))
    }
}

impl Drop for Outer {
    /// Frees a long list in a loop. Runs of `next` are short, so only summaries need this.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.summary).into_vec();
        while let Some(mut link) = orphans.pop() {
            if let Some(Binding { outer, .. }) = link.get_mut() {
                orphans.extend(outer.next.take());
                orphans.extend(std::mem::take(&mut outer.summary));
            }
        }
    }
}

impl fmt::Debug for Bindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bindings").finish_non_exhaustive()
    }
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_does_not_walk_past_every_hidden_binding() {
        let outermost = Bindings::new().with(1, "outermost");
        let bindings = (0..100).fold(outermost, |bindings, depth| bindings.with(2, depth));
        assert_eq!((bindings.get(1), bindings.get(2)), (Some(&"outermost"), Some(&99)));
        assert!(bindings.iter().count() <= 9);
    }
}
