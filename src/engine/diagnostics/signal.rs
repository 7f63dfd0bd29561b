//! Dumping when an operator sends a signal.

use std::io::{self, Write};
use std::path::Path;

use once_cell::sync::OnceCell;

use super::collect::dump_all;
use crate::engine::config::DumpSignal;

/// Starts listening, if no runtime has yet.
pub(crate) fn dump_on_signal(DumpSignal { signal, file }: DumpSignal) -> io::Result<()> {
    static LISTENING: OnceCell<()> = OnceCell::new();
    LISTENING.get_or_try_init(|| signal.listen(move || write_dump(file.as_deref()))).copied()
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
