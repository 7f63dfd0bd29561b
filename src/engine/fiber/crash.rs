//! Telling the handler of a crash which stacks are running, so that a core file has them.
//!
//! A stuck carrier's stack matters as much as the crashing thread's, as when a supervisor aborts a
//! process that hangs. The handler only tries locks, since the crash may have come under one.

use std::sync::Arc;

use crate::engine::carrier::remote::Remote;
use crate::engine::fiber::overflow;
use crate::engine::task::context::Context;
use crate::platform::{self, Bounds, FaultHooks, OsMutex};

static CARRIERS: OsMutex<Vec<Arc<Remote>>> = OsMutex::new(Vec::new());

/// Installs the handlers of overflows and crashes, on the first call.
pub(crate) fn install_handlers() {
    platform::on_fault(FaultHooks { inspect: overflow::explain_overflow, for_each_running_stack });
}

/// Keeps a carrier known to the handlers until it is dropped.
pub(crate) struct Registered(Arc<Remote>);

pub(crate) fn register(remote: &Arc<Remote>) -> Registered {
    install_handlers();
    CARRIERS.lock().push(remote.clone());
    Registered(remote.clone())
}

impl Drop for Registered {
    fn drop(&mut self) {
        CARRIERS.lock().retain(|remote| !Arc::ptr_eq(remote, &self.0));
    }
}

fn for_each_running_stack(f: fn(Bounds)) {
    Context::if_any(|context| f(context.stack.get()));
    if let Some(carriers) = CARRIERS.try_lock() {
        carriers.iter().filter_map(|remote| running_stack(remote)).for_each(f);
    }
}

fn running_stack(remote: &Remote) -> Option<Bounds> {
    let slot = remote.progress.activity().running?;
    Some(remote.os_thread()?.statuses.try_lock()?.get(slot)?.stack.load())
}
