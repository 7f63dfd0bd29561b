//! Pressing Ctrl+C on Windows.
#![allow(unsafe_code)]

use std::io;

pub use windows_sys::Win32::System::Console::CTRL_C_EVENT;
use windows_sys::Win32::System::Console::*;

/// Moves this process to a console of its own, since an event reaches every process on one. That
/// may reset the process's handlers, so call this first.
pub fn use_own_console() {
    // SAFETY: the calls take no pointers, and the handles that are put back are still open.
    unsafe {
        let outputs = [STD_OUTPUT_HANDLE, STD_ERROR_HANDLE].map(|id| (id, GetStdHandle(id)));
        FreeConsole();
        assert_ne!(AllocConsole(), 0, "{}", io::Error::last_os_error());
        outputs.into_iter().for_each(|(id, handle)| _ = SetStdHandle(id, handle));
        // A process inherits whether it ignores Ctrl+C.
        SetConsoleCtrlHandler(None, 0);
    }
}

pub fn raise(event: u32) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    match unsafe { GenerateConsoleCtrlEvent(event, 0) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
