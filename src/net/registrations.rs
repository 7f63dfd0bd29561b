//! The pollers that one descriptor has joined.
//!
//! It joins a poller when somebody first waits for it there, and at that moment leaves those where
//! nobody does. So a pooled connection does not wake every carrier that has ever used it.

use std::io;
use std::sync::{Arc, Weak};

use mio::Token;

use super::os::{AsDescriptor, Entry};
use super::poller::Poller;
use super::readiness::Readiness;
use crate::platform::OsMutex;

/// To be dropped before the descriptor is closed.
#[derive(Default)]
pub(super) struct Registrations(OsMutex<Vec<Registration>>);

struct Registration {
    /// Weak, so that a carrier's descriptors close when it leaves.
    poller: Weak<Poller>,
    token: Token,
    entry: Entry,
    readiness: Arc<Readiness>,
}

impl Registrations {
    /// The descriptor's readiness in `poller`, if it has joined. It stays there while this is held.
    pub(super) fn find(&self, poller: &Arc<Poller>) -> Option<Arc<Readiness>> {
        self.0.lock().iter().find(|known| known.is_in(poller)).map(|known| known.readiness.clone())
    }

    /// Makes sure that `poller` will report the descriptor's next event. After a new registration, the
    /// first event gives the present state.
    pub(super) fn arm(
        &self,
        io: &impl AsDescriptor,
        poller: &Arc<Poller>,
    ) -> io::Result<Arc<Readiness>> {
        let mut all = self.0.lock();
        if let Some(known) = all.iter_mut().find(|known| known.is_in(poller)) {
            known.entry.rearm(&poller.registry, known.token)?;
            return Ok(known.readiness.clone());
        }
        all.retain(Registration::is_in_use);
        let readiness = Arc::new(Readiness::default());
        let token = Token(poller.sources.lock().insert(readiness.clone()));
        let entry = Entry::add(io, &poller.registry, token)
            .inspect_err(|_| drop(poller.sources.lock().remove(token.0)))?;
        all.reserve_exact(1);
        all.push(Registration {
            poller: Arc::downgrade(poller),
            token,
            entry,
            readiness: readiness.clone(),
        });
        Ok(readiness)
    }
}

impl Registration {
    fn is_in(&self, poller: &Arc<Poller>) -> bool {
        self.poller.as_ptr() == Arc::as_ptr(poller)
    }

    /// The poller and this registration hold the readiness; any other holder is in a call.
    fn is_in_use(&self) -> bool {
        let is_held = Arc::strong_count(&self.readiness) > 2;
        // A holder that has just let go may have left a task behind.
        crate::shim::fence(crate::shim::Ordering::Acquire);
        is_held || self.readiness.has_task()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(poller) = self.poller.upgrade().filter(|poller| poller.process.is_current()) {
            _ = self.entry.remove(&poller.registry);
            poller.sources.lock().remove(self.token.0);
        }
    }
}
