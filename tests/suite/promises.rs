//! The scheduler's six promises, on real carriers.
//!
//! Nothing here is timed. A thread that must get its turn is put beside work that never ends, or
//! that lasts far beyond the test's deadline, so a broken promise shows as a hang and fails there.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};

use loomlet::sync::CountDownLatch;
use loomlet::thread::{State, hold_carrier, park};
use loomlet::{
    CancelToken, Cancelled, Runtime, TracePinned, VCompletableFuture, channel, check_cancelled,
    net, on_cancel, scope, shield, sleep, spawn, timeout, yield_now,
};

use crate::common::*;

/// This many [`slow`] threads take 150 seconds, which is beyond the deadline.
const BACKLOG: usize = 2000;

/// Runs `f` on an OS thread, with a runtime that may grow to `max_carriers`.
#[track_caller]
fn with_runtime(carriers: usize, max_carriers: usize, f: impl FnOnce(&Runtime) + Send + 'static) {
    let builder = Runtime::builder().parallelism(carriers).max_pool_size(max_carriers);
    let builder = builder.trace_pinned(TracePinned::Off);
    within(120 * SECOND, || f(&builder.build().unwrap()));
}

/// Keeps its carrier for a while, unless the test is over.
fn slow() {
    if check_cancelled().is_ok() {
        std::thread::sleep(75 * MILLI);
    }
}

fn carrier() -> usize {
    std::thread::current().name().unwrap().strip_prefix("loomlet-").unwrap().parse().unwrap()
}

/// Blocks a carrier until the sender is dropped.
fn block_a_carrier(runtime: &Runtime) -> mpsc::Sender<()> {
    let ((release, released), (start, started)) = (mpsc::channel(), mpsc::channel());
    runtime.spawn(move || (start.send(()), released.recv()));
    started.recv().unwrap();
    release
}

// 1. Nothing starves.

/// Work that keeps one of a carrier's queues full until it is cancelled. It counts its turns.
type Load = fn(Arc<AtomicUsize>) -> Result<(), Cancelled>;

fn waking_each_other(turns: Arc<AtomicUsize>) -> Result<(), Cancelled> {
    let (sender, receiver) = channel::bounded(0);
    spawn(move || while sender.send(()).is_ok() {});
    while receiver.recv().is_ok() {
        turns.fetch_add(1, SeqCst);
    }
    Ok(())
}

fn yielding(turns: Arc<AtomicUsize>) -> Result<(), Cancelled> {
    loop {
        turns.fetch_add(1, SeqCst);
        yield_now()?;
    }
}

fn respawning(turns: Arc<AtomicUsize>) -> Result<(), Cancelled> {
    turns.fetch_add(1, SeqCst);
    check_cancelled().map(|()| drop(spawn(|| respawning(turns))))
}

fn forking_a_tree(turns: Arc<AtomicUsize>) -> Result<(), Cancelled> {
    fn tree(depth: u32, turns: &AtomicUsize) -> Result<(), Cancelled> {
        turns.fetch_add(1, SeqCst);
        let Some(depth) = depth.checked_sub(1) else { return Ok(()) };
        scope(|s| {
            (0..2).for_each(|_| drop(s.fork(move || tree(depth, turns))));
            Ok(())
        })
    }
    tree(50, &turns)
}

#[track_caller]
fn every_kind_of_thread_runs_beside(load: Load) {
    with_runtime(1, 1, move |runtime| {
        let turns = Arc::new(AtomicUsize::new(0));
        let counted = turns.clone();
        runtime.spawn(move || load(counted));
        for _ in 0..5 {
            runtime.run(|| {
                // The load must not starve either.
                let before = turns.load(SeqCst);
                until(|| turns.load(SeqCst) > before + 100);
                sleep(MILLI).unwrap();
                spawn(|| spawn(|| ()).join()).join().unwrap().unwrap();
            });
        }
    });
}

#[test]
fn nothing_starves_beside_threads_that_wake_each_other() {
    every_kind_of_thread_runs_beside(waking_each_other);
}

#[test]
fn nothing_starves_beside_a_thread_that_yields() {
    every_kind_of_thread_runs_beside(yielding);
}

#[test]
fn nothing_starves_beside_a_thread_that_respawns() {
    every_kind_of_thread_runs_beside(respawning);
}

#[test]
fn nothing_starves_beside_a_tree_of_forks() {
    every_kind_of_thread_runs_beside(forking_a_tree);
}

#[test]
fn a_later_scope_does_not_wait_for_all_of_a_large_batch() {
    with_runtime(1, 1, |runtime| {
        runtime.run(|| (0..BACKLOG).for_each(|_| drop(spawn(slow))));
        runtime.run(|| scope(|s| s.fork(|| Ok(())).join())).unwrap();
    });
}

#[test]
fn a_socket_is_served_beside_a_busy_carrier() {
    with_runtime(1, 1, |runtime| {
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        runtime.spawn(|| waking_each_other(Arc::default()));
        runtime.spawn(move || {
            let (stream, _) = listener.accept()?;
            std::io::copy(&mut &stream, &mut &stream)
        });
        for _ in 0..10 {
            client.write_all(b"x").unwrap();
            client.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn separate_pieces_of_work_start_in_the_order_that_they_came() {
    with_runtime(1, 1, |runtime| {
        let order = Arc::new(Mutex::new(Vec::new()));
        let job = |index| {
            let order = order.clone();
            move || order.lock().unwrap().push(index)
        };
        let release = block_a_carrier(runtime);
        let from_outside: Vec<_> = (0..1000).map(|index| runtime.spawn(job(index))).collect();
        drop(release);
        from_outside.into_iter().for_each(|thread| thread.join().unwrap());
        let from_inside: Vec<_> = runtime.run(|| (1000..2000).map(job).map(spawn).collect());
        from_inside.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..2000));
    });
}

// 2. Deadlines and cancels do not queue behind the work that they end.

#[test]
fn a_cancelled_thread_from_outside_skips_the_queue() {
    with_runtime(1, 1, |runtime| {
        (0..BACKLOG).for_each(|_| drop(runtime.spawn(slow)));
        let last = runtime.spawn(check_cancelled);
        last.cancel();
        assert!(last.join().unwrap().is_err());
    });
}

#[test]
fn a_cancelled_thread_skips_its_siblings() {
    with_runtime(1, 1, |runtime| {
        runtime.run(|| {
            (0..BACKLOG).for_each(|_| drop(spawn(slow)));
            let last = spawn(check_cancelled);
            last.cancel();
            assert!(last.join().unwrap().is_err());
        });
    });
}

#[test]
fn a_yielder_whose_deadline_has_passed_goes_ahead_of_the_other_yielders() {
    with_runtime(1, 1, |runtime| {
        runtime.run(|| {
            let (started, is_slow) =
                (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
            for (started, is_slow) in vec![(started.clone(), is_slow.clone()); BACKLOG] {
                spawn(move || {
                    started.fetch_add(1, SeqCst);
                    while yield_now().is_ok() {
                        is_slow.load(SeqCst).then(slow);
                    }
                });
            }
            until(|| started.load(SeqCst) == BACKLOG);
            is_slow.store(true, SeqCst);
            assert!(timeout(20 * MILLI, || yielding(Arc::default())).unwrap_err().is_timeout());
        });
    });
}

#[test]
fn a_waiter_whose_deadline_has_passed_goes_ahead_of_the_other_woken_threads() {
    with_runtime(1, 1, |runtime| {
        runtime.run(|| {
            let (started, go) = (Arc::new(AtomicUsize::new(0)), Arc::new(CountDownLatch::new(1)));
            for (started, go) in vec![(started.clone(), go.clone()); BACKLOG] {
                spawn(move || {
                    started.fetch_add(1, SeqCst);
                    go.wait().map(|()| slow())
                });
            }
            until(|| started.load(SeqCst) == BACKLOG);
            go.count_down();
            assert!(timeout(20 * MILLI, || sleep(HOUR)).unwrap_err().is_timeout());
        });
    });
}

/// Runs `f` on a carrier that has a backlog both of its own and from outside.
#[track_caller]
fn behind_backlogs(f: fn()) {
    with_runtime(1, 1, move |runtime| {
        let (go, gone) = mpsc::channel();
        let thread = runtime.spawn(move || {
            gone.recv().unwrap();
            (0..BACKLOG).for_each(|_| drop(spawn(slow)));
            f();
        });
        (0..BACKLOG).for_each(|_| drop(runtime.spawn(slow)));
        go.send(()).unwrap();
        thread.join().unwrap();
    });
}

#[test]
fn a_futures_timeout_and_the_stage_after_it_start_ahead_of_a_backlog() {
    behind_backlogs(|| {
        let (_promise, future) = VCompletableFuture::pending();
        let future = future.or_timeout(20 * MILLI).exceptionally(|error| error.is_timeout());
        assert!(future.join().unwrap());
    });
}

#[test]
fn a_cancel_hook_starts_ahead_of_a_backlog() {
    behind_backlogs(|| {
        let hooked = CountDownLatch::new(1);
        let wait = || on_cancel(|| hooked.count_down(), || shield(|| hooked.wait()));
        timeout(20 * MILLI, wait).unwrap();
    });
}

// 3. Unstarted work never waits behind a stuck carrier.

/// Ways to keep a carrier until a latch opens: by blocking, by computing, and in a held wait.
const STALLS: [fn(&CountDownLatch); 3] = [
    |latch| {
        while latch.count() > 0 {
            std::thread::sleep(MILLI);
        }
    },
    |latch| while latch.count() > 0 {},
    |latch| hold_carrier(|| latch.wait()).unwrap(),
];

/// Has a thread make children, and then stall its carrier until they have run.
fn children_of_a_stuck_thread_start(runtime: &Runtime) {
    let start_children = |count| {
        let latch = Arc::new(CountDownLatch::new(count));
        vec![latch.clone(); count].into_iter().for_each(|it| drop(spawn(move || it.count_down())));
        latch
    };
    // Threads that are known to be tiny are not offered to other carriers in the usual way.
    runtime.run(|| start_children(1000).wait()).unwrap();
    for stall in STALLS {
        runtime.run(|| stall(&start_children(1)));
    }
}

#[test]
fn an_idle_carrier_starts_the_children_of_a_stuck_one() {
    with_runtime(2, 2, children_of_a_stuck_thread_start);
}

#[test]
fn a_busy_carrier_starts_the_children_of_a_stuck_one() {
    with_runtime(2, 2, |runtime| {
        (0..4).for_each(|_| drop(runtime.spawn(|| respawning(Arc::default()))));
        children_of_a_stuck_thread_start(runtime);
    });
}

#[test]
fn a_spare_starts_the_children_of_the_only_carrier() {
    with_runtime(1, 4, children_of_a_stuck_thread_start);
}

#[test]
fn a_spare_is_started_even_while_the_runtime_closes() {
    let (report, reports) = mpsc::channel();
    with_runtime(1, 4, |runtime| {
        let thread = runtime.spawn(move || {
            _ = park();
            // Whether the child runs or is refused, that takes another carrier.
            _ = shield(|| hold_carrier(|| spawn(|| ()).join()));
            report.send(())
        });
        until(|| thread.thread().state() == State::Waiting);
    });
    assert_eq!(reports.try_recv(), Ok(()));
}

// 4. A stall leaves no scar.

/// Starts costly workers that wait for each other, and counts those of each carrier.
fn spread_of_workers(runtime: &Runtime, workers: usize) -> Vec<usize> {
    let (all_started, carriers) = (CountDownLatch::new(workers), Mutex::new(Vec::new()));
    let work = || {
        carriers.lock().unwrap().push(carrier());
        all_started.count_down();
        all_started.wait()?;
        // Each parks at least once, and so is known as a thread that waits.
        sleep(MILLI).map(|()| std::thread::sleep(MILLI))
    };
    let start = || {
        scope(|s| -> Result<(), Cancelled> {
            (0..workers).for_each(|_| drop(s.fork(work)));
            Ok(())
        })
    };
    runtime.run(start).unwrap();
    let carriers = carriers.into_inner().unwrap();
    let count = |index| carriers.iter().filter(|it| **it == index).count();
    (0..runtime.parallelism()).map(count).collect()
}

/// A carrier that loses its core is rightly passed over, so an even spread may take several tries.
fn until_evenly_spread(runtime: &Runtime, workers_each: usize) {
    let even = vec![workers_each; runtime.parallelism()];
    while spread_of_workers(runtime, workers_each * even.len()) != even {}
}

#[test]
fn after_a_stall_new_threads_are_spread_evenly_and_avoid_the_spares() {
    with_runtime(2, 8, |runtime| {
        let stalls = [(); 6].map(|()| block_a_carrier(runtime));
        assert!(runtime.metrics().spares >= 4);
        drop(stalls);
        until_evenly_spread(runtime, 4);
    });
}

#[test]
fn a_socket_that_was_last_used_on_a_stuck_carrier_works_on_another() {
    with_runtime(2, 2, |runtime| {
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        let ((pass, passed), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let first = runtime.spawn(move || {
            stream.read_exact(&mut [0]).unwrap();
            pass.send(stream).unwrap();
            released.recv()
        });
        until(|| first.thread().state() == State::Waiting);
        client.write_all(b"x").unwrap();
        let mut stream = passed.recv().unwrap();
        let second = runtime.spawn(move || stream.read_exact(&mut [0]));
        until(|| second.thread().state() == State::Waiting);
        client.write_all(b"y").unwrap();
        second.join().unwrap().unwrap();
    });
}

#[test]
fn a_token_reaches_its_waiters_though_the_first_is_on_a_stuck_carrier() {
    with_runtime(2, 2, |runtime| {
        let token = CancelToken::new();
        let start_waiter = || {
            let token = token.clone();
            let waiter = runtime.spawn(move || token.run(park));
            until(|| waiter.thread().state() == State::Waiting);
            waiter
        };
        let other_carrier = block_a_carrier(runtime);
        let _first = start_waiter();
        let _its_carrier = block_a_carrier(runtime);
        drop(other_carrier);
        let second = start_waiter();
        token.cancel();
        assert!(second.join().unwrap().is_err());
    });
}

// 5. Few threads use many cores.

#[test]
fn long_lived_siblings_get_a_carrier_each_before_any_share() {
    with_runtime(3, 3, |runtime| (1..=3).for_each(|each| until_evenly_spread(runtime, each)));
}

// 6. Memory follows what is live. `hosts::trimming` checks the pages and page tables.

#[test]
fn the_stacks_of_a_burst_are_given_back_though_the_carrier_stays_busy() {
    const BURST: usize = 1000;
    with_runtime(1, 1, |runtime| {
        runtime.spawn(|| while sleep(MILLI).is_ok() {});
        let latch = Arc::new(CountDownLatch::new(1));
        for latch in vec![latch.clone(); BURST] {
            runtime.spawn(move || latch.wait());
        }
        let wait_for_stacks = |is_wanted: fn(usize) -> bool| {
            while !is_wanted(runtime.metrics().stacks as usize) {
                std::thread::sleep(10 * MILLI);
            }
        };
        wait_for_stacks(|stacks| stacks >= BURST);
        latch.count_down();
        wait_for_stacks(|stacks| stacks < BURST / 4);
    });
}
