//! Failures that nobody reads.

use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

use crate::engine::{self, Context, HoldCause, Site};
use crate::error::{CancelReason, Error, catch, discard_panic};
use crate::shim::SpinLock;

type Hook = Arc<dyn Fn(&Error, &'static Location<'static>) + Send + Sync>;

static HOOK: SpinLock<Option<Hook>> = SpinLock::new(None);

/// Sets what happens to a failure that nobody reads, for the whole process.
///
/// That is the panic of a detached thread, the failure of a dropped future, or an unread error
/// under [`AwaitAll`](crate::AwaitAll). Cancelled work counts only if the cause was that no stack or
/// OS thread could be had. The hook gets the failure and the line that started the work, on
/// whichever thread let go of it last. By default both are printed to standard error.
///
/// A subtask's error also comes here if a panic takes its place as the scope's result.
///
/// Dropping a handle or a future never switches threads, so there the hook
/// [holds the carrier](crate::thread::hold_carrier). A hook that has to wait should spawn a thread
/// for that. If the hook panics, the failure is printed as by default.
///
/// ```
/// loomlet::set_failure_hook(|error, site| eprintln!("lost work from {site}: {error}"));
/// ```
#[doc(alias = "setDefaultUncaughtExceptionHandler")]
pub fn set_failure_hook(hook: impl Fn(&Error, &'static Location<'static>) + Send + Sync + 'static) {
    let previous = HOOK.lock().replace(Arc::new(hook));
    drop(previous);
}

/// Gives the hook a failure, unless it is a cancellation. Never unwinds.
#[cold]
pub(crate) fn report(error: &Error, site: Site) {
    // Lacking a stack or an OS thread is a failure, though it comes as a cancellation.
    let is_lack = |reason| matches!(reason, CancelReason::NoStack | CancelReason::NoOsThread);
    if error.cancellation().is_some_and(|cancelled| !is_lack(cancelled.reason())) {
        return;
    }
    let hook = HOOK.lock().clone();
    let is_reported = hook.is_some_and(|hook| {
        let call = move || hook(error, site);
        // A thread that has ended is in the middle of no call of the user's.
        let has_ended = Context::if_any(|context| context.task().is_done()).unwrap_or(true);
        let called =
            catch(|| if has_ended { call() } else { engine::hold(HoldCause::Callback, call) });
        called.map_err(discard_panic).is_ok()
    });
    if !is_reported {
        catch(|| engine::hold(HoldCause::Callback, || print(error, site)))
            .unwrap_or_else(discard_panic);
    }
}

fn print(error: &Error, site: Site) {
    let message = error.to_string();
    _ = writeln!(
        std::io::stderr(),
        "loomlet: nobody read the failure of work started at {site}: {message:?}"
    );
}

/// A failure that goes to the hook if it is dropped before it is read.
pub(crate) struct Unread<E> {
    error: Option<E>,
    site: Site,
    convert: Option<fn(E) -> Error>,
}

impl<E> Unread<E> {
    /// With no way to `convert` it, the failure is dropped quietly.
    #[cold]
    pub(crate) fn new(error: E, site: Site, convert: Option<fn(E) -> Error>) -> Box<Self> {
        Box::new(Self { error: Some(error), site, convert })
    }

    #[expect(clippy::boxed_local, reason = "it is kept boxed, so that results stay small")]
    pub(crate) fn read(mut self: Box<Self>) -> E {
        self.error.take().expect("only reading and dropping take it")
    }
}

impl<E> Drop for Unread<E> {
    fn drop(&mut self) {
        if let (Some(error), Some(convert)) = (self.error.take(), self.convert) {
            report(&convert(error), self.site);
        }
    }
}
