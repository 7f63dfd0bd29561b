//! Stacks for continuations, pooled by each OS thread. They keep their guards while on loan.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use once_cell::sync::Lazy;

use crate::engine::carrier::local::Carrier;
use crate::engine::config::{InvalidSetting, Settings};
use crate::engine::fiber::overflow;
use crate::engine::spawn::handle::RuntimeHandle;
use crate::platform::{self, SignalStack, Stack, StackPool};

/// A pool is trimmed when its idle stacks outnumber its loans by this many.
const SLACK: usize = 32;

thread_local! {
    static POOLS: RefCell<Vec<SharedPool>> = const { RefCell::new(Vec::new()) };
    /// std's is too small to name an overflow on. Carriers have one already.
    static SIGNAL_STACK: Option<SignalStack> = SignalStack::install().ok();
}

/// The pool that a stack goes back to. Each loan holds one.
#[derive(Clone)]
pub(crate) struct SharedPool(Rc<RefCell<StackPool>>);

/// The stack size of the caller's runtime, or that which the default runtime would have.
pub(crate) fn default_size() -> Result<usize, InvalidSetting> {
    static FROM_ENVIRONMENT: Lazy<Result<usize, InvalidSetting>> =
        Lazy::new(|| Ok(Settings::default().or_environment()?.check()?.stack_size));
    let of_runtime = RuntimeHandle::try_current().map(|handle| handle.0.config.stack_size);
    of_runtime.map_or_else(|| FROM_ENVIRONMENT.clone(), Ok)
}

pub(crate) fn lend(size: usize) -> io::Result<(Stack, SharedPool)> {
    let shared = POOLS.try_with(|pools| {
        let mut pools = pools.borrow_mut();
        let known = pools.iter().find(|pool| pool.0.borrow().size() == size).cloned();
        known.unwrap_or_else(|| {
            let lender = SharedPool::new(size);
            pools.push(lender.clone());
            lender
        })
    });
    let lender = shared.unwrap_or_else(|_| SharedPool::new(size));
    let stack = lender.0.borrow_mut().take()?;
    Ok((stack, lender))
}

impl SharedPool {
    #[cold]
    fn new(size: usize) -> Self {
        platform::on_fault(overflow::explain_overflow);
        if Carrier::with(|carrier| carrier.is_none()) {
            _ = SIGNAL_STACK.try_with(|_| ());
        }
        Self(Rc::new(RefCell::new(StackPool::keeping_guards(size))))
    }

    /// No timer looks after these pools, so a burst is trimmed as it ends.
    pub(crate) fn take_back(self, stack: Stack) {
        let mut pool = self.0.borrow_mut();
        pool.give_back(stack);
        if pool.backed() > 2 * Rc::strong_count(&self.0) + SLACK {
            // The first call marks all idle stacks as unused, and the second frees them.
            pool.trim(usize::MAX);
            pool.trim(usize::MAX);
        }
    }
}
