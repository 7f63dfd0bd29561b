//! Acting on a signal from an operator. The handler only writes a byte to a socket, which an
//! ordinary thread reads.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::mem;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

#[cfg(target_os = "linux")]
use libc::__errno_location as errno;
#[cfg(target_os = "macos")]
use libc::__error as errno;
use libc::{SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

use super::fault::call_handler;
use crate::platform::start_thread;

/// The action that the signal had before it was caught.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
/// The socket to the listening thread, and the process that has that thread. A forked child does not.
static LISTENER: OnceLock<(UnixStream, u32)> = OnceLock::new();

/// A signal that a program may take over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal(c_int);

impl Signal {
    pub(crate) const CHOICES: &str = "`USR1`, `USR2`, `QUIT` or `HUP`";

    /// Reads a name in any case, with or without `SIG`, or a number.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        let known = [("USR1", SIGUSR1), ("USR2", SIGUSR2), ("QUIT", SIGQUIT), ("HUP", SIGHUP)];
        known
            .into_iter()
            .find(|&(known, number)| name == known || name.parse() == Ok(number))
            .map(|(_, number)| Self(number))
    }

    /// Stops the signal from ending the process. A process catches only one, so later calls do nothing.
    pub(crate) fn catch(self) {
        PREVIOUS.get_or_init(|| {
            // SAFETY: all zeros is a valid `sigaction`, and `handle` is async-signal-safe.
            unsafe {
                let (mut ours, mut previous): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
                ours.sa_sigaction = handle as *const () as usize;
                // The signal may come to a virtual thread whose stack has no room for it.
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
                libc::sigaction(self.0, &raw const ours, &raw mut previous);
                previous
            }
        });
    }

    /// Calls `act` on a thread of its own each time the signal comes. Call this only once.
    pub(crate) fn listen(self, act: impl Fn() + Send + 'static) -> io::Result<()> {
        let (sender, mut receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        start_thread("loomlet-signal", move || {
            loop {
                match receiver.read(&mut [0; 256]) {
                    Ok(1..) => act(),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    _ => return,
                }
            }
        })?;
        _ = LISTENER.set((sender, std::process::id()));
        self.catch();
        Ok(())
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (file, bytes): (_, &[u8]) = match LISTENER.get() {
        Some((socket, process)) if *process == std::process::id() => (socket.as_raw_fd(), &[0]),
        _ => (
            libc::STDERR_FILENO,
            b"loomlet: no thread dump: no runtime has started in this process\n",
        ),
    };
    // SAFETY: `bytes` is valid for its length, and `errno` points to this thread's own variable.
    unsafe {
        let saved = *errno();
        libc::write(file, bytes.as_ptr().cast(), bytes.len());
        *errno() = saved;
    }
    if let Some(previous) = PREVIOUS.get() {
        // SAFETY: the kernel gave us this action and these arguments.
        unsafe { call_handler(previous, signal, info, context) };
    }
}
