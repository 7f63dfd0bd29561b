//! `Scope::map_ordered` and `Scope::map_unordered`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use loomlet::testing::explore;
use loomlet::{
    AwaitAll, CancelReason, Cancelled, Downstream, Error, Runtime, ScopedValue, ShutdownOnFailure,
    StructuredTaskScope, as_completed, channel, for_each_concurrent, map_concurrent, scope, shield,
    sleep, thread, time, timeout, yield_now,
};

use crate::common::{
    Drops, HOUR, MILLI, SECOND, misuse, panic_message, runtime, settle, simulated, unread_failures,
};

fn after_seconds(seconds: u32) -> Result<u32, Cancelled> {
    sleep(SECOND * seconds).map(|()| seconds)
}

/// Each result, with the second in which it came.
fn arrivals(results: impl Iterator<Item = Result<u32, Cancelled>>) -> Vec<(u32, u64)> {
    let start = time::now();
    results.map(|result| (result.unwrap(), (time::now() - start).as_secs())).collect()
}

#[test]
fn results_come_as_soon_as_their_order_allows() {
    simulated(|| {
        let items = [1, 5, 2, 1];
        let ordered = scope(|s| Ok(arrivals(s.map_ordered(items, 2, after_seconds))));
        assert_eq!(ordered, Ok(vec![(1, 1), (5, 5), (2, 5), (1, 6)]));
        let unordered = scope(|s| Ok(arrivals(s.map_unordered(items, 2, after_seconds))));
        assert_eq!(unordered, Ok(vec![(1, 1), (2, 3), (1, 4), (5, 5)]));
        assert_eq!(scope(|s| Ok(s.map_ordered([], usize::MAX, after_seconds).count())), Ok(0));
    });
    assert!(
        misuse(|| scope(|s| Ok(s.map_ordered([1], 0, after_seconds).count()))).contains("of 0")
    );
}

#[test]
fn results_are_not_held_up_while_the_input_waits() {
    simulated(|| {
        let slow_input = || [1, 2].into_iter().inspect(|n| sleep((n - 1) * HOUR).unwrap());
        let ordered = scope(|s| Ok(arrivals(s.map_ordered(slow_input(), 8, after_seconds))));
        let unordered = scope(|s| Ok(arrivals(s.map_unordered(slow_input(), 8, after_seconds))));
        assert_eq!([ordered, unordered], [(); 2].map(|()| Ok(vec![(1, 1), (2, 3602)])));
    });
}

#[test]
fn a_slow_consumer_or_a_slow_first_item_holds_back_an_endless_input() {
    simulated(|| {
        let pulled = AtomicU32::new(0);
        let items = (0..).inspect(|_| _ = pulled.fetch_add(1, SeqCst));
        scope(|s| {
            let mut results =
                s.map_ordered(items, 10, |n| after_seconds(if n == 3 { 99 } else { 0 }));
            s.join()?;
            assert_eq!(pulled.load(SeqCst), 10);
            assert_eq!(results.by_ref().take(3).count(), 3);
            settle();
            assert_eq!(pulled.load(SeqCst), 13);
            // Not even this keeps the scope from ending.
            std::mem::forget(s.map_ordered(std::iter::repeat(1), 4, after_seconds));
            Ok(())
        })
        .unwrap();
    });
}

#[test]
fn stages_chain_and_dropping_the_last_stops_them_all_without_a_failure() {
    simulated(|| {
        let (drops, start) = (Drops::default(), time::now());
        let (sender, receiver) = channel::unbounded();
        [1, 2, 9000].into_iter().for_each(|n| sender.send((n, drops.token())).unwrap());
        let two = scope(|s| -> Result<Vec<u32>, Error> {
            let first = s.map_ordered(receiver, 8, |item| {
                let (seconds, _token) = item?;
                after_seconds(seconds).map_err(|_| Error::new("cut off"))
            });
            let second = s.map_unordered(first, 8, |seconds| Ok(after_seconds(seconds?)? * 10));
            Ok(second.take(2).collect::<Result<_, _>>()?)
        });
        assert_eq!((two.unwrap(), time::now() - start), (vec![10, 20], 4 * SECOND));
        assert_eq!((drops.count(), sender.is_closed()), (3, true));
    });
}

#[test]
fn a_failure_or_a_panic_in_any_stage_or_the_input_is_the_scopes_result() {
    fn run(input: fn(u32) -> u32, f: fn(u32) -> Result<u32, Error>) -> Result<usize, Error> {
        scope(|s| {
            let first = s.map_ordered((0..).map(input), 4, f);
            let second = s.map_ordered(first, 4, |n| Ok(n?));
            Ok(second.collect::<Result<Vec<_>, _>>()?.len())
        })
    }
    fn boom(n: u32) -> u32 {
        if n == 9 { std::panic::resume_unwind(Box::new("boom")) } else { n }
    }
    let check = || {
        let fail = |n| if n == 9 { Err(Error::new("item 9")) } else { Ok(n) };
        assert_eq!(run(|n| n, fail).unwrap_err().to_string(), "item 9");
        assert_eq!(panic_message(|| run(|n| n, |n| Ok(boom(n)))), "boom");
        assert_eq!(panic_message(|| run(boom, Ok)), "boom");
        // A consumer that no cancel reaches is not left waiting, and its own panic comes second.
        let unwrap_all = || {
            scope(|s| {
                let results = s.map_ordered(0.., 4, |n| Ok(boom(n)));
                shield(|| results.for_each(|result| _ = result.unwrap()));
                Ok::<(), Error>(())
            })
        };
        assert_eq!(panic_message(unwrap_all), "boom");
    };
    simulated(check);
    check();
}

#[test]
fn a_cancel_gives_one_error_and_is_never_mistaken_for_the_end() {
    simulated(|| {
        let cut = |reason| vec![Ok(1), Err(Cancelled::from(reason))];
        let items = || [1, 9, 9].into_iter();
        let timed_out = scope(|s| {
            Ok(timeout(2 * SECOND, || Vec::from_iter(s.map_ordered(items(), 8, after_seconds))))
        });
        assert_eq!(timed_out, Ok(cut(CancelReason::Deadline)));

        // This input hides its cancel, and just ends.
        let quiet = items().take_while(|n| *n == 1 || sleep(HOUR).is_ok());
        for input in [Box::new(items()) as Box<dyn Iterator<Item = u32> + Send>, Box::new(quiet)] {
            let shut_down = scope(|s| {
                Ok(Vec::from_iter(
                    s.map_unordered(input, 8, after_seconds).inspect(|_| s.shutdown()),
                ))
            });
            assert_eq!(shut_down, Ok(cut(CancelReason::Shutdown)));
        }
    });
}

#[test]
fn under_await_all_a_failed_item_gives_an_error_in_its_position_and_reaches_the_hook() {
    unread_failures("");
    let results = StructuredTaskScope::new(AwaitAll).run(|s| {
        let results = s.map_ordered(0..4, 2, |n| match n {
            1 => Err(Error::new("a pipeline's item")),
            2 => {
                thread::current().cancel();
                Ok(after_seconds(9)?)
            }
            _ => Ok(n),
        });
        Ok(Vec::from_iter(results.map(Result::ok)))
    });
    assert_eq!(results.unwrap(), [Some(0), None, None, Some(3)]);
    assert_eq!(unread_failures("a pipeline's item"), 1);
}

#[test]
fn calls_see_the_scoped_values_of_their_start_and_a_scopes_limit_cannot_block_them() {
    static FACTOR: ScopedValue<u32> = ScopedValue::new();
    simulated(|| {
        let sum = StructuredTaskScope::new(ShutdownOnFailure).max_concurrency(1).run(|s| {
            let tripled = FACTOR.run(3, || s.map_unordered(0..9, 2, |n| Ok(n * FACTOR.get())));
            s.fork(|| FACTOR.run(0, || tripled.sum::<Result<u32, _>>())).join()
        });
        assert_eq!(sum, Ok(108));
    });
}

#[test]
fn every_item_comes_out_once_and_the_limit_holds_for_any_caller() {
    fn check(items: u32, pause: fn() -> Result<(), Cancelled>) {
        let (limit, open) = (fastrand::u32(1..40), &AtomicU32::new(0));
        let input = (0..items).inspect(|_| assert!(open.fetch_add(1, SeqCst) <= limit));
        let sum = scope(|s| {
            let ordered = s.map_ordered(input, limit as usize, |n| pause().map(|()| n));
            let ordered = ordered.zip(0..).map(|(result, n)| {
                open.fetch_sub(1, SeqCst);
                result.inspect(|value| assert_eq!(*value, n))
            });
            s.map_unordered(ordered, fastrand::usize(1..40), |n| pause().and(n)).sum()
        });
        assert_eq!(sum, Ok(items * (items - 1) / 2));
    }
    explore(0..40, || check(100, || sleep(MILLI * fastrand::u32(..4).pow(3))));
    let real = || check(5000, || (0..fastrand::u8(..3)).try_for_each(|_| yield_now()));
    timeout(60 * SECOND, real);
    runtime(2).run(|| timeout(60 * SECOND, real));
}

#[test]
fn reports_name_the_users_line_for_every_kind_of_fan_out_and_for_a_hedge() {
    /// Blocks its carrier until that has been reported.
    type Job<'a> = &'a (dyn Fn() -> Result<(), Error> + Sync);
    fn check(fan_out: fn(Job<'_>) -> Result<(), Error>) {
        let (sender, reports) = std::sync::mpsc::channel();
        let builder = Runtime::builder().parallelism(1).max_pool_size(1);
        let runtime = builder.on_pinned(move |event| _ = sender.send(event.to_string())).build();
        let reports = std::sync::Mutex::new(reports);
        let block = || {
            let _queued_behind = loomlet::spawn(|| ());
            let report = reports.lock().unwrap().recv_timeout(60 * SECOND).unwrap();
            assert!(report.contains(file!()) && !report.contains("src/fan_out"), "{report}");
            Ok(())
        };
        runtime.unwrap().run(|| fan_out(&block)).unwrap();
    }
    check(|block| for_each_concurrent([()], 1, |()| block()));
    check(|block| map_concurrent([()], 1, |()| block()).map(drop));
    check(|block| as_completed([()], 1, |()| block(), |results| Ok(_ = results.count())));
    check(|block| scope(|s| Ok(_ = s.map_ordered([()], 1, |()| block()).count())));
    check(|block| {
        let caller = thread::current().id();
        let attempt = || if thread::current().id() == caller { Ok(sleep(HOUR)?) } else { block() };
        Downstream::builder("slow").hedge_after(Duration::ZERO).build().call(attempt)
    });
}

/// A debug build is too slow for two million items, and its own code is large. So there it takes
/// 40 MB of items, and counts only what they add.
#[test]
#[cfg(all(target_os = "linux", not(loomlet_asan)))]
fn two_million_items_go_through_a_pipeline_and_batches_in_under_20_mb() {
    fn peak_bytes_after(items: usize) -> usize {
        let (sender, rows) = channel::bounded(1000);
        let received = scope(|s| -> Result<usize, Error> {
            let batches = std::iter::from_fn(|| rows.recv_batch(1000, 10 * MILLI).ok());
            let received = s.fork(|| Ok(batches.map(|batch: Vec<Vec<u8>>| batch.len()).sum()));
            for row in s.map_ordered(0..items, 64, |_| Ok(yield_now().map(|()| vec![1; 2000])?)) {
                sender.send(row?)?;
            }
            sender.close();
            Ok(received.join()?)
        });
        assert_eq!(received.unwrap(), items);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        1024 * peak.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    }
    crate::common::passes_alone(&[], || {
        let (before, items) =
            if cfg!(debug_assertions) { (peak_bytes_after(100), 20_000) } else { (0, 2_000_000) };
        let peak = peak_bytes_after(items) - before;
        assert!(peak < 20_000_000, "{peak} bytes");
    });
}

#[test]
fn an_item_that_blocks_its_carrier_does_not_stop_the_input() {
    // The consumer is this OS thread, and item 0 ends only after all the others.
    let (others_ended, all) = std::sync::mpsc::channel();
    let all = std::sync::Mutex::new(all);
    let call = |n| {
        if n == 0 {
            all.lock().unwrap().recv_timeout(60 * SECOND).map_err(Error::new)?;
        }
        Ok::<_, Error>(n)
    };
    for _ in 0..5 {
        let last = scope(|s| {
            let mut results = s.map_unordered([1, 2, 3, 0].into_iter().chain(4..99), 4, call);
            assert_eq!(results.by_ref().take(98).count(), 98);
            others_ended.send(()).unwrap();
            Ok(results.next().transpose()?)
        });
        assert_eq!(last.unwrap(), Some(0));
    }
}

#[test]
fn a_scope_whose_deadline_cuts_a_pipeline_short_fails_even_if_the_body_ignores_that() {
    simulated(|| {
        for seconds in [0, 2] {
            let outcome = timeout(5 * SECOND, || {
                scope(|s| {
                    let results = s.map_ordered([seconds; 100], 1, after_seconds);
                    results.for_each(|_| _ = shield(|| sleep(SECOND)));
                    Ok(())
                })
            });
            assert_eq!(outcome, Err(CancelReason::Deadline.into()));
        }
    });
}
