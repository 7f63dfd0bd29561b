//! Lending stacks to continuations.

use std::io;
use std::rc::Rc;

use once_cell::sync::Lazy;

use crate::engine::carrier::local::Carrier;
use crate::engine::config::{InvalidSetting, Settings};
use crate::engine::fiber::shared_pools::{self, SharedPool};
use crate::engine::fiber::{crash, trim};
use crate::engine::spawn::handle::RuntimeHandle;
use crate::engine::time::clock;
use crate::engine::tuning::MANY;
use crate::platform::{SignalStack, Stack};

thread_local! {
    /// std's is too small to name an overflow on. Carriers have one already.
    static SIGNAL_STACK: Option<SignalStack> = SignalStack::install().ok();
}

/// The pool that a continuation's stack goes back to.
pub(crate) struct Lender(Rc<SharedPool>);

/// The stack size of the caller's runtime, or that which the default runtime would have.
pub(crate) fn default_size() -> Result<usize, InvalidSetting> {
    static FROM_ENVIRONMENT: Lazy<Result<usize, InvalidSetting>> =
        Lazy::new(|| Ok(Settings::default().or_environment()?.check()?.stack_size));
    let of_runtime = RuntimeHandle::try_current().map(|handle| handle.0.config.stack_size);
    of_runtime.map_or_else(|| FROM_ENVIRONMENT.clone(), Ok)
}

/// Lends a stack to a continuation of the thread in `slot`.
pub(crate) fn lend(size: usize, slot: u32) -> io::Result<(Stack, Lender)> {
    let pool = shared_pools::get(size, prepare_for_faults);
    let stack = pool.stacks.borrow_mut().take(slot)?;
    Ok((stack, Lender(pool)))
}

#[cold]
fn prepare_for_faults() {
    crash::install_handlers();
    if Carrier::with(|carrier| carrier.is_none()) {
        _ = SIGNAL_STACK.try_with(|_| ());
    }
}

impl Lender {
    #[inline]
    pub(crate) fn note_yield(&self) {
        self.note_switch(false);
    }

    pub(crate) fn take_back(self, stack: Stack) {
        self.0.stacks.borrow_mut().give_back(stack);
        let has_surplus = self.0.stacks.borrow().usage().has_surplus;
        self.note_switch(has_surplus);
    }

    #[inline]
    fn note_switch(&self, has_surplus: bool) {
        self.0.switches.update(|count| count + 1);
        // Asking whether stacks have grown is a system call, which costs as much as tens of switches.
        if (has_surplus || self.0.switches.get().is_multiple_of(MANY))
            && (Carrier::with(|carrier| carrier.is_none()) || clock::is_simulated())
        {
            trim::trim_now();
        }
    }
}
