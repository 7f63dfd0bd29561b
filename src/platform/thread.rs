//! Starting the library's OS threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use super::os::check_room_for_thread;

/// Starts an OS thread, or says in so many words that it could not. The system's own error would
/// read as `WouldBlock`.
pub(crate) fn start_thread(
    name: impl Into<String>,
    f: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let started = check_room_for_thread().and_then(|()| Builder::new().name(name.into()).spawn(f));
    started.map_err(|error| io::Error::other(format!("no OS thread could be started ({error})")))
}
