//! Acting on Ctrl+Break, the one signal that an operator can send without ending the process.
#![allow(unsafe_code)]

use std::io;
use std::sync::OnceLock;

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

static ACT: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// A signal that a program may take over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal(());

impl Signal {
    pub(crate) const CHOICES: &str = "`BREAK`";

    /// Reads a name in any case, with or without `SIG`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        matches!(&*text.to_ascii_uppercase(), "BREAK" | "SIGBREAK").then_some(Self(()))
    }

    /// Stops the signal from ending the process.
    pub(crate) fn catch(self) {
        // SAFETY: `handle` has the right signature, and is an ordinary function on a new thread.
        unsafe { SetConsoleCtrlHandler(Some(handle), 1) };
    }

    /// Calls `act` on a thread of its own each time the signal comes. Call this only once.
    pub(crate) fn listen(self, act: impl Fn() + Send + Sync + 'static) -> io::Result<()> {
        _ = ACT.set(Box::new(act));
        // The newest handler is called first, so this gets ahead of any that were added since.
        self.catch();
        Ok(())
    }
}

/// Returns whether it has dealt with the event.
extern "system" fn handle(event: u32) -> BOOL {
    let is_ours = event == CTRL_BREAK_EVENT;
    if is_ours && let Some(act) = ACT.get() {
        act();
    }
    is_ours.into()
}
