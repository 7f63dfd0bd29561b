//! What loomlet must leave alone when other code changes descriptors or handles signals.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use loomlet::Continuation;
use loomlet::net::Pollable;

use crate::common::*;

#[test]
fn a_handler_on_the_signal_stack_can_exit_the_process() {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: the signal interrupts only `raise`, which holds no lock.
        unsafe { libc::exit(0) }
    }
    passes_alone(&[], || {
        // This gives the OS thread a signal stack, which one of its thread-locals owns.
        Continuation::<(), (), ()>::new(|_, ()| ()).run(()).unwrap();
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the plain signature.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (exit as *const () as usize, libc::SA_ONSTACK);
            libc::sigaction(libc::SIGUSR1, &raw const action, std::ptr::null_mut());
            libc::raise(libc::SIGUSR1);
        }
        unreachable!("the handler exits");
    });
}

/// A stream that reconnects closes its descriptor, and any other file may then get that number.
#[test]
fn a_pollable_does_not_change_the_mode_of_a_file_that_has_taken_its_number() {
    let pollable = Pollable::new(UnixStream::pair().unwrap().0).unwrap();
    let (other, _) = UnixStream::pair().unwrap();
    other.set_nonblocking(true).unwrap();
    // SAFETY: this test owns both descriptors, and both stay open.
    unsafe { libc::dup3(other.as_raw_fd(), pollable.get_ref().as_raw_fd(), libc::O_CLOEXEC) };
    drop(pollable);
    // SAFETY: this command takes no argument, and touches no memory.
    assert_ne!(unsafe { libc::fcntl(other.as_raw_fd(), libc::F_GETFL) } & libc::O_NONBLOCK, 0);
}
