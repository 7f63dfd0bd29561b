//! Hearing that the process is asked to stop.

use std::io;
use std::sync::mpsc;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::platform::start_thread;

/// Calls `act`, on a thread of its own, at the first `SIGINT` or `SIGTERM`. The next ends the process.
pub(crate) fn on_termination(act: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // The thread comes first: signals that were taken over with nobody to hear them would be lost.
    let (give, given) = mpsc::channel::<Signals>();
    start_thread("loomlet-stop", move || {
        let Ok(mut signals) = given.recv() else { return };
        let mut signals = signals.forever();
        signals.next();
        act();
        signals.for_each(|signal| _ = emulate_default_handler(signal));
    })?;
    _ = give.send(Signals::new([SIGINT, SIGTERM])?);
    Ok(())
}
