//! Catching the fault that a stack's guard raises.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use super::memory::Mapping;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

struct Handlers {
    inspect: fn(usize),
    previous: [libc::sigaction; 2],
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

/// Has `inspect` see the address of each memory fault, on the faulting thread. If it returns, the
/// fault goes to the handler that was there before. It must be async-signal-safe.
pub(crate) fn on_fault(inspect: fn(usize)) {
    let mut first = false;
    HANDLERS.get_or_init(|| {
        first = true;
        Handlers { inspect, previous: SIGNALS.map(|signal| swap_action(signal, None)) }
    });
    if first {
        // SAFETY: all zeros is a valid `sigaction`.
        let mut ours: libc::sigaction = unsafe { mem::zeroed() };
        ours.sa_sigaction = handle as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            swap_action(signal, Some(&ours));
        }
    }
}

fn swap_action(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and `new` is ours or came from the kernel.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &raw mut old);
        old
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    let Some(handlers) = HANDLERS.get() else { return };
    // SAFETY: with `SA_SIGINFO` the kernel passes a valid `info`.
    (handlers.inspect)(unsafe { (*info).si_addr() }.addr());
    let previous = &handlers.previous[usize::from(signal != SIGNALS[0])];
    // SAFETY: the kernel gave us this handler, and its flags say which signature it has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                swap_action(signal, Some(previous));
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, WithInfo>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}

/// Writes to standard error without locking or allocating, and ends the process.
pub(crate) fn write_and_abort(message: &[u8]) -> ! {
    // SAFETY: `message` is valid for its length.
    unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
    std::process::abort()
}

/// A stack for this OS thread's signal handlers, which cannot run on one that has overflowed.
pub(crate) struct SignalStack {
    previous: libc::stack_t,
    memory: Mapping,
}

impl SignalStack {
    const SIZE: usize = 256 << 10;
    const GUARD: usize = 64 << 10;

    pub(crate) fn install() -> io::Result<Self> {
        let memory = Mapping::new(Self::GUARD + Self::SIZE, 0)?;
        memory.protect(0..Self::GUARD, true)?;
        let start = ptr::with_exposed_provenance_mut(memory.start() + Self::GUARD);
        let ours = libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: Self::SIZE };
        let mut previous = ours;
        // SAFETY: the memory stays mapped until `drop` has put the previous stack back.
        if unsafe { libc::sigaltstack(&raw const ours, &raw mut previous) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if previous.ss_flags & libc::SS_DISABLE != 0 {
            // macOS checks the size even of a stack that is being turned off.
            previous.ss_size = Self::SIZE;
        }
        Ok(Self { previous, memory })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let mut current = self.previous;
        // SAFETY: this value is not `Send`. std takes any signal stack away before it frees its own,
        // so while ours is still in place the previous one is still mapped.
        unsafe {
            libc::sigaltstack(ptr::null(), &raw mut current);
            if current.ss_sp.addr() == self.memory.start() + Self::GUARD {
                libc::sigaltstack(&raw const self.previous, ptr::null_mut());
            }
        }
    }
}
