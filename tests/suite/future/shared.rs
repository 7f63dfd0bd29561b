//! Futures with many consumers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use loomlet::future::FutureState;
use loomlet::{CancelReason, Error, VCompletableFuture as Future, spawn};

use super::{Log, after, endless, failure, reason};
use crate::common::*;

#[test]
fn every_consumer_sees_the_one_outcome() {
    simulated(|| {
        let source = after(SECOND, Ok("done")).shared();
        let joiners = [(); 3].map(|()| source.clone()).map(|copy| spawn(|| copy.join().unwrap()));
        assert_eq!(source.state(), FutureState::Pending);
        assert_eq!(joiners.map(|joiner| joiner.join().unwrap()), ["done"; 3]);
        assert_eq!(source.state(), FutureState::Succeeded);
        assert_eq!(source.clone().try_join().unwrap().unwrap(), "done");
        assert_eq!(loomlet::block_on(source).unwrap().unwrap(), "done");
    });
}

#[test]
fn stages_run_once_each_in_the_order_of_attachment() {
    let (log, (promise, source)) = (Log::new(), Future::pending());
    let source = source.shared();
    for (index, consumer) in [source.clone(), source.clone(), source].into_iter().rev().enumerate()
    {
        let log = log.writer();
        drop(consumer.then_run(move || log(index)));
    }
    promise.complete(());
    assert_eq!(log.take(), [0, 1, 2]);
}

#[test]
fn a_stage_may_wait_for_a_consumer_behind_it() {
    let check = || {
        let ((promise, source), (hand_over, later)) = (Future::pending(), Future::pending());
        let source = source.shared();
        let first = source.clone().then_apply(|_: u8| later.then_compose(|it| it).join().unwrap());
        hand_over.complete(source.then_apply(|n| n + 1));
        promise.complete(1);
        assert_eq!(first.join().unwrap(), 2);
    };
    simulated(check);
    check();
}

#[test]
fn the_work_is_cancelled_only_when_the_last_consumer_gives_up() {
    simulated(|| {
        let leavers: [fn(Future<u8>); 2] = [drop, |last| _ = last.cancel()];
        for leave in leavers {
            let log = Log::new();
            let source = endless::<u8>(&log).shared();
            let impatient = source.clone().then_apply(|n| n).or_timeout(SECOND);
            assert_eq!(reason(impatient), CancelReason::Deadline);
            let cancelled = source.clone();
            assert!(cancelled.cancel() && cancelled.is_done() && !source.is_done());
            settle();
            assert!(log.take().is_empty());
            leave(source.into());
            settle();
            assert_eq!(log.take().len(), 1);
            assert!(cancelled.clone().join().unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn dropping_every_consumer_detaches_the_work() {
    simulated(|| {
        let log = Log::new();
        let source = after(SECOND, Ok(1)).then_accept(log.writer()).shared();
        drop((Future::<_>::from(source.clone()), source));
        loomlet::sleep(HOUR).unwrap();
        assert_eq!(log.take(), [1]);
    });
}

#[test]
fn a_consumer_that_leaves_frees_what_it_registered() {
    #[derive(Default)]
    struct Counted(Arc<AtomicUsize>);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            self.0.fetch_add(1, SeqCst);
            Self(self.0.clone())
        }
    }
    let (drops, value, (promise, source)) =
        (Drops::default(), Counted::default(), Future::pending());
    let (source, clones) = (source.shared(), value.0.clone());
    for _ in 0..100 {
        let token = drops.token();
        source.clone().then_run(move || drop(token)).cancel();
        drop(Future::<_>::from(source.clone()));
    }
    assert_eq!(drops.count(), 100);
    promise.complete(value);
    source.join().unwrap();
    assert_eq!(clones.load(SeqCst), 1, "only the one consumer that is left gets a clone");
}

#[test]
fn a_shared_failure_is_reported_once_and_only_if_nobody_reads_it() {
    unread_failures("");
    let unread = Future::<u8>::failed("unread shared").shared();
    drop((unread.clone(), unread));
    let read = Future::<u8>::failed("read by one").shared();
    failure(read.clone().into());
    drop(read);
    assert_eq!(["unread shared", "read by one"].map(unread_failures), [1, 0]);
}

#[test]
fn a_clone_that_panics_fails_its_consumer() {
    struct Unique;
    impl Clone for Unique {
        fn clone(&self) -> Self {
            panic!("there is only one")
        }
    }
    assert!(matches!(failure(Future::completed(Unique).shared().into()), Error::Panicked(_)));
}
