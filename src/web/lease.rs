//! What a request keeps for as long as its handler or its body's writer runs.

use std::sync::{Arc, Weak};

use super::connection::Open;
use super::layer::RequestContext;
use crate::ScopedValue;

/// It is weak because futures inherit it too, and those may outlive the request by any time.
static CURRENT: ScopedValue<(Weak<Open>, Weak<RequestContext>)> = ScopedValue::new();

#[derive(Default)]
pub(super) struct Lease {
    /// Makes a server that is draining wait, even if the client has gone.
    pub(super) connection: Option<Arc<Open>>,
    /// Counts toward the layers' limits.
    pub(super) context: Option<Arc<RequestContext>>,
}

impl Lease {
    /// That of the request which the caller works for, if there is one.
    pub(super) fn current() -> Self {
        let (connection, context) = CURRENT.try_get().unwrap_or_default();
        Self { connection: connection.upgrade(), context: context.upgrade() }
    }

    /// Runs `f` with this as the current one.
    pub(super) fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        let connection = self.connection.as_ref().map_or_else(Weak::new, Arc::downgrade);
        let context = self.context.as_ref().map_or_else(Weak::new, Arc::downgrade);
        CURRENT.run((connection, context), f)
    }
}
