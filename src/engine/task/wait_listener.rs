//! Telling a pool of OS threads when one of them waits.

use std::cell::Cell;

thread_local! {
    static LISTENER: Cell<Option<&'static dyn WaitListener>> = const { Cell::new(None) };
}

/// Hears of each wait that an OS thread makes through loomlet.
pub(crate) trait WaitListener {
    fn wait_begins(&'static self);
    fn wait_ends(&'static self);
}

/// Tells `listener` of this OS thread's waits inside `f`, which must not unwind.
pub(crate) fn listen_to_waits(listener: &'static dyn WaitListener, f: impl FnOnce()) {
    LISTENER.set(Some(listener));
    f();
    LISTENER.set(None);
}

/// A wait that the listener has been told of. It hears of no wait inside that one.
pub(super) struct Announced(&'static dyn WaitListener);

pub(super) fn announce_wait() -> Option<Announced> {
    LISTENER.take().inspect(|listener| listener.wait_begins()).map(Announced)
}

impl Drop for Announced {
    fn drop(&mut self) {
        self.0.wait_ends();
        LISTENER.set(Some(self.0));
    }
}
