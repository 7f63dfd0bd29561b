//! Named sets of threads, such as an executor's, that dumps show together.
//!
//! A member carries only the set's id, as its sibling key. A name in each would cost two allocations.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::id;
use crate::engine::task::context::Context;
use crate::shim::SpinLock;

static NAMES: SpinLock<BTreeMap<u64, Arc<str>>> = SpinLock::new(BTreeMap::new());

/// Its members keep it for as long as they run.
#[derive(Debug)]
pub(crate) struct ExecutorTag(u64);

impl ExecutorTag {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let id = id::next();
        NAMES.lock().insert(id, name);
        Self(id)
    }

    #[inline]
    pub(crate) fn sibling_key(&self) -> u64 {
        self.0
    }

    pub(crate) fn name_of(sibling_key: u64) -> Option<Arc<str>> {
        NAMES.lock().get(&sibling_key).cloned()
    }

    /// Whether the calling thread is one of the set, or a subtask of one.
    #[inline]
    pub(crate) fn holds_current(&self) -> bool {
        Context::if_virtual(Context::lineage) == Some(self.0)
    }
}

impl Drop for ExecutorTag {
    fn drop(&mut self) {
        NAMES.lock().remove(&self.0);
    }
}
