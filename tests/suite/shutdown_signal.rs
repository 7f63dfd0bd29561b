//! The token for Ctrl-C and SIGTERM. Each test signals a child process of its own.

use loomlet::{CancelReason, on_cancel, shutdown_signal, sleep, spawn, timeout};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::raise;

use crate::common::*;

#[test]
fn either_signal_cancels_every_copy_of_the_token() {
    for (case, signal) in [("interrupt", SIGINT), ("terminate", SIGTERM)] {
        let exit = in_child(case, &[], || {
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
    assert!(!succeeded && stdout.contains("shutting down"), "{stdout}{stderr}");
    assert!(!stdout.contains("still alive") && !stderr.contains("panicked"), "{stdout}{stderr}");
}
