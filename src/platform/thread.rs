//! Starting the library's OS threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use super::os::check_room_for_thread;
use super::scheduling::{note_initial_cpus, with_initial_cpus, with_process_cpus};

/// Starts an OS thread that serves the whole process. It may run on all of the process's CPUs,
/// even if the caller is pinned.
pub(crate) fn start_thread(
    name: impl Into<String>,
    f: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    with_process_cpus(|| start(name.into(), f))
}

/// Starts an OS thread of one runtime. Those get the CPUs of the thread that built the runtime,
/// even if the caller is a carrier that a hook has pinned.
pub(crate) fn start_runtime_thread(
    name: impl Into<String>,
    f: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    with_initial_cpus(|| start(name.into(), f))
}

/// The error says what failed, since the system's own would read as `WouldBlock`.
fn start(name: String, f: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let run = || {
        note_initial_cpus();
        f();
    };
    let started = check_room_for_thread().and_then(|()| Builder::new().name(name).spawn(run));
    started.map_err(|error| io::Error::other(format!("no OS thread could be started ({error})")))
}
