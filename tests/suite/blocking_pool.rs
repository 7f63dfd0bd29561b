//! The limits of the pool for blocking calls. Each test fills it, and so has a process of its own.

use std::sync::RwLock;

use loomlet::sync::CountDownLatch;
use loomlet::{Cancelled, blocking, diagnostics, for_each_concurrent, scope, sleep, timeout};

use crate::common::*;

fn until_the_pool_has(running: usize, queued: usize) {
    while let pool = diagnostics::metrics().blocking
        && (pool.running, pool.queued) != (running, queued)
    {
        sleep(MILLI).unwrap();
    }
}

#[test]
fn calls_that_wait_through_loomlet_leave_room_for_the_calls_that_they_wait_for() {
    passes_alone(&[], || {
        let all_inside = CountDownLatch::new(600);
        let outer = || {
            all_inside.count_down();
            all_inside.wait()?;
            scope(|s| s.fork(|| blocking(|| ())).join())
        };
        let all = || for_each_concurrent(0..600, 600, |_| blocking(outer).flatten());
        runtime(1).run(|| timeout(60 * SECOND, all)).unwrap();
    });
}

#[test]
fn a_full_pool_is_counted_and_is_reported_once_for_each_site() {
    let exit = in_child("full", &[], || {
        let gate = RwLock::new(());
        let test = || {
            scope(|s| -> Result<(), Cancelled> {
                let _closed = gate.write();
                // A queued call looks less and less often, so these queue only once the pool is full.
                for (calls, queued) in [(512, 0), (8, 8)] {
                    (0..calls).for_each(|_| drop(s.fork(|| blocking(|| drop(gate.read())))));
                    until_the_pool_has(512, queued);
                }
                assert_eq!(diagnostics::metrics().blocking.threads, 512);
                assert!(timeout(SECOND, || blocking(|| ())).is_err());
                Ok(())
            })
        };
        runtime(1).run(|| timeout(60 * SECOND, test)).unwrap();
    });
    let Exit { succeeded, stderr, .. } = exit.unwrap();
    assert!(succeeded && stderr.contains("it runs 512 calls at once"), "{stderr}");
    assert_eq!(stderr.matches("loomlet: the call at tests").count(), 2, "{stderr}");
}

#[test]
#[ignore = "starts 4,096 OS threads"]
fn the_pool_stops_at_its_ceiling_and_says_so() {
    let exit = in_child("ceiling", &[], || {
        let gate = CountDownLatch::new(1);
        let test = || {
            scope(|s| -> Result<(), Cancelled> {
                (0..4096).for_each(|_| drop(s.fork(|| blocking(|| gate.wait()).flatten())));
                until_the_pool_has(4096, 0);
                assert!(timeout(SECOND, || blocking(|| ())).is_err());
                gate.count_down();
                Ok(())
            })
        };
        runtime(1).run(|| timeout(60 * SECOND, test)).unwrap();
    });
    let Exit { succeeded, stderr, .. } = exit.unwrap();
    assert!(succeeded && stderr.contains("ceiling of 4096 OS threads"), "{stderr}");
}
