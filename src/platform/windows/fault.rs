//! Catching the exception that a full stack raises. Its handler runs on the end of that stack.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::{io, ptr};

use windows_sys::Win32::Foundation::EXCEPTION_STACK_OVERFLOW;
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};
use windows_sys::Win32::System::Threading::{GetCurrentThreadStackLimits, SetThreadStackGuarantee};

use crate::platform::FaultHooks;

/// The room that a stack keeps for handlers. It counts against the commit limit, for every stack.
pub(super) const GUARANTEE: u32 = 20 << 10;

static INSPECT: OnceLock<fn(usize)> = OnceLock::new();

/// Installs the handler, on the first call. The address that it reports is the end of the stack
/// that has overflowed. A large frame is probed before it is entered, so the stack pointer may be far off.
pub(crate) fn on_fault(hooks: FaultHooks) {
    INSPECT.get_or_init(|| {
        // SAFETY: `handle` has the right signature, and passes on every exception.
        unsafe { AddVectoredExceptionHandler(1, Some(handle)) };
        hooks.inspect
    });
}

unsafe extern "system" fn handle(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record.
    let code = unsafe { (*(*exception).ExceptionRecord).ExceptionCode };
    if code == EXCEPTION_STACK_OVERFLOW
        && let Some(inspect) = INSPECT.get()
    {
        let (mut floor, mut top) = (0, 0);
        // SAFETY: both are valid for the writes. Each switch of stacks updates what the call reads.
        unsafe { GetCurrentThreadStackLimits(&raw mut floor, &raw mut top) };
        inspect(floor);
    }
    EXCEPTION_CONTINUE_SEARCH
}

/// Writes to standard error without locking or allocating, and ends the process.
pub(crate) fn write_and_abort(message: &[u8]) -> ! {
    let (start, len, mut written) = (message.as_ptr(), message.len() as u32, 0);
    // SAFETY: `message` is valid for its length, and a missing handle only makes the call fail.
    unsafe {
        WriteFile(GetStdHandle(STD_ERROR_HANDLE), start, len, &raw mut written, ptr::null_mut())
    };
    std::process::abort()
}

/// Room for handlers on this OS thread's stack, and on each stack that it makes from now on.
pub(crate) struct SignalStack(());

impl SignalStack {
    pub(crate) fn install() -> io::Result<Self> {
        let mut bytes = GUARANTEE;
        // SAFETY: `bytes` is valid for the write. The call never lowers a guarantee.
        match unsafe { SetThreadStackGuarantee(&raw mut bytes) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(Self(())),
        }
    }
}
