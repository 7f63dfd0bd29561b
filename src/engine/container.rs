//! Named sets of threads, such as an executor's, that dumps show together.
//!
//! A member carries only the set's id, as its family. A name in each would cost two allocations.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::Context;
use super::id;
use crate::shim::Lock;

static NAMES: Lock<BTreeMap<u64, Arc<str>>> = Lock::new(BTreeMap::new());

/// Its members keep it for as long as they run.
#[derive(Debug)]
pub(crate) struct Container(u64);

impl Container {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let id = id::next();
        NAMES.lock().insert(id, name);
        Self(id)
    }

    #[inline]
    pub(crate) fn family(&self) -> u64 {
        self.0
    }

    pub(super) fn name_of(family: u64) -> Option<Arc<str>> {
        NAMES.lock().get(&family).cloned()
    }

    /// Whether the calling thread is one of the set, or a subtask of one.
    #[inline]
    pub(crate) fn holds_current(&self) -> bool {
        Context::if_virtual(Context::lineage) == Some(self.0)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        NAMES.lock().remove(&self.0);
    }
}
