//! Handling the signals of a crash, to name an overflow and to complete the core file.
//!
//! Each signal then goes on to the action that it had before, which runs with its own flags and
//! mask. The one exception is that memory faults always use the signal stack, as an overflow must.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use super::core_dump::{self, CRASH_SIGNALS};
use crate::platform::FaultHooks;

const MEMORY_FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

struct Handlers {
    hooks: FaultHooks,
    previous: Vec<(c_int, libc::sigaction)>,
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

/// Installs the handlers, on the first call.
pub(crate) fn on_fault(hooks: FaultHooks) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let signals = MEMORY_FAULTS.iter().chain(CRASH_SIGNALS);
        let previous = signals.map(|&signal| (signal, swap_action(signal, None))).collect();
        for &(signal, previous) in &HANDLERS.get_or_init(|| Handlers { hooks, previous }).previous {
            let mut ours = libc::sigaction { sa_sigaction: our_handler(), ..previous };
            ours.sa_flags |= libc::SA_SIGINFO;
            if MEMORY_FAULTS.contains(&signal) {
                ours.sa_flags |= libc::SA_ONSTACK;
            } else if previous.sa_sigaction == libc::SIG_IGN {
                // Child processes inherit an ignored signal, but not a handled one.
                continue;
            }
            swap_action(signal, Some(&ours));
        }
    });
}

/// Writes to standard error without locking or allocating, and ends the process.
pub(crate) fn write_and_abort(message: &[u8]) -> ! {
    // SAFETY: `message` is valid for its length.
    unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
    include_running_stacks();
    std::process::abort()
}

fn include_running_stacks() {
    if let Some(handlers) = HANDLERS.get() {
        (handlers.hooks.for_each_running_stack)(core_dump::include);
    }
}

fn our_handler() -> usize {
    handle as *const () as usize
}

fn swap_action(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and `new` is ours or came from the kernel.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &raw mut old);
        old
    }
}

/// Out of line, to keep its frame off the signal stack while an earlier handler runs. std's is small.
#[inline(never)]
fn current_handler(signal: c_int) -> usize {
    swap_action(signal, None).sa_sigaction
}

/// Calls the handler of `action`, if it has one.
///
/// # Safety
///
/// `action` was once the signal's, and the other arguments are those of a handler that is running.
pub(super) unsafe fn call_handler(
    action: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    // SAFETY: the action's flags say which signature its handler has.
    unsafe {
        match (action.sa_sigaction, action.sa_flags & libc::SA_SIGINFO) {
            (libc::SIG_DFL | libc::SIG_IGN, _) => {}
            (handler, 0) => mem::transmute::<usize, Plain>(handler)(signal),
            (handler, _) => mem::transmute::<usize, WithInfo>(handler)(signal, info, context),
        }
    }
}

/// Including a stack splits its mapping for good, so it waits until the process is about to end.
/// Some programs take faults all day, as for WebAssembly's traps.
extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(handlers) = HANDLERS.get() else { return };
    let Some((_, previous)) = handlers.previous.iter().find(|it| it.0 == signal) else { return };
    if MEMORY_FAULTS.contains(&signal) && !info.is_null() {
        // SAFETY: `info` is the kernel's, or is passed on by a later handler.
        (handlers.hooks.inspect)(unsafe { (*info).si_addr() }.addr());
    }
    if matches!(previous.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
        return act_by_default(signal, info, previous);
    }
    // A handler for an abort, or for one use only, is likely to end the process without returning.
    if signal == libc::SIGABRT || previous.sa_flags & libc::SA_RESETHAND != 0 {
        include_running_stacks();
    }
    // SAFETY: the kernel gave us this action and these arguments.
    unsafe { call_handler(previous, signal, info, context) };
    if current_handler(signal) == libc::SIG_DFL {
        include_running_stacks();
    }
}

/// Does what would have happened if this handler had never been installed.
#[inline(never)]
fn act_by_default(signal: c_int, info: *mut libc::siginfo_t, previous: &libc::sigaction) {
    include_running_stacks();
    // SAFETY: `info` is the kernel's, or is passed on by a later handler.
    let was_sent = unsafe { info.as_ref() }.is_none_or(|info| info.si_code <= 0);
    // A later handler, such as signal-hook's, may call this one though it means to survive.
    if was_sent && ![our_handler(), libc::SIG_DFL].contains(&current_handler(signal)) {
        return;
    }
    swap_action(signal, Some(previous));
    if !core_dump::resend(signal, info) {
        // SAFETY: the call takes only an integer.
        unsafe { libc::raise(signal) };
    }
}
