//! Cancelling many threads while they leave, and cancelling again.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use loomlet::{CancelToken, Cancelled, check_cancelled, scope, sleep, timeout, yield_now};

use crate::common::{HOUR, SECOND, runtime, until};

#[test]
fn whoever_finds_a_token_cancelled_finds_its_own_region_cancelled() {
    for _ in 0..5 {
        let (token, entered) = (CancelToken::new(), AtomicUsize::new(0));
        let wait = || {
            entered.fetch_add(1, SeqCst);
            _ = sleep(20 * SECOND);
            token.cancel();
            assert!(check_cancelled().is_err());
            Ok::<_, Cancelled>(())
        };
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let fork_all =
                    || scope(|s| Ok((0..600).for_each(|_| _ = s.fork(|| token.run(wait)))));
                runtime(2).run(fork_all).unwrap()
            });
            threads.spawn(|| {
                until(|| entered.load(SeqCst) == 601);
                token.cancel();
            });
            // This one registers last, so the canceller reaches it last.
            until(|| entered.load(SeqCst) == 600);
            token.run(|| {
                entered.fetch_add(1, SeqCst);
                while !token.is_cancelled() {}
                assert!(check_cancelled().is_err());
            });
        });
    }
}

#[test]
fn a_cancel_reaches_every_thread_of_a_tree_that_is_ending_under_it() {
    fn grow(depth: u32, parked: &AtomicUsize) -> Result<(), Cancelled> {
        if depth == 0 {
            // Half of the leaves keep joining and leaving the tree.
            if parked.fetch_add(1, SeqCst).is_multiple_of(2) {
                return sleep(HOUR);
            }
            loop {
                scope(|s| s.fork(|| (yield_now(), yield_now()).1).join())?;
            }
        }
        scope(|s| Ok((0..5).for_each(|_| _ = s.fork(move || grow(depth - 1, parked)))))
    }
    let carriers = runtime(2);
    for _ in 0..5 {
        let parked = std::sync::Arc::new(AtomicUsize::new(0));
        let counted = parked.clone();
        let tree = carriers.spawn(move || grow(4, &counted));
        until(|| parked.load(SeqCst) == 625);
        tree.cancel();
        assert!(timeout(20 * SECOND, || tree.join()).unwrap().is_err());
    }
}
