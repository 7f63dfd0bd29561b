//! The per-task executor, and the one that sheds load.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use loomlet::executor::{Load, OverloadEvent, ProcessSampler};
use loomlet::future::FutureState;
use loomlet::{
    BoxError, CancelReason, Error, OverloadRejectingExecutor as Shedding, Rejection, ScopedValue,
    VCompletableFuture as Future, VirtualThreadPerTaskExecutor as Executor, shield, sleep, thread,
    time, timeout,
};

use crate::common::*;

/// A task that ends after `delay`.
fn task(delay: Duration, end: Result<u8, &'static str>) -> impl FnOnce() -> Result<u8, BoxError> {
    move || Ok(sleep(delay).map(|()| end)??)
}

/// A task that takes a second to stop once it is cancelled.
fn slow_to_stop() -> Result<u8, BoxError> {
    let cancelled = sleep(Duration::MAX).unwrap_err();
    shield(|| sleep(SECOND))?;
    Err(cancelled.into())
}

fn rejection<T>(result: Result<T, Error>) -> Option<Rejection> {
    result.err()?.downcast_ref().copied()
}

fn elapsed(f: impl FnOnce()) -> Duration {
    let start = time::now();
    f();
    time::now() - start
}

#[test]
fn each_task_starts_at_once_on_a_new_thread_with_the_callers_bindings() {
    static NAME: ScopedValue<u8> = ScopedValue::new();
    simulated(|| {
        let (executor, start) = (Executor::new(), time::now());
        let task = || Ok((sleep(SECOND)?, (thread::current().id(), NAME.get())).1);
        let all = NAME.run(7, || Future::all_of((0..100).map(|_| executor.submit(task))));
        assert_eq!(executor.in_flight(), 100);
        let seen: std::collections::HashSet<_> = all.join().unwrap().into_iter().collect();
        assert!(seen.len() == 100 && seen.iter().all(|&(_, name)| name == 7));
        assert_eq!(time::now() - start, SECOND);
    });
}

#[test]
fn failures_go_to_the_future_or_else_to_the_hook() {
    unread_failures("");
    let executor = Executor::new();
    let failed = executor.submit(task(Duration::ZERO, Err("submitted task")));
    executor.execute(|| panic!("executed task")).unwrap();
    executor.close();
    assert_eq!(failed.state(), FutureState::Failed);
    assert_eq!(failed.join().unwrap_err().to_string(), "submitted task");
    assert_eq!(["submitted task", "executed task"].map(unread_failures), [0, 1]);
}

#[test]
fn a_timed_wait_leaves_the_task_running() {
    simulated(|| {
        let executor = Executor::new();
        let mut future = executor.submit(task(HOUR, Ok(1)));
        assert!(timeout(SECOND, || future.wait()).is_err());
        assert_eq!(future.state(), FutureState::Pending);
        assert_eq!(future.join().unwrap(), 1);
    });
}

#[test]
fn a_cancelled_future_is_done_at_once_but_close_waits_for_its_task() {
    simulated(|| {
        let executor = Executor::new();
        let future = executor.submit(slow_to_stop);
        settle();
        assert_eq!([future.cancel(), future.cancel()], [true, false]);
        assert_eq!(future.state(), FutureState::Cancelled);
        assert_eq!(elapsed(|| executor.close()), SECOND);
    });
}

#[test]
fn invoke_all_waits_for_every_task_and_keeps_their_order() {
    simulated(|| {
        let executor = Executor::new();
        let tasks = [task(HOUR, Ok(1)), task(SECOND, Err("x")), task(HOUR, Ok(3))];
        let took =
            elapsed(|| assert!(matches!(executor.invoke_all(tasks)[..], [Ok(1), Err(_), Ok(3)])));
        assert_eq!(took, HOUR);
        assert!(executor.invoke_all([slow_to_stop; 0]).is_empty());
    });
}

#[test]
fn invoke_all_under_a_deadline_keeps_what_finished_and_cancels_the_rest() {
    simulated(|| {
        let executor = Executor::new();
        let (start, tasks) = (time::now(), [slow_to_stop, || Ok(2), slow_to_stop]);
        let outcomes = timeout(HOUR, || executor.invoke_all(tasks));
        assert!(
            matches!(&outcomes[..], [Err(a), Ok(2), Err(b)] if a.is_timeout() && b.is_timeout())
        );
        assert_eq!(time::now() - start, HOUR + SECOND);
        assert!(timeout(Duration::ZERO, || executor.invoke_all([|| Ok(1)]))[0].is_err());
    });
}

#[test]
fn invoke_any_gives_the_first_value_and_waits_for_the_losers() {
    simulated(|| {
        let executor = Executor::new();
        let tasks = [|| Err("x".into()), slow_to_stop, || task(HOUR, Ok(3))()];
        assert_eq!(elapsed(|| assert_eq!(executor.invoke_any(tasks).unwrap(), 3)), HOUR + SECOND);
    });
}

#[test]
fn invoke_any_without_a_value_says_why() {
    simulated(|| {
        let executor = Executor::new();
        let failed = executor.invoke_any([task(HOUR, Err("late")), task(SECOND, Err("early"))]);
        assert_eq!(failed.unwrap_err().to_string(), "early");
        let empty = executor.invoke_any([slow_to_stop; 0]).unwrap_err();
        assert!(matches!(empty, Error::Cancelled(why) if why.reason() == CancelReason::EmptyRace));
        assert!(timeout(SECOND, || executor.invoke_any([slow_to_stop])).unwrap_err().is_timeout());
    });
}

#[test]
fn invoke_any_under_a_limit_is_not_held_up_by_its_losers() {
    simulated(|| {
        let executor = Executor::builder().max_concurrency(2).build();
        let tasks = [slow_to_stop, || task(SECOND, Ok(2))(), slow_to_stop, slow_to_stop];
        assert_eq!(executor.invoke_any(tasks).unwrap(), 2);
    });
}

#[test]
fn shutdown_refuses_outsiders_and_disturbs_no_task() {
    simulated(|| {
        let executor = Executor::new();
        let running = executor.submit(task(HOUR, Ok(1)));
        assert!(!executor.is_shutdown());
        executor.shutdown();
        assert!(executor.is_shutdown() && !executor.is_terminated());
        assert_eq!(rejection(executor.submit(|| Ok(())).join()), Some(Rejection::ShutDown));
        assert_eq!(rejection(executor.execute(|| unreachable!())), Some(Rejection::ShutDown));
        assert!(timeout(SECOND, || executor.await_termination()).is_err());
        executor.await_termination().unwrap();
        assert!(executor.is_terminated());
        assert_eq!(running.try_join().unwrap().unwrap(), 1);
    });
}

#[test]
fn shutdown_now_cancels_tasks_and_their_futures_get_what_they_return() {
    simulated(|| {
        let executor = Executor::new();
        let running = executor.submit(|| Ok(sleep(Duration::MAX).unwrap_err().reason()));
        let running = running.then_apply(|reason| (reason, sleep(SECOND)));
        settle();
        let unstarted = executor.submit(|| -> Result<(), _> { unreachable!() });
        assert_eq!(elapsed(|| executor.shutdown_now()), Duration::ZERO);
        assert_eq!(running.join().unwrap(), (CancelReason::Shutdown, Ok(())));
        assert!(unstarted.join().unwrap_err().is_cancelled());
    });
}

#[test]
fn a_closing_executor_takes_work_from_its_own_tasks_until_it_is_stopped() {
    simulated(|| {
        for (stop, expected) in [(false, None), (true, Some(Rejection::ShutDown))] {
            let executor = Arc::new(Executor::new());
            let own = executor.clone();
            let parent = executor.submit(move || {
                _ = sleep(SECOND);
                Ok(own.submit(task(HOUR, Ok(1))))
            });
            settle();
            if stop {
                executor.shutdown_now();
            }
            executor.close();
            assert_eq!(rejection(parent.join().unwrap().try_join().unwrap()), expected);
        }
    });
}

#[test]
fn dropping_waits_even_during_a_panic() {
    let drops = Drops::default();
    let token = drops.token();
    panic_message(|| {
        let executor = Executor::new();
        executor.execute(move || drop((sleep(5 * MILLI), token))).unwrap();
        panic!("the owner");
    });
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_cancelled_close_cancels_the_tasks_and_goes_on_waiting() {
    simulated(|| {
        let executor = Executor::new();
        let future = executor.submit(slow_to_stop);
        assert_eq!(elapsed(|| timeout(HOUR, || executor.close())), HOUR + SECOND);
        assert!(executor.is_terminated() && future.is_done());
    });
}

#[test]
fn a_task_does_not_wait_for_its_own_executor() {
    let executor = Arc::new(Executor::new());
    let own = executor.clone();
    let message = executor.submit(move || Ok((own.close(), misuse(|| own.await_termination())).1));
    assert!(message.join().unwrap().contains("its own executor"));
}

#[test]
fn a_limit_makes_submit_wait_but_queues_a_tasks_own_work() {
    simulated(|| {
        let executor = Arc::new(Executor::builder().max_concurrency(2).build());
        let submit = || drop(executor.submit(task(SECOND, Ok(1))));
        assert_eq!(elapsed(|| (0..6).for_each(|_| submit())), 2 * SECOND);
        assert!(timeout(MILLI, || executor.execute(|| unreachable!())).unwrap_err().is_timeout());

        let own = executor.clone();
        let parent = executor.submit(move || {
            Ok(elapsed(|| (0..4).for_each(|_| drop(own.submit(task(SECOND, Ok(1)))))))
        });
        assert_eq!(parent.join().unwrap(), Duration::ZERO);
        assert_eq!(elapsed(|| executor.close()), 2 * SECOND);
    });
}

#[test]
fn a_stage_runs_as_a_task_or_fails_if_it_is_refused() {
    simulated(|| {
        let executor = Executor::builder().threads(thread::Builder::new().name("own")).build();
        let stage = Future::completed(()).on(&executor);
        let stage = stage.then_apply(|()| (thread::current(), sleep(Duration::MAX)));
        settle();
        executor.shutdown_now();
        let (thread, slept) = stage.join().unwrap();
        assert!(thread.name() == Some("own") && slept.is_err());

        let (promise, orphan) = Future::<u8>::pending();
        let refused = Future::completed(1).on(&executor).then_accept(|n| promise.complete(n));
        assert_eq!(rejection(refused.join()), Some(Rejection::ShutDown));
        assert!(orphan.join().is_err());

        let (report, reports) = mpsc::channel();
        let clean_up = Future::completed(1).on(&executor);
        _ = clean_up.when_complete(move |input| report.send(input.is_err()).unwrap()).join();
        assert_eq!(reports.try_recv(), Ok(true));
    });
}

#[test]
fn tasks_run_on_the_chosen_runtime_until_it_closes() {
    let runtime = runtime(1);
    let executor = Executor::builder().runtime(&runtime).build();
    let carrier = executor.submit(|| Ok(std::thread::current().id())).join().unwrap();
    assert_eq!(carrier, runtime.run(|| std::thread::current().id()));
    drop(runtime);
    assert_eq!(rejection(executor.execute(|| ())), Some(Rejection::ShutDown));
}

#[test]
fn every_task_that_races_a_close_is_run_or_refused() {
    for _ in 0..50 {
        let (executor, ran) = (Executor::new(), Arc::new(AtomicUsize::new(0)));
        let submit = |_: &_| {
            let ran = ran.clone();
            executor.execute(move || _ = ran.fetch_add(1, SeqCst)).is_ok()
        };
        std::thread::scope(|s| {
            let submitter = s.spawn(|| (0..2000).take_while(submit).count());
            until(|| ran.load(SeqCst) > 0);
            executor.close();
            let ran_by_then = ran.load(SeqCst);
            assert_eq!(submitter.join().unwrap(), ran_by_then);
        });
    }
}

#[test]
fn bad_settings_say_what_to_do() {
    assert!(misuse(|| Executor::builder().max_concurrency(0)).contains("at least 1"));
    assert!(misuse(|| Shedding::builder().cpu_threshold(99.0)).contains("write 0.9"));
    assert!(misuse(|| Shedding::builder().memory_threshold(f64::NAN)).contains("from 0 to 1"));
    assert!(misuse(|| Shedding::builder().period(Duration::ZERO)).contains("one second"));
    assert!(misuse(|| Shedding::builder().samples_to_trip(0)).contains("at least 1"));
    assert!(misuse(|| Shedding::builder().max_in_flight(0)).contains("at least 1"));

    let tiny = Executor::builder().threads(thread::Builder::new().stack_size(1)).build();
    assert!(tiny.execute(|| ()).unwrap_err().to_string().contains("stack"));
    assert_eq!(tiny.in_flight(), 0);
}

#[test]
fn five_high_samples_in_a_row_trip_it_and_a_low_one_resets_it() {
    simulated(|| {
        let load = |cpu, memory| Load { cpu, memory };
        let (cpu, memory, edge) = (load(1.0, 0.0), load(0.0, 0.995), load(0.99, 0.99));
        let script = [cpu, cpu, cpu, cpu, edge, cpu, memory, cpu, memory, memory, cpu, edge];
        let (mut samples, events) = (script.into_iter(), Arc::new(Mutex::new(String::new())));
        let log = events.clone();
        let executor = Shedding::builder()
            .sampler(move || samples.next().unwrap())
            .on_event(move |event| {
                log.lock().unwrap().push_str(&match event {
                    OverloadEvent::Tripped(status) => format!("T{}", status.in_flight),
                    OverloadEvent::Recovered(status) => format!("R{}", status.rejected),
                    _ => ".".into(),
                });
            })
            .build()
            .unwrap();
        let running = executor.submit(task(12 * SECOND + MILLI, Ok(1)));
        settle();
        for second in 1..=12 {
            sleep(SECOND).unwrap();
            let expected = (10..12).contains(&second).then_some(Rejection::Overloaded);
            assert_eq!(rejection(executor.execute(|| ())), expected, "after {second} s");
            assert_eq!(executor.is_overloaded(), expected.is_some());
        }
        assert_eq!(running.join().unwrap(), 1);
        drop(executor);
        sleep(HOUR).unwrap();
        assert_eq!(*events.lock().unwrap(), ".........T1..R2.");
    });
}

#[test]
fn thresholds_period_and_streak_can_be_set_and_a_panicking_sampler_fails_open() {
    unread_failures("");
    loomlet::testing::simulate(1, || {
        let mut samples = [(0.6, 0.0), (0.0, 0.3)].into_iter();
        let sampler =
            move || samples.next().map(|(cpu, memory)| Load { cpu, memory }).expect("no samples");
        let builder = Shedding::builder().cpu_threshold(0.5).memory_threshold(0.2).period(HOUR);
        let executor = builder.samples_to_trip(2).sampler(sampler).on_event(drop).build().unwrap();
        settle();
        let states = [(); 3].map(|()| sleep(HOUR).map(|()| executor.is_overloaded()).unwrap());
        assert_eq!(states, [false, true, false]);
    });
    assert_eq!(unread_failures("no samples"), 1);
}

#[test]
fn a_cap_refuses_work_until_some_ends() {
    simulated(|| {
        let executor = Shedding::builder().max_in_flight(2).sampler(Load::default).build().unwrap();
        let submit = || rejection(executor.try_submit(task(SECOND, Ok(1))));
        assert_eq!([submit(), submit(), submit()], [None, None, Some(Rejection::AtCapacity)]);
        sleep(2 * SECOND).unwrap();
        assert_eq!(submit(), None);
    });
}

#[test]
fn real_load_is_sampled_while_every_carrier_is_busy() {
    passes_alone(&[], || {
        runtime(1).run(|| {
            let builder = Shedding::builder().cpu_threshold(0.001).period(10 * MILLI);
            let executor = builder.samples_to_trip(2).build().unwrap();
            while !executor.is_overloaded() {
                std::hint::spin_loop();
            }
        });
    });
}

#[test]
fn the_process_sampler_sees_memory_that_is_touched() {
    passes_alone(&[], || {
        let mut sampler = ProcessSampler::new();
        let before = sampler.sample().memory;
        let ballast = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!(before > 0.0 && sampler.sample().memory > 2.0 * before);
        drop(ballast);
    });
}

#[test]
fn a_tasks_subtasks_count_as_the_executors_own() {
    simulated(|| {
        let executor = Arc::new(Executor::builder().max_concurrency(1).build());
        let inner = executor.clone();
        let outer = executor.submit(move || {
            // Each call would wait for the task around it, if it came from outside.
            let follow_up = || {
                inner.close();
                Ok(inner.submit(|| Ok(7)))
            };
            loomlet::scope(|s| {
                Ok(s.fork(|| loomlet::scope(|s| Ok(s.fork(follow_up).join()?))).join()?)
            })
        });
        assert_eq!(outer.join().unwrap().join().unwrap(), 7);
    });
}
