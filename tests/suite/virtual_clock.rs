//! When a simulation's clock moves, how fast, and how a run that would never end is stopped.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use loomlet::net::TcpStream;
use loomlet::sync::{CountDownLatch, Mutex, RateLimiter};
use loomlet::testing::{Simulator, real_time, simulate};
use loomlet::thread::hold_carrier;
use loomlet::{VCompletableFuture, block_on, diagnostics, sleep, spawn, time, timeout, yield_now};

use crate::common::*;

/// The message of a run that must get stuck.
#[track_caller]
fn stuck(simulator: Simulator, f: impl FnOnce() + Send + 'static) -> String {
    let message = panic_message(|| simulator.simulate(1, f));
    assert!(message.contains("seed 1 is stuck") && message.contains("thread dump"), "{message}");
    message
}

/// A connection to a peer on an OS thread, which answers each byte after a real millisecond.
fn real_peer() -> TcpStream {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut peer, _) = listener.accept().unwrap();
    let answer = move || {
        while peer.read_exact(&mut [0]).is_ok() {
            std::thread::sleep(MILLI);
            _ = peer.write_all(b"!");
        }
    };
    std::thread::Builder::new().name("peer".into()).spawn(answer).unwrap();
    stream
}

#[test]
fn the_clock_stands_while_a_thread_can_run() {
    simulate(1, || {
        let (start, sleeper) = (time::now(), spawn(|| sleep(MILLI)));
        (0..120_000).try_for_each(|_| yield_now()).unwrap();
        assert!(time::now() == start && !sleeper.is_finished());
    });
}

#[test]
fn a_thread_that_yields_or_spins_for_ever_is_reported() {
    let message = stuck(Simulator::new().max_switches(1000), || {
        let sleeper = spawn(|| sleep(HOUR));
        until(|| sleeper.is_finished());
    });
    assert!(message.contains("switched 1000 times"), "{message}");

    static STOP: AtomicBool = AtomicBool::new(false);
    let message = stuck(Simulator::new().real_time_limit(100 * MILLI), || {
        while !STOP.load(SeqCst) {
            std::thread::yield_now();
        }
    });
    STOP.store(true, SeqCst);
    assert!(message.contains("a thread spins"), "{message}");
}

#[test]
fn a_hidden_deadlock_ends_at_a_count_of_timers_however_far_apart_they_are() {
    let limited = Simulator::new().max_timer_firings(100);
    limited.simulate(1, || (0..100).try_for_each(|_| sleep(24 * 365 * HOUR))).unwrap();
    let message = stuck(limited, || {
        spawn(|| while sleep(Duration::from_nanos(1)).is_ok() {});
        _ = CountDownLatch::new(1).wait();
    });
    assert!(message.contains("100 timers") && message.contains("for condition"), "{message}");
}

#[test]
fn a_real_socket_is_waited_for_by_threads_held_threads_and_futures() {
    let reads: [fn(&TcpStream) -> std::io::Result<usize>; 3] = [
        |mut stream| stream.read(&mut [0]),
        |mut stream| hold_carrier(|| stream.read(&mut [0])),
        |stream| block_on(poll_fn(|context| stream.poll_read(context, &mut [0])))?,
    ];
    for read in reads {
        simulate(1, move || {
            let mut stream = real_peer();
            spawn(|| while sleep(MILLI).is_ok() {});
            let (real_start, start) = (Instant::now(), time::now());
            stream.write_all(b"?").unwrap();
            assert_eq!(timeout(60 * SECOND, || read(&stream)).unwrap(), 1);
            assert!(timeout(5 * MILLI, || read(&stream)).is_err());
            assert!(time::now() - start <= real_start.elapsed());
            // With nothing real to wait for, the clock jumps again.
            sleep(10 * SECOND).unwrap();
        });
    }
}

#[test]
fn a_real_peer_that_never_answers_is_reported() {
    let message = stuck(Simulator::new().real_time_limit(200 * MILLI), || {
        _ = real_peer().read(&mut [0]);
    });
    assert!(message.contains("real_time_limit"), "{message}");
}

#[test]
fn a_thread_of_another_runtime_is_waited_for_and_so_is_its_lock() {
    let (lock, is_locked) = (Arc::new(Mutex::new(())), Arc::new(CountDownLatch::new(1)));
    let (held, latch) = (lock.clone(), is_locked.clone());
    let outsider = spawn(move || {
        let guard = held.lock();
        latch.count_down();
        sleep(20 * MILLI).map(|()| drop(guard)).and_then(|()| sleep(5 * MILLI))
    });
    is_locked.wait().unwrap();
    simulate(1, move || {
        drop(lock.lock());
        timeout(60 * SECOND, || outsider.join()).unwrap().unwrap();
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_os_thread_that_it_starts_is_waited_for_while_it_is_busy() {
    if std::env::var_os("TEST_EMULATOR").is_some() {
        return; // `/proc` shows the emulator's system calls
    }
    for builder in [std::thread::Builder::new(), std::thread::Builder::new().name("peer".into())] {
        simulate(1, || {
            let (ask, asked) = std::sync::mpsc::channel();
            let (answer, answers) = loomlet::channel::unbounded();
            let serve = move || {
                for () in asked {
                    // A thread has every signal blocked while it starts a process or a thread.
                    std::process::Command::new("true").status().unwrap();
                    for _ in 0..50 {
                        std::thread::spawn(|| std::thread::sleep(MILLI / 10)).join().unwrap();
                    }
                    answer.send(()).unwrap();
                }
            };
            builder.spawn(serve).unwrap();
            for _ in 0..3 {
                ask.send(()).unwrap();
                timeout(60 * SECOND, || answers.recv()).unwrap();
                assert!(timeout(HOUR, || answers.recv()).is_err());
            }
        });
    }
}

#[test]
fn an_idle_tokio_runtime_or_the_thread_of_another_test_does_not_slow_the_clock() {
    let (begin, begun) = std::sync::mpsc::channel();
    let (started, stranger) = std::sync::mpsc::channel();
    let (_alive, ended) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        begun.recv().unwrap();
        let wait = move || ended.recv_timeout(HOUR);
        started.send(std::thread::Builder::new().name("stranger".into()).spawn(wait)).unwrap();
    });
    let body = move || {
        begin.send(()).unwrap();
        stranger.recv().unwrap().unwrap();
        let _tokio = tokio::runtime::Runtime::new().unwrap();
        let (_answer, answers) = loomlet::channel::unbounded::<()>();
        assert!(timeout(HOUR, || answers.recv()).is_err());
    };
    without_hanging(|| simulate(1, body));
}

#[test]
fn real_time_waits_for_anything_else_and_so_does_a_nested_simulation() {
    let (ask, asked) = std::sync::mpsc::channel();
    let (promise, answer) = VCompletableFuture::pending();
    std::thread::spawn(move || {
        asked.recv().unwrap();
        std::thread::sleep(2 * MILLI);
        promise.complete(7);
    });
    simulate(1, move || {
        ask.send(()).unwrap();
        assert_eq!(real_time(|| timeout(60 * SECOND, || answer.join())).unwrap(), 7);
        simulate(2, || sleep(HOUR)).unwrap();
    });
}

#[test]
fn a_future_timeout_takes_no_thread_and_ends_with_its_simulation() {
    let (_promise, escaped) = simulate(1, || {
        let ((promise, never), (_promise, late)) =
            (VCompletableFuture::<()>::pending(), VCompletableFuture::<()>::pending());
        let (start, escaped, late) =
            (time::now(), never.or_timeout(2 * HOUR), late.or_timeout(HOUR));
        settle();
        assert_eq!(diagnostics::metrics().live, 1);
        assert!(late.join().unwrap_err().is_timeout());
        assert_eq!(time::now() - start, HOUR);
        (promise, escaped)
    });
    let error = timeout(60 * SECOND, || escaped.join()).unwrap_err();
    assert!(error.is_cancelled() && !error.is_timeout());
}

#[test]
fn each_clock_starts_at_the_real_time() {
    simulate(1, || sleep(HOUR)).unwrap();
    let (before, start, after) = (Instant::now(), simulate(1, time::now), Instant::now());
    assert!((before..=after).contains(&start));
}

#[test]
fn a_static_rate_limiter_carries_no_time_between_simulations_or_into_real_time() {
    static LIMITER: RateLimiter = RateLimiter::new(1, HOUR);
    let three_calls = || {
        let start = time::now();
        (0..3).try_for_each(|_| LIMITER.acquire()).unwrap();
        assert_eq!((time::now() - start, LIMITER.time_until(1)), (2 * HOUR, HOUR));
    };
    std::thread::scope(|s| {
        s.spawn(|| simulated(three_calls));
        simulated(three_calls);
    });
    assert!(LIMITER.try_acquire() && !LIMITER.try_acquire());
    simulate(1, three_calls);
}

#[test]
fn a_background_loop_that_ignores_its_cancel_is_named_as_the_cause() {
    static STOP: AtomicBool = AtomicBool::new(false);
    let message = stuck(Simulator::new().max_switches(1000), || {
        spawn(|| {
            while !STOP.load(SeqCst) {
                _ = sleep(HOUR);
                _ = loomlet::yield_now();
            }
        });
        settle();
    });
    STOP.store(true, SeqCst);
    assert!(message.contains("A loop must end when a wait fails"), "{message}");
}
