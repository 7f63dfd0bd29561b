//! Waits that hold the carrier: inside `hold_carrier`, and inside a future that `block_on` polls.

use std::cell::Cell;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use loomlet::diagnostics::HoldCause;
use loomlet::net::{TcpListener, TcpStream};
use loomlet::sync::{CountDownLatch, Mutex, RwLock};
use loomlet::testing::simulate;
use loomlet::thread::{self, hold_carrier};
use loomlet::{
    CancelReason, Cancelled, Runtime, TracePinned, VCompletableFuture, block_on, blocking, channel,
    scope, sleep, spawn, time, timeout, yield_now,
};

use crate::common::*;

type Hold = fn(&mut dyn FnMut());

/// Each way to hold the carrier, with the words that name it in messages.
const HOLDS: [(Hold, &str); 2] = [
    (|f| hold_carrier(f), "inside `hold_carrier`"),
    (|f| block_on(async { f() }).unwrap(), "inside a future that `block_on` is polling"),
];

/// Runs `f` with each way to hold, on a runtime that has one carrier and may start spares.
#[track_caller]
fn with_each_hold(f: fn(Hold, &str)) {
    without_hanging(move || {
        for (hold, words) in HOLDS {
            let builder = Runtime::builder().parallelism(1).trace_pinned(TracePinned::Off);
            builder.build().unwrap().run(|| f(hold, words));
        }
    });
}

/// Starts a thread on the caller's carrier, which must be the only one, and lets it run until it waits.
fn neighbour<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> loomlet::JoinHandle<T> {
    let (start, started) = channel::unbounded();
    let thread = spawn(move || (start.send(()), f()).1);
    started.recv().unwrap();
    thread
}

/// Like [`with_each_hold`], with no spares, so that every thread is a neighbour.
#[track_caller]
fn among_neighbours(f: fn(Hold, &str)) {
    without_hanging(move || HOLDS.map(|(hold, words)| runtime(1).run(|| f(hold, words))));
}

#[test]
fn no_neighbour_runs_during_any_kind_of_wait() {
    among_neighbours(|hold, _| {
        let turns = Arc::new(AtomicUsize::new(0));
        let counted = turns.clone();
        let busy = neighbour(move || {
            while yield_now().is_ok() {
                counted.fetch_add(1, SeqCst);
            }
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (sender, receiver) = channel::bounded(0);
        hold(&mut || {
            let before = turns.load(SeqCst);
            std::thread::scope(|s| {
                s.spawn(|| {
                    sleep(MILLI).and_then(|()| sender.send(7).map_err(|_| unreachable!())).unwrap();
                    sleep(MILLI).unwrap();
                    listener.accept().unwrap().0.write_all(b"x").unwrap();
                });
                assert_eq!(receiver.recv(), Ok(7));
                socket.read_exact(&mut [0]).unwrap();
            });
            sleep(MILLI).unwrap();
            blocking(|| sleep(MILLI)).unwrap().unwrap();
            (0..300).for_each(|_| yield_now().and(loomlet::lowlevel::checkpoint()).unwrap());
            assert_eq!(turns.load(SeqCst), before);
        });
        let after = turns.load(SeqCst);
        until(|| turns.load(SeqCst) > after);
        busy.cancel();
    });
}

#[test]
fn a_thread_local_that_is_set_around_a_wait_stays_private() {
    thread_local!(static USER: Cell<usize> = const { Cell::new(0) });
    with_each_hold(|hold, _| {
        let request = |user| {
            hold(&mut || {
                let before = USER.replace(user);
                sleep(MILLI).unwrap();
                assert_eq!((before, USER.replace(before)), (0, user));
            });
            Ok::<_, Cancelled>(())
        };
        loomlet::for_each_concurrent(1..=20, 20, request).unwrap();
    });
}

#[test]
fn deadlines_and_cancels_end_it() {
    with_each_hold(|hold, _| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        hold(&mut || {
            assert!(timeout(MILLI, || sleep(HOUR)).unwrap_err().is_timeout());
            assert!(timeout(MILLI, thread::park).unwrap_err().is_timeout());
            let refused = timeout(MILLI, || listener.accept()).unwrap_err();
            assert_eq!(refused.kind(), std::io::ErrorKind::TimedOut);
        });
        let token = loomlet::CancelToken::new();
        let cancelled = token.clone();
        token.run(|| {
            hold(&mut || {
                let cancelled = cancelled.clone();
                spawn(move || cancelled.cancel());
                assert_eq!(sleep(HOUR).unwrap_err().reason(), CancelReason::Requested);
            });
        });
    });
}

#[test]
fn unstarted_threads_go_to_other_carriers() {
    with_each_hold(|hold, _| {
        hold(&mut || {
            assert_eq!(spawn(|| sleep(MILLI).map(|()| 1)).join().unwrap(), Ok(1));
            assert_eq!(
                loomlet::map_concurrent(0..3, 3, |n| sleep(MILLI).map(|()| n)).unwrap(),
                [0, 1, 2]
            );
            let (_promise, never) = VCompletableFuture::<()>::pending();
            assert!(never.or_timeout(MILLI).join().unwrap_err().is_timeout());
        });
    });
}

#[test]
fn a_chain_of_held_waits_may_be_longer_than_the_default_limit_on_spares() {
    fn nest(depth: usize) -> usize {
        if depth == 0 {
            0
        } else {
            hold_carrier(|| spawn(move || nest(depth - 1)).join().unwrap() + 1)
        }
    }
    let builder =
        Runtime::builder().parallelism(1).trace_pinned(TracePinned::Off).on_pinned(|_| ());
    assert_eq!(within(120 * SECOND, || builder.build().unwrap().run(|| nest(270))), 270);
}

#[test]
fn a_stage_that_it_sets_off_runs_on_a_new_thread() {
    with_each_hold(|hold, _| {
        hold(&mut || {
            let (promise, future) = VCompletableFuture::pending();
            let stage = future.then_apply(|()| thread::current().id());
            promise.complete(());
            assert_ne!(stage.join().unwrap(), thread::current().id());
        });
    });
}

#[test]
fn a_wait_for_a_neighbours_lock_panics_and_leaves_the_lock_usable() {
    among_neighbours(|hold, words| {
        let locks = Arc::new((Mutex::new(()), RwLock::new(())));
        let shared = locks.clone();
        let holder = neighbour(move || (shared.0.lock(), shared.1.write(), thread::park()).2);
        let waits: [&dyn Fn(); 3] =
            [&|| drop(locks.0.lock()), &|| drop(locks.1.read()), &|| drop(locks.1.write())];
        for wait in waits {
            let message = panic_message(|| hold(&mut || wait()));
            assert!(message.contains("waits for a lock") && message.contains(words), "{message}");
        }
        holder.thread().unpark();
        waits.into_iter().for_each(|wait| wait());
    });
}

#[test]
fn a_join_of_a_neighbour_panics() {
    among_neighbours(|hold, words| {
        let mut parked = Some(neighbour(thread::park));
        let message = panic_message(|| hold(&mut || drop(parked.take().unwrap().join())));
        assert!(message.contains("to end") && message.contains(words), "{message}");

        let [started, released] = [1; 2].map(CountDownLatch::new);
        let joined = scope(|s| {
            let mut fork = Some(s.fork(|| (started.count_down(), released.wait()).1));
            started.wait()?;
            let message = panic_message(|| hold(&mut || _ = fork.take().unwrap().join()));
            released.count_down();
            Ok::<_, Cancelled>(message)
        });
        assert!(joined.as_ref().unwrap().contains(words), "{joined:?}");
    });
}

#[test]
fn a_long_wait_is_reported_with_its_cause() {
    without_hanging(|| {
        for ((hold, words), cause) in HOLDS.into_iter().zip([HoldCause::Requested, HoldCause::Poll])
        {
            let (report, reports) = channel::unbounded();
            let builder =
                Runtime::builder().parallelism(1).max_pool_size(1).pin_threshold(500 * MILLI);
            let runtime = builder.on_pinned(move |event| drop(report.send(event.clone()))).build();
            runtime.unwrap().run(|| {
                spawn(|| ());
                hold(&mut || {
                    let event = reports.recv().unwrap();
                    assert_eq!((event.cause, event.site.file()), (Some(cause), file!()));
                    assert!(event.to_string().contains(words), "{event}");
                });
            });
        }
    });
}

/// A channel does not know who will send, so this deadlock cannot be turned into a panic.
#[test]
fn a_wait_that_may_be_a_deadlock_is_reported_even_with_reports_off() {
    let exit = in_child("deadlock", &[], || {
        let builder = Runtime::builder().parallelism(1).trace_pinned(TracePinned::Off);
        let runtime = Box::leak(Box::new(builder.build().unwrap()));
        runtime.spawn(|| {
            let (sender, receiver) = channel::bounded(0);
            neighbour(move || sleep(50 * MILLI).map(|()| sender.send(())));
            hold_carrier(|| receiver.recv())
        });
        without_hanging(|| {
            while runtime.metrics().pin_events == 0 {
                std::thread::sleep(MILLI)
            }
        });
    });
    let exit = exit.unwrap();
    assert!(exit.succeeded && exit.stderr.contains("waiting inside `hold_carrier`"), "{exit:?}");
}

#[test]
fn wake_ups_and_timers_of_neighbours_are_kept_for_after_it() {
    among_neighbours(|hold, _| {
        let latch = Arc::new(CountDownLatch::new(1));
        let shared = latch.clone();
        let waiting = [neighbour(move || shared.wait()), neighbour(|| sleep(MILLI))];
        hold(&mut || {
            blocking(|| latch.count_down()).unwrap();
            sleep(3 * MILLI).unwrap();
        });
        waiting.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
    });
}

#[test]
fn holds_nest_and_end_with_a_panic() {
    without_hanging(|| {
        runtime(1).run(|| {
            let (ran, has_run) = mpsc::channel();
            spawn(move || ran.send(()));
            panic_message(|| {
                hold_carrier(|| {
                    hold_carrier(|| ());
                    sleep(MILLI).unwrap();
                    std::panic::resume_unwind(Box::new(()))
                })
            });
            assert!(has_run.try_recv().is_err());
            until(|| has_run.try_recv().is_ok());
        });
    });
}

#[test]
fn a_cancelled_future_is_dropped_with_the_carrier_held() {
    struct YieldsOnDrop(mpsc::Sender<&'static str>);
    impl Drop for YieldsOnDrop {
        fn drop(&mut self) {
            let events = self.0.clone();
            spawn(move || events.send("neighbour"));
            _ = yield_now();
            self.0.send("dropped").unwrap();
        }
    }
    let (events, log) = mpsc::channel();
    let future = async {
        let _guard = YieldsOnDrop(events);
        std::future::pending::<()>().await;
    };
    runtime(1).run(|| timeout(50 * MILLI, || block_on(future))).unwrap_err();
    assert_eq!(log.recv(), Ok("dropped"));
}

#[test]
fn on_an_os_thread_it_only_calls_its_argument() {
    assert_eq!(hold_carrier(|| spawn(|| 7).join()).unwrap(), 7);
}

#[test]
fn in_a_simulation_a_held_sleep_moves_the_clock_and_neighbours_run_late() {
    for (hold, _) in HOLDS {
        simulated(move || {
            let start = time::now();
            let late = neighbour(move || sleep(SECOND).map(|()| time::now() - start));
            hold(&mut || {
                sleep(HOUR).unwrap();
                assert!(timeout(HOUR, || sleep(2 * HOUR)).unwrap_err().is_timeout());
            });
            assert_eq!((time::now() - start, late.join().unwrap()), (2 * HOUR, Ok(2 * HOUR)));
        });
    }
}

#[test]
fn in_a_simulation_a_held_wait_for_another_thread_fails_the_test_even_if_it_is_caught() {
    for (hold, words) in HOLDS {
        let swallowed = move || {
            let (sender, receiver) = channel::bounded(0);
            let receiving = spawn(move || hold(&mut || _ = timeout(HOUR, || receiver.recv())));
            settle();
            _ = (sender.send(()), receiving.join());
        };
        let message = without_hanging(move || panic_message(|| simulate(0, swallowed)));
        assert!(message.contains("waits for another") && message.contains(words), "{message}");
    }
}

#[test]
fn in_a_simulation_a_held_scope_fails_the_test_and_does_not_hang() {
    let forking = || hold_carrier(|| scope(|s| Ok::<_, Cancelled>(_ = s.fork(|| sleep(SECOND)))));
    let message = without_hanging(move || panic_message(|| simulate(0, forking)));
    assert!(message.contains("inside `hold_carrier`"), "{message}");
}

#[test]
fn in_a_simulation_a_held_wait_for_a_simulated_peer_fails_the_test_and_does_not_hang() {
    let reading = || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        spawn(move || {
            listener.accept().and_then(|(mut peer, _)| {
                sleep(SECOND)?;
                peer.write_all(b"x")
            })
        });
        hold_carrier(|| socket.read(&mut [0]))
    };
    let message = without_hanging(move || panic_message(|| simulate(0, reading)));
    assert!(message.contains("inside `hold_carrier`"), "{message}");
}
