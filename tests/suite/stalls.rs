//! Blocked carriers. These need real ones, so events are ordered with std's channels and barriers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier, Mutex};

use loomlet::diagnostics::PinEvent;
use loomlet::thread::{self, Builder, State};
use loomlet::{Cancelled, JoinHandle, Runtime, RuntimeBuilder, TracePinned, scope, sleep, spawn};

use crate::common::*;

fn quiet(carriers: usize) -> RuntimeBuilder {
    Runtime::builder().parallelism(carriers).trace_pinned(TracePinned::Off)
}

fn reporting(builder: RuntimeBuilder) -> (Runtime, Receiver<PinEvent>) {
    let (report, reports) = mpsc::channel();
    let builder =
        builder.pin_threshold(10 * MILLI).on_pinned(move |event| drop(report.send(event.clone())));
    (builder.build().unwrap(), reports)
}

/// Blocks a carrier until the sender is dropped. The thread gives the carrier's name.
#[track_caller]
fn block_a_carrier(runtime: &Runtime) -> (Sender<()>, JoinHandle<String>) {
    let ((release, released), (start, started)) = (mpsc::channel(), mpsc::channel());
    let thread = runtime.spawn(move || {
        start.send(()).unwrap();
        stuck_in_a_driver(&released);
        carrier_name()
    });
    started.recv().unwrap();
    (release, thread)
}

#[inline(never)]
fn stuck_in_a_driver(released: &Receiver<()>) {
    std::hint::black_box(released.recv().ok());
}

/// Only on Linux can the stack of a thread that is blocked in the kernel be read.
const SHOWS_BLOCKED_STACKS: bool = cfg!(target_os = "linux");

fn carrier_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}

#[test]
fn spares_take_unstarted_work_until_many_calls_block_at_once() {
    let runtime = quiet(2).build().unwrap();
    let all_blocked = Barrier::new(64);
    runtime
        .run(|| {
            scope(|s| -> Result<(), Cancelled> {
                (0..64).for_each(|_| drop(s.fork(|| Ok(all_blocked.wait()))));
                Ok(())
            })
        })
        .unwrap();
    assert!(runtime.metrics().spares >= 62);
}

#[test]
fn new_work_starts_while_the_only_carrier_is_blocked() {
    let runtime = quiet(1).build().unwrap();
    let (_release, _thread) = block_a_carrier(&runtime);
    assert_eq!(
        runtime.spawn(|| sleep(MILLI).map(|()| carrier_name())).join().unwrap().unwrap(),
        "loomlet-1"
    );
}

#[test]
fn spares_stop_at_the_pool_size() {
    let (runtime, reports) = reporting(quiet(1).max_pool_size(3));
    let blocked = [(); 3].map(|()| block_a_carrier(&runtime));
    let waiting = runtime.spawn(|| ());
    reports.recv().unwrap();
    until(|| runtime.metrics().pin_events >= 3);
    assert_eq!((runtime.metrics().spares, waiting.is_finished()), (2, false));
    drop(blocked);
    waiting.join().unwrap();
}

#[test]
fn computing_gets_a_bounded_number_of_stand_ins() {
    let (runtime, _reports) = reporting(quiet(1));
    let stop = Arc::new(AtomicBool::new(false));
    let spinners = [(); 6].map(|()| {
        let stop = stop.clone();
        runtime.spawn(move || {
            while !stop.load(SeqCst) {
                std::hint::spin_loop();
            }
        })
    });
    until(|| runtime.metrics().live == 2);
    // Time is the subject here: with no bound, each 50 ms would add a carrier.
    std::thread::sleep(200 * MILLI);
    let spares = runtime.metrics().spares;
    stop.store(true, SeqCst);
    spinners.into_iter().for_each(|spinner| spinner.join().unwrap());
    assert_eq!(spares, 1);
}

#[test]
fn an_idle_carrier_starts_the_child_of_a_spinning_thread() {
    runtime(2).run(|| {
        sleep(MILLI).unwrap();
        let child = spawn(|| sleep(MILLI));
        while !child.is_finished() {
            std::hint::spin_loop();
        }
    });
}

#[test]
fn threads_assigned_to_a_carrier_that_gets_stuck_are_taken_back() {
    let runtime = runtime(2);
    let (_release, _thread) = block_a_carrier(&runtime);
    let sleepers = || {
        scope(|s| -> Result<(), Cancelled> {
            (0..32).for_each(|_| drop(s.fork(|| sleep(MILLI))));
            Ok(())
        })
    };
    runtime.run(sleepers).unwrap();
}

#[test]
fn a_std_mutex_held_across_a_wait_is_reported_with_the_blocked_thread() {
    let (runtime, reports) = reporting(quiet(1).max_pool_size(1).trace_pinned(TracePinned::Full));
    // The deadlock is for good, so the runtime could never be dropped.
    let runtime = Box::leak(Box::new(runtime));
    static LOCK: Mutex<()> = Mutex::new(());
    #[inline(never)]
    fn take_the_lock() {
        drop(std::hint::black_box(LOCK.lock()));
    }
    let line = line!() + 3;
    runtime.spawn(|| {
        let _held = LOCK.lock();
        Builder::new().name("victim").spawn(take_the_lock).unwrap();
        thread::park()
    });
    let event = reports.recv().unwrap();
    assert_eq!(
        (event.name.as_deref(), event.site.file(), event.site.line()),
        (Some("victim"), file!(), line)
    );
    assert!(event.is_blocked && event.delayed == 1 && event.held >= 10 * MILLI, "{event:?}");
    let is_shown = event.stack.iter().any(|frame| frame.contains("take_the_lock"));
    assert_eq!(is_shown, SHOWS_BLOCKED_STACKS, "{event}");
    assert!(event.to_string().contains("loomlet::blocking"), "{event}");
}

#[test]
fn a_computing_thread_is_reported_as_such_and_once_for_its_site() {
    let (runtime, reports) = reporting(quiet(1).max_pool_size(1));
    let runtime = Arc::new(runtime);
    let neighbour = runtime.spawn(thread::park);
    until(|| neighbour.thread().state() == State::Waiting);
    for events in 1..=2 {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let spinner = runtime.spawn(move || while !stopped.load(SeqCst) {});
        until(|| runtime.metrics().pin_events >= events);
        stop.store(true, SeqCst);
        spinner.join().unwrap();
    }
    drop(runtime);
    let events: Vec<_> = reports.iter().collect();
    assert!(
        matches!(&events[..], [event] if !event.is_blocked && event.stack.is_empty()),
        "{events:?}"
    );
}

#[test]
fn a_call_that_blocks_past_its_deadline_is_reported_though_it_delays_nobody() {
    let (runtime, reports) = reporting(quiet(1));
    let (release, released) = mpsc::channel();
    let thread = runtime.spawn(move || {
        loomlet::timeout(MILLI, || {
            stuck_in_a_driver(&released);
            Ok::<_, Cancelled>(())
        })
    });
    let event = reports.recv_timeout(60 * SECOND).unwrap();
    assert!(event.is_past_deadline && event.delayed == 0, "{event}");
    drop(release);
    _ = thread.join().unwrap();
}

#[test]
fn a_thread_that_delays_nobody_is_not_reported() {
    let (runtime, reports) = reporting(quiet(1).max_pool_size(1));
    runtime.run(|| spawn(|| std::thread::sleep(50 * MILLI)).join()).unwrap();
    drop(runtime);
    assert_eq!(reports.iter().count(), 0);
}

#[test]
fn by_default_the_report_goes_to_standard_error_and_a_name_cannot_forge_a_line() {
    let variables = [
        ("LOOMLET_PARALLELISM", "1"),
        ("LOOMLET_MAX_POOL_SIZE", "1"),
        ("LOOMLET_TRACE_PINNED", "FULL"),
    ];
    let exit = in_child("pinned", &variables, || {
        let (_never, released) = mpsc::channel();
        let stuck = move || {
            spawn(|| ());
            stuck_in_a_driver(&released);
        };
        Builder::new().name("x\nloomlet: forged").spawn(stuck).unwrap();
        until(|| loomlet::diagnostics::metrics().pin_events == 1);
    })
    .unwrap();
    assert!(exit.stderr.contains(r#""x\nloomlet: forged", spawned at tests"#), "{exit:?}");
    assert_eq!(exit.stderr.contains("stuck_in_a_driver"), SHOWS_BLOCKED_STACKS, "{exit:?}");
    assert!(!exit.stderr.contains("\nloomlet: forged"), "{exit:?}");
}

#[test]
fn a_dump_returns_when_every_carrier_is_stuck() {
    let runtime = quiet(1).max_pool_size(1).build().unwrap();
    let parked = runtime.spawn(thread::park);
    until(|| parked.thread().state() == State::Waiting);
    let (_release, stuck) = block_a_carrier(&runtime);
    let _backlog = [(); 3].map(|()| runtime.spawn(|| ()));

    let dump = runtime.dump();
    let find = |id| dump.threads.iter().find(|thread| thread.id == id).unwrap();
    let (parked, stuck) = (find(parked.thread().id()), find(stuck.thread().id()));
    assert_eq!(dump.unstarted, 3);
    assert_eq!(parked.wait.unwrap().kind, loomlet::diagnostics::WaitKind::Park);
    let is_shown = stuck.stack.iter().any(|frame| frame.contains("stuck_in_a_driver"));
    assert!(stuck.is_running && is_shown == SHOWS_BLOCKED_STACKS, "{dump}");
}

#[test]
fn shutdown_with_a_deadline_lists_what_still_runs() {
    let runtime = runtime(1);
    let ((_never, silent), (start, started)) = (mpsc::channel::<()>(), mpsc::channel());
    let line = line!() + 1;
    runtime.spawn(move || loomlet::blocking(move || (start.send(()), silent.recv())));
    runtime.spawn(thread::park);
    started.recv().unwrap();
    until(|| runtime.metrics().parked == 2);
    runtime.spawn(|| ()).join().unwrap();

    let left = runtime.shutdown_timeout(50 * MILLI).unwrap_err();
    assert_eq!(left.blocking_calls.iter().map(|site| site.line()).collect::<Vec<_>>(), [line]);
    assert!(
        left.threads.threads.iter().any(|thread| thread.site.unwrap().line() == line),
        "{left}"
    );
    assert!(quiet(1).build().unwrap().shutdown_timeout(std::time::Duration::MAX).is_ok());
}
