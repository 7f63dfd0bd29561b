//! Dumping when an operator sends a signal.

use std::io::{self, Write};
use std::path::Path;

use super::collect::dump_all;
use crate::engine::config::DumpSignal;
use crate::platform::{OsMutex, before_main};

before_main!(catch_signal);

/// Keeps the signal from ending a process that has not started a runtime yet. An invalid setting is
/// reported when one starts.
fn catch_signal() {
    if let Ok(Some(DumpSignal { signal, .. })) = DumpSignal::from_environment() {
        signal.catch();
    }
}

/// Starts listening, if no runtime has yet.
pub(crate) fn dump_on_signal(DumpSignal { signal, file }: DumpSignal) -> io::Result<()> {
    static IS_LISTENING: OsMutex<bool> = OsMutex::new(false);
    let mut is_listening = IS_LISTENING.lock();
    if !*is_listening {
        signal.listen(move || write_dump(file.as_deref()))?;
        *is_listening = true;
    }
    Ok(())
}

fn write_dump(file: Option<&Path>) {
    let dump = dump_all();
    let message = match file {
        None => dump.to_string(),
        Some(file) => {
            let is_json =
                file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
            match std::fs::write(file, if is_json { dump.to_json() } else { dump.to_string() }) {
                Ok(()) => format!("loomlet: wrote a thread dump to {file:?}\n"),
                Err(error) => {
                    format!("loomlet: cannot write to LOOMLET_DUMP_FILE, {file:?}: {error}\n{dump}")
                }
            }
        }
    };
    _ = io::stderr().write_all(message.as_bytes());
}
