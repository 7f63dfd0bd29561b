//! The token for Ctrl-C and SIGTERM. Each test signals a child process of its own.

use loomlet::{CancelReason, on_cancel, shutdown_signal, sleep, spawn, timeout};
#[cfg(unix)]
use signal_hook::{consts::SIGINT, consts::SIGTERM, low_level::raise};

use crate::common::*;
#[cfg(windows)]
use crate::console::{CTRL_C_EVENT as SIGINT, raise, use_own_console};

#[test]
fn either_signal_cancels_every_copy_of_the_token() {
    let signals = [
        ("interrupt", SIGINT),
        #[cfg(unix)]
        ("terminate", SIGTERM),
    ];
    for (case, signal) in signals {
        let exit = in_child(case, &[], || {
            #[cfg(windows)]
            use_own_console();
            // Being cancelled does not keep the first call from setting the handler up.
            let first = timeout(std::time::Duration::ZERO, shutdown_signal).unwrap();
            let serving = spawn(|| shutdown_signal().unwrap().run(|| sleep(HOUR)));
            assert!(!first.is_cancelled());
            raise(signal).unwrap();
            let stopped = timeout(30 * SECOND, || serving.join()).unwrap();
            assert_eq!(stopped.unwrap_err().reason(), CancelReason::Requested);
            assert!(first.is_cancelled() && shutdown_signal().unwrap().is_cancelled());
        });
        assert!(exit.as_ref().is_none_or(|exit| exit.succeeded), "{exit:?}");
    }
}

#[test]
fn a_second_signal_ends_a_shutdown_that_hangs() {
    let exit = in_child("twice", &[], || {
        #[cfg(windows)]
        use_own_console();
        let hang = || {
            println!("shutting down");
            raise(SIGINT).unwrap();
            std::thread::sleep(30 * SECOND);
            println!("still alive");
        };
        shutdown_signal()
            .unwrap()
            .run(|| on_cancel(hang, || (raise(SIGINT), sleep(HOUR))).1)
            .unwrap_err();
    });
    let Exit { succeeded, stdout, stderr } = exit.unwrap();
    // On Windows the system ends the process and picks its exit code, and Wine picks 0.
    assert!(!succeeded || cfg!(windows), "{stdout}{stderr}");
    assert!(stdout.contains("shutting down"), "{stdout}{stderr}");
    assert!(!stdout.contains("still alive") && !stderr.contains("panicked"), "{stdout}{stderr}");
}
