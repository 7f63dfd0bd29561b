//! Hearing that the process is asked to stop.
#![allow(unsafe_code)]

use std::io;
use std::sync::{Mutex, PoisonError};

use windows_sys::Win32::System::Console::{CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

static ACT: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

/// Calls `act`, on a thread of its own, at the first Ctrl-C. The next ends the process.
pub(crate) fn on_termination(act: impl FnOnce() + Send + 'static) -> io::Result<()> {
    *ACT.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(act));
    // SAFETY: `handle` has the right signature, and is an ordinary function on a new thread.
    match unsafe { SetConsoleCtrlHandler(Some(handle), 1) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Returns whether it has dealt with the event.
extern "system" fn handle(event: u32) -> BOOL {
    let act = ACT.lock().unwrap_or_else(PoisonError::into_inner).take_if(|_| event == CTRL_C_EVENT);
    act.map(|act| act()).is_some().into()
}
