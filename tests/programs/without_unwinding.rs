//! Built by `.ci/package` with `panic = "abort"`: nothing but a panic needs unwinding. Its `main`
//! also returns while threads run. Given an argument, it panics in a subtask.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use loomlet::{Continuation, Error, Runtime, blocking, scope, sleep, spawn, timeout, yield_now};

const _: () = assert!(cfg!(panic = "abort"));

static BEGUN: AtomicUsize = AtomicUsize::new(0);
static CANCELLED: AtomicUsize = AtomicUsize::new(0);

fn wait_for_cancel() -> Result<(), Error> {
    BEGUN.fetch_add(1, SeqCst);
    Ok(sleep(Duration::MAX).inspect_err(|_| _ = CANCELLED.fetch_add(1, SeqCst))?)
}

fn until_begun(count: usize) {
    while BEGUN.load(SeqCst) < count {
        _ = yield_now();
    }
}

fn main() {
    let failure = scope(|s| {
        s.fork(wait_for_cancel);
        s.fork(|| {
            until_begun(1);
            assert!(std::env::args().len() == 1, "a subtask gave up");
            Err::<(), _>(Error::new("no luck"))
        });
        Ok(())
    });
    assert_eq!(failure.unwrap_err().to_string(), "no luck");
    assert!(timeout(Duration::from_millis(1), wait_for_cancel).is_err());

    let runtime = Runtime::builder().build().unwrap();
    runtime.spawn(wait_for_cancel);
    until_begun(3);
    drop(runtime);

    let mut suspended: Continuation = Continuation::new(|it, ()| {
        _ = it.suspend(()).inspect_err(|_| _ = CANCELLED.fetch_add(1, SeqCst));
    });
    suspended.run(()).unwrap();
    drop(suspended);
    assert_eq!(CANCELLED.load(SeqCst), 4);

    spawn(wait_for_cancel);
    spawn(|| blocking(wait_for_cancel));
    spawn(|| (BEGUN.fetch_add(1, SeqCst), until_begun(usize::MAX)));
    until_begun(6);
}
