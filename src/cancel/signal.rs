//! A token that Ctrl-C and SIGTERM cancel.

use std::io;

use super::CancelToken;
use crate::platform;
use crate::sync::OnceCell;

/// The token that is cancelled when the process is asked to stop: by Ctrl-C, or on Unix by `SIGTERM`.
/// Every call gives the same token.
///
/// From the first call on, such a signal no longer ends the process. A second one does, so that an
/// operator can still stop a program whose shutdown hangs.
///
/// ```
/// let stop = loomlet::shutdown_signal()?;
/// # stop.cancel();
/// stop.run(|| while loomlet::sleep(std::time::Duration::from_secs(1)).is_ok() {});
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// If the handler or its OS thread cannot be set up.
#[doc(alias("ctrl_c", "SIGTERM", "NotifyContext", "addShutdownHook"))]
pub fn shutdown_signal() -> io::Result<CancelToken> {
    static TOKEN: OnceCell<CancelToken> = OnceCell::new();
    let listen = || {
        let token = CancelToken::new();
        let cancelled = token.clone();
        platform::on_termination(move || cancelled.cancel()).map(|()| token)
    };
    crate::shield(|| TOKEN.get_or_try_init(listen).cloned())
}
