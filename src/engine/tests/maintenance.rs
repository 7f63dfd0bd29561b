//! What a carrier's loop does between threads, and when it has none.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::Duration;

use super::fixture::{MICRO, MILLI, advance, task, with_carriers};
use crate::engine::carrier::local::Carrier;
use crate::engine::carrier::remote::Offer;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::fiber::table::Fibers;
use crate::engine::scheduler::io_driver::{self, Driver};
use crate::engine::scheduler::run::Scheduler;
use crate::engine::time::clock::Moment;
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::sync::CountDownLatch;
use crate::{channel, spawn, thread, yield_now};

/// Runs the loop of `carrier` until the virtual thread `main` has ended.
fn run<T: Send + 'static>(
    carrier: &Carrier,
    main: impl FnOnce(&Arc<RuntimeState>) -> T + Send + 'static,
) -> T {
    let (runtime, (report, reports)) = (carrier.runtime.clone(), mpsc::channel());
    carrier.remote.assign(task(move || {
        report.send(main(&runtime)).unwrap();
        runtime.close();
    }));
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(carrier.registration.id));
    let fibers = Fibers::new(carrier.runtime.config.stack_size).unwrap();
    carrier.install(|| Scheduler::new(carrier, fibers).run());
    ReadyQueue::with(|queue| *queue = ReadyQueue::new(u32::MAX));
    reports.recv().unwrap()
}

/// Computes for `time` and yields. Gives how long ago the carrier last read the clock.
fn take_turn(time: Duration) -> Duration {
    advance(time);
    yield_now().unwrap();
    Moment::now().since(Moment::recent())
}

#[derive(Default)]
struct PollCounter(Cell<u32>);

impl PollCounter {
    fn install() -> Rc<Self> {
        io_driver::get_or_install(|| Ok(Self::default())).unwrap()
    }
}

impl Driver for PollCounter {
    fn is_watching(&self) -> bool {
        true
    }

    fn poll(&self, _: Option<Duration>) {
        self.0.update(|count| count + 1);
    }

    fn interrupter(&self) -> Waker {
        Waker::noop().clone()
    }

    #[cfg(all(unix, feature = "tokio"))]
    fn descriptor(&self) -> std::os::fd::RawFd {
        unreachable!("the runtime has no async tasks")
    }
}

#[test]
fn a_busy_carrier_reads_the_clock_every_twenty_microseconds_however_long_its_turns_are() {
    for turn in [MICRO / 4, MICRO, 5 * MICRO] {
        with_carriers(1, move |[carrier]| {
            let lag = run(carrier, move |_| (0..1000).map(|_| take_turn(turn)).max().unwrap());
            assert!((10 * MICRO..=20 * MICRO).contains(&lag), "{lag:?} with turns of {turn:?}");
        });
    }
}

#[test]
fn the_watchdog_can_bring_the_maintenance_forward() {
    with_carriers(1, |[carrier]| {
        let lags = run(carrier, |runtime| {
            (0..1000).for_each(|_| _ = take_turn(Duration::ZERO));
            let lag = [take_turn(MICRO), take_turn(MICRO)].into_iter().max().unwrap();
            runtime.remotes[0].progress.is_maintenance_due.store(true, Relaxed);
            (lag, take_turn(MICRO))
        });
        assert!(!lags.0.is_zero() && lags.1.is_zero(), "{lags:?}");
    });
}

#[test]
fn a_busy_carrier_polls_for_io_ten_times_a_millisecond() {
    with_carriers(1, |[carrier]| {
        let polls = PollCounter::install();
        run(carrier, |_| (0..1000).for_each(|_| _ = take_turn(10 * MICRO)));
        assert!((80..=105).contains(&polls.0.get()), "{} polls", polls.0.get());
    });
}

#[test]
fn a_carrier_that_keeps_running_out_of_work_but_never_sleeps_polls_for_io() {
    /// Leaves the next thread where the carrier finds it only once it is idle.
    fn leave_on_stuck_carrier(runtime: Arc<RuntimeState>, latch: Arc<CountDownLatch>, left: u32) {
        advance(10 * MICRO);
        let Some(left) = left.checked_sub(1) else { return latch.count_down() };
        let stuck = runtime.remotes[1].clone();
        stuck.assign(task(move || leave_on_stuck_carrier(runtime, latch, left)));
    }
    with_carriers(2, |[carrier, stuck]| {
        stuck.remote.load.is_stuck.store(true, Relaxed);
        let polls = PollCounter::install();
        run(carrier, |runtime| {
            let latch = Arc::new(CountDownLatch::new(1));
            leave_on_stuck_carrier(runtime.clone(), latch.clone(), 4000);
            latch.wait().unwrap();
        });
        assert!(polls.0.get() >= 10, "{} polls", polls.0.get());
    });
}

#[test]
fn a_carrier_is_overloaded_while_its_assigned_threads_wait_longer_than_a_burst_explains() {
    with_carriers(1, |[carrier]| {
        let (during, after) = run(carrier, |runtime| {
            let (remote, (report, reports)) = (&runtime.remotes[0], channel::unbounded());
            for (remote, report) in vec![(remote.clone(), report); 100] {
                remote.clone().assign(task(move || {
                    report.send(remote.is_overloaded()).unwrap();
                    advance(MILLI);
                }));
            }
            let mut during = Vec::new();
            while during.len() < 100 {
                take_turn(MILLI);
                during.extend(reports.try_iter());
            }
            (0..3).for_each(|_| _ = take_turn(MILLI));
            (during, remote.is_overloaded())
        });
        assert_eq!((during[3], during[50], after), (false, true, false));
    });
}

#[test]
fn a_local_queue_that_outlasts_a_slice_is_offered_to_busy_carriers() {
    with_carriers(1, |[carrier]| {
        let offers = run(carrier, |runtime| {
            let start = |_| {
                let remote = runtime.remotes[0].clone();
                spawn(move || (remote.offer(), advance(MILLI)).0)
            };
            let threads: Vec<_> = (0..100).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        assert_eq!((offers[0], offers[50]), (Offer::Surplus, Offer::Behind));
    });
}

/// The clock stands still, so every idle spell is short, and a spin lasts until there is work.
#[test]
fn an_idle_carrier_spins_only_once_work_has_kept_coming_soon() {
    const SHORT_IDLES: usize = 8;
    with_carriers(1, |[carrier]| {
        let (runtime, (report, reports)) = (carrier.runtime.clone(), mpsc::channel());
        let observer = std::thread::spawn(move || {
            let falls_asleep = |(round, parked): (usize, thread::Thread)| {
                while !runtime.idle_set.is_anyone_idle() {
                    std::thread::yield_now();
                }
                // The first time, it must sleep in the end. Later it only gets the chance to.
                let chances = if round == 0 { usize::MAX } else { 10 };
                let is_asleep = (0..chances).any(|_| {
                    std::thread::sleep(MILLI);
                    runtime.idle_set.choose_sleeper().is_some()
                });
                parked.unpark();
                is_asleep
            };
            reports.iter().enumerate().map(falls_asleep).collect::<Vec<_>>()
        });
        run(carrier, move |_| {
            for _ in 0..=SHORT_IDLES {
                report.send(thread::current()).unwrap();
                thread::park().unwrap();
            }
        });
        let slept = observer.join().unwrap();
        assert_eq!((slept[0], slept[SHORT_IDLES]), (true, false));
    });
}
