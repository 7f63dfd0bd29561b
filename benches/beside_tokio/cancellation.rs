//! `on_cancel`. On tokio, a hook that must run while the work blocks is a task that waits for a signal.

use std::hint::black_box;

use loomlet::sync::CountDownLatch;
use loomlet::{CancelToken, on_cancel, shield};
use tokio::sync::oneshot;

use crate::harness::{Bench, CALLERS, SIZES};

pub fn run(bench: &Bench) {
    bench.compare(
        "on_cancel, not cancelled",
        &CALLERS,
        &SIZES,
        |size| {
            CancelToken::new().run(|| (0..size).for_each(|n| _ = on_cancel(|| (), || black_box(n))))
        },
        |size| async move {
            for n in 0..size {
                let (_cancel, cancelled) = oneshot::channel::<()>();
                let hook = tokio::spawn(cancelled);
                black_box(n);
                hook.abort();
            }
        },
    );
    bench.compare(
        "on_cancel, cancelled",
        &CALLERS,
        &[1, 1_000],
        |size| {
            for _ in 0..size {
                let (token, hooked) = (CancelToken::new(), CountDownLatch::new(1));
                let work = || {
                    token.cancel();
                    shield(|| hooked.wait())
                };
                token.run(|| on_cancel(|| hooked.count_down(), work)).unwrap();
            }
        },
        |size| async move {
            for _ in 0..size {
                let (cancel, cancelled) = oneshot::channel();
                let hook = tokio::spawn(cancelled);
                cancel.send(()).unwrap();
                hook.await.unwrap().unwrap();
            }
        },
    );
}
