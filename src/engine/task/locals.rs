//! The values of one thread's per-thread variables.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

/// Copies a parent's value for a new thread.
pub(crate) type Inherit = fn(&dyn Any) -> Box<dyn Any + Send>;

struct Local {
    key: usize,
    /// `None` once the ending thread has dropped it, so that destructors cannot revive it for ever.
    value: Option<Rc<dyn Any>>,
    inherit: Option<Inherit>,
}

/// What a thread has for one variable.
pub(crate) enum Lookup {
    Found(Rc<dyn Any>),
    Unset,
    Dropped,
}

/// A value on its way from a parent to a thread that has not started.
pub(crate) struct Inherited {
    key: usize,
    value: Box<dyn Any + Send>,
    inherit: Inherit,
}

/// A thread has few variables, so a list is the fastest map. No user code runs while it is borrowed.
#[derive(Default)]
pub(crate) struct Locals(RefCell<Vec<Local>>);

impl Locals {
    #[inline]
    pub(crate) fn get(&self, key: usize) -> Lookup {
        match self.0.borrow().iter().find(|local| local.key == key) {
            Some(local) => local.value.clone().map_or(Lookup::Dropped, Lookup::Found),
            None => Lookup::Unset,
        }
    }

    /// Adds a variable that the thread does not have yet.
    pub(crate) fn insert(&self, key: usize, value: Rc<dyn Any>, inherit: Option<Inherit>) {
        self.0.borrow_mut().push(Local { key, value: Some(value), inherit });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Copies the inheritable values.
    pub(crate) fn inheritable(&self) -> Vec<Inherited> {
        let inheritable = |local: &Local| {
            local.inherit.and_then(|inherit| Some((local.key, local.value.clone()?, inherit)))
        };
        let locals: Vec<_> = self.0.borrow().iter().filter_map(inheritable).collect();
        let copy = |(key, value, inherit): (_, Rc<dyn Any>, Inherit)| Inherited {
            key,
            value: inherit(&*value),
            inherit,
        };
        locals.into_iter().map(copy).collect()
    }

    pub(crate) fn receive(&self, inherited: Vec<Inherited>) {
        for Inherited { key, value, inherit } in inherited {
            self.insert(key, Rc::from(value as Box<dyn Any>), Some(inherit));
        }
    }

    /// Removes the newest value, for the caller to drop. With none left, all are unset again.
    pub(crate) fn pop(&self) -> Option<Rc<dyn Any>> {
        let mut locals = self.0.borrow_mut();
        let newest = locals.iter_mut().rev().find_map(|local| local.value.take());
        if newest.is_none() {
            locals.clear();
        }
        newest
    }
}
