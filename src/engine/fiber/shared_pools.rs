//! The stack pools that the continuations on one OS thread share, one for each size.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::platform::StackPool;

thread_local! {
    static POOLS: RefCell<Vec<Rc<SharedPool>>> = const { RefCell::new(Vec::new()) };
}

/// Its stacks keep their guards while on loan.
pub(crate) struct SharedPool {
    pub(crate) stacks: RefCell<StackPool>,
    /// How often its continuations have yielded or ended.
    pub(crate) switches: Cell<usize>,
}

/// This OS thread's pool for `size`, or one for the caller alone if the thread is ending.
/// `on_new` is called when a pool is made.
pub(crate) fn get(size: usize, on_new: fn()) -> Rc<SharedPool> {
    let new = || {
        on_new();
        Rc::new(SharedPool { stacks: StackPool::keeping_guards(size).into(), switches: 0.into() })
    };
    let shared = POOLS.try_with(|pools| {
        let mut pools = pools.borrow_mut();
        let known = pools.iter().find(|pool| pool.stacks.borrow().size() == size).cloned();
        known.unwrap_or_else(|| {
            let pool = new();
            pools.push(pool.clone());
            pool
        })
    });
    shared.unwrap_or_else(|_| new())
}

pub(super) fn for_each(mut f: impl FnMut(&mut StackPool)) {
    _ = POOLS.try_with(|pools| pools.borrow().iter().for_each(|it| f(&mut it.stacks.borrow_mut())));
}
