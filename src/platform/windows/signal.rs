//! Acting on Ctrl+Break, the one signal that an operator can send without ending the process.
#![allow(unsafe_code)]

use std::io;
use std::sync::{Mutex, PoisonError};

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

static ACT: Mutex<Option<Box<dyn Fn() + Send>>> = Mutex::new(None);

/// A signal that a program may take over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal(());

impl Signal {
    pub(crate) const CHOICES: &str = "`BREAK`";

    /// Reads a name in any case, with or without `SIG`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        matches!(&*text.to_ascii_uppercase(), "BREAK" | "SIGBREAK").then_some(Self(()))
    }

    /// Calls `act` on a thread of its own each time the signal comes.
    pub(crate) fn listen(self, act: impl Fn() + Send + 'static) -> io::Result<()> {
        *ACT.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(act));
        // SAFETY: `handle` has the right signature, and is an ordinary function on a new thread.
        match unsafe { SetConsoleCtrlHandler(Some(handle), 1) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

/// Returns whether it has dealt with the event.
extern "system" fn handle(event: u32) -> BOOL {
    let is_ours = event == CTRL_BREAK_EVENT;
    if is_ours && let Some(act) = &*ACT.lock().unwrap_or_else(PoisonError::into_inner) {
        act();
    }
    is_ours.into()
}
