//! Acting on a signal from an operator.

use std::io;

use signal_hook::consts::{SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

use crate::platform::start_thread;

/// A signal that a program may take over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal(i32);

impl Signal {
    pub(crate) const CHOICES: &str = "`USR1`, `USR2`, `QUIT` or `HUP`";

    /// Reads a name in any case, with or without `SIG`, or a number.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        let known = [("USR1", SIGUSR1), ("USR2", SIGUSR2), ("QUIT", SIGQUIT), ("HUP", SIGHUP)];
        known
            .into_iter()
            .find(|&(known, number)| name == known || name.parse() == Ok(number))
            .map(|(_, number)| Self(number))
    }

    /// Calls `act` on a thread of its own each time the signal comes.
    pub(crate) fn listen(self, act: impl Fn() + Send + 'static) -> io::Result<()> {
        let mut signals = signal_hook::iterator::Signals::new([self.0])?;
        start_thread("loomlet-signal", move || signals.forever().for_each(|_| act())).map(drop)
    }
}
