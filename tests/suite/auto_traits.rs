//! Pins which types may cross threads. The cases that must not compile are doctests.

use std::cell::Cell;
use std::rc::Rc;

use loomlet::sync::{OwnedPermit, Permit, Semaphore};
use loomlet::thread::{Builder, LocalKey, Thread, UnstartedThread};
use loomlet::*;

const fn shared<T: Send + Sync>() {}
const fn error<T: std::error::Error + Clone + Send + Sync + 'static>() {}

const _: () = {
    error::<Error>();
    error::<Cancelled>();
    error::<continuation::RunError>();
    shared::<(Runtime, RuntimeHandle, RuntimeBuilder, BuildError, Builder, Thread, CancelToken)>();
    shared::<(Semaphore, Permit<'_>, OwnedPermit)>();
    shared::<(ScopedValue<String>, lowlevel::Bindings, LocalKey<Rc<()>>)>();
    // Values and errors need only be `Send`.
    shared::<(JoinHandle<Cell<u8>>, UnstartedThread<Cell<u8>>, Subtask<'_, Cell<u8>, Cell<u8>>)>();
    shared::<(Scope<'_, '_, Cell<u8>>, Race<'_, '_, Cell<u8>, Cell<u8>>)>();
};
