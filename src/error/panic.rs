//! Catching panics, and carrying them as errors.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::unwinding::note_caught;

/// What a panic carries.
pub(crate) type Payload = Box<dyn Any + Send>;

/// A panic that was caught on another thread.
#[derive(Clone, thiserror::Error)]
#[error("panicked: {}", self.message())]
pub struct Panic(Arc<Caught>);

struct Caught {
    message: String,
    payload: Mutex<Option<Payload>>,
}

impl Panic {
    pub(super) fn new(payload: Payload) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let text = text.unwrap_or("(the payload is not a string)");
        let message =
            tokio_hint(text).map_or_else(|| text.to_owned(), |hint| format!("{text}; {hint}"));
        Self(Arc::new(Caught { message, payload: Mutex::new(Some(payload)) }))
    }

    /// The panic's message.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The value that the thread panicked with, to downcast or to pass to
    /// [`resume_unwind`](std::panic::resume_unwind).
    ///
    /// Clones share one payload. The first to ask gets it, and the others get the
    /// [message](Self::message) as a `String`.
    ///
    /// ```
    /// let thread = loomlet::spawn(|| std::panic::panic_any(404_u16));
    /// let Err(loomlet::Error::Panicked(panic)) = thread.join() else { unreachable!() };
    /// assert_eq!(panic.into_payload().downcast_ref(), Some(&404_u16));
    /// ```
    #[doc(alias = "into_panic")]
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.0.take_payload().unwrap_or_else(|| Box::new(self.0.message.clone()))
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Panic").field("message", &self.message()).finish()
    }
}

impl Caught {
    fn take_payload(&self) -> Option<Payload> {
        self.payload.lock().ok()?.take()
    }
}

impl Drop for Caught {
    fn drop(&mut self) {
        self.take_payload().into_iter().for_each(discard_panic);
    }
}

/// Runs `f` and catches its panic. Callers pass the panic on, or report it, so no state that it
/// broke is used unawares.
#[inline(always)]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Payload> {
    crate::shim::debug_assert_unlocked("call user code");
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)).inspect_err(|_| note_caught())
}

/// Runs `f`, which others' safety depends on, and ends the process rather than let it unwind.
#[inline(always)]
pub(crate) fn never_unwinding<R>(f: impl FnOnce() -> R) -> R {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let abort = Abort;
    let result = f();
    std::mem::forget(abort);
    result
}

/// Drops a payload without unwinding, even if its destructor panics.
#[cold]
pub(crate) fn discard_panic(payload: Payload) {
    if let Err(again) = catch(|| drop(payload)) {
        std::mem::forget(again);
    }
}

/// The way out, if `message` is that of a panic for want of a tokio runtime. The second is sqlx's.
pub(crate) fn tokio_hint(message: &str) -> Option<&'static str> {
    let lacks_tokio =
        ["no reactor running", "requires a Tokio context"].iter().any(|it| message.contains(it));
    lacks_tokio.then_some(
        "to use tokio from loomlet, enable its `tokio` feature and begin `main` with \
         `Runtime::builder().start_tokio()?.build_default()?`",
    )
}
