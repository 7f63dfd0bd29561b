//! Making a descriptor non-blocking, and putting its mode back.
//!
//! Duplicates of a descriptor share one mode. So wrappers of the same file share one record, and
//! only the last of them restores the mode: any earlier, the others' calls would block a carrier.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Weak};

use super::os::{self, FileId};
use crate::platform::OsMutex;

/// The files that were blocking until they were wrapped.
static CHANGED: OsMutex<BTreeMap<FileId, Weak<FileId>>> = OsMutex::new(BTreeMap::new());

/// Restores blocking mode. It must be dropped before the descriptor is closed.
pub(super) struct RestoreBlocking {
    fd: RawFd,
    file: Option<Arc<FileId>>,
}

/// Gives `None` if the descriptor was non-blocking already, and no other wrapper had made it so.
pub(super) fn make_nonblocking(io: &impl AsFd) -> io::Result<Option<RestoreBlocking>> {
    let fd = io.as_fd().as_raw_fd();
    let (id, mut changed) = (os::file_id(fd)?, CHANGED.lock());
    let file = if os::replace_nonblocking(fd, true)? {
        changed.get(&id).and_then(Weak::upgrade)
    } else {
        let file = Arc::new(id);
        changed.insert(id, Arc::downgrade(&file));
        Some(file)
    };
    Ok(file.map(|file| RestoreBlocking { fd, file: Some(file) }))
}

impl Drop for RestoreBlocking {
    fn drop(&mut self) {
        let mut changed = CHANGED.lock();
        if let Some(id) = self.file.take().and_then(Arc::into_inner) {
            // What was wrapped may have closed the descriptor, and another file taken its number.
            if os::file_id(self.fd).is_ok_and(|now| now == id) {
                _ = os::replace_nonblocking(self.fd, false);
            }
            // The entry may be that of a later, separate opening of the same file.
            if changed.get(&id).is_some_and(|file| file.strong_count() == 0) {
                changed.remove(&id);
            }
        }
    }
}
