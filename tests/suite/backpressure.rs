//! Bounded fan-out, the rate limiter and retries.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use loomlet::sync::{CountDownLatch, RateLimiter};
use loomlet::{
    Backoff, CancelToken, Cancelled, Error, ScopedValue, as_completed, for_each_concurrent,
    map_concurrent, retry, sleep, spawn, thread, time, timeout,
};

use crate::common::{
    Drops, HOUR, MILLI, SECOND, misuse, panic_message, runtime, settle, simulated,
};

fn after_seconds(seconds: u32) -> Result<u32, Cancelled> {
    sleep(SECOND * seconds).map(|()| seconds)
}

#[test]
fn results_keep_their_order_and_a_slow_item_holds_up_no_other() {
    simulated(|| {
        let start = time::now();
        assert_eq!(map_concurrent([9, 3, 1, 2, 3], 2, after_seconds).unwrap(), [9, 3, 1, 2, 3]);
        assert_eq!(time::now() - start, 9 * SECOND);
        assert_eq!(map_concurrent([], 2, after_seconds), Ok(vec![]));
    });
}

#[test]
fn results_are_in_order_however_they_finish() {
    simulated(|| {
        for limit in [1, 2, 7, 64, usize::MAX] {
            let delayed = |item| sleep(MILLI * fastrand::u32(..30).pow(3)).map(|()| item);
            assert_eq!(map_concurrent(0..150, limit, delayed), Ok(Vec::from_iter(0..150)));
        }
    });
}

#[test]
fn an_endless_input_is_pulled_only_as_the_limit_allows() {
    simulated(|| {
        let pulled = Cell::new(0);
        let items = std::iter::repeat(2).inspect(|_| pulled.set(pulled.get() + 1));
        let slow = |item| after_seconds(item).map(drop);
        let result = timeout(5 * SECOND, || for_each_concurrent(items, 200, slow));
        assert!(result.unwrap_err().is_timeout());
        assert_eq!(pulled.get(), 600);
    });
}

#[test]
fn a_failure_or_a_panic_cancels_the_rest_and_stops_the_input() {
    simulated(|| {
        let (drops, start) = (Drops::default(), time::now());
        let result = map_concurrent((0..).map(|n| (n, drops.token())), 4, |(n, _token)| {
            sleep(if n == 2 { SECOND } else { HOUR })?;
            Err::<(), _>(Error::new(format!("item {n}")))
        });
        assert_eq!(result.unwrap_err().to_string(), "item 2");
        let fail =
            |n| if n == 2 { std::panic::resume_unwind(Box::new("boom")) } else { sleep(HOUR) };
        assert_eq!(panic_message(|| for_each_concurrent(0.., 4, fail)), "boom");
        assert_eq!((drops.count(), time::now() - start), (4, SECOND));
    });
    assert!(misuse(|| map_concurrent([1], 0, after_seconds)).contains("limit of 0"));
}

#[test]
fn an_item_whose_own_thread_is_cancelled_fails_the_call() {
    simulated(|| {
        let give_up = |_| {
            thread::current().cancel();
            sleep(HOUR)
        };
        assert!(for_each_concurrent(0..3, 2, give_up).is_err());
    });
}

#[test]
fn results_can_be_taken_as_they_finish_and_the_rest_is_cancelled() {
    simulated(|| {
        let start = time::now();
        let first = as_completed([9, 3, 1, 4, 50, 60], 3, after_seconds, |results| {
            results.take(3).collect::<Result<Vec<_>, _>>()
        });
        assert_eq!((first, time::now() - start), (Ok(vec![1, 3, 4]), 5 * SECOND));
    });
}

#[test]
fn any_caller_reaches_its_limit_and_no_more_and_passes_on_its_bindings() {
    static FACTOR: ScopedValue<u64> = ScopedValue::new();
    let check = || {
        let (running, full) = (AtomicU64::new(0), CountDownLatch::new(16));
        let scale = |item| -> Result<u64, Cancelled> {
            assert!(running.fetch_add(1, SeqCst) < 16);
            full.count_down();
            full.wait()?;
            running.fetch_sub(1, SeqCst);
            Ok(item * FACTOR.get())
        };
        let tripled = FACTOR.run(3, || map_concurrent(0..5000, 16, scale)).unwrap();
        assert!(tripled.into_iter().eq((0..15_000).step_by(3)));
    };
    check();
    runtime(2).run(check);
}

#[test]
fn tokens_come_at_the_rate_and_pile_up_to_the_burst() {
    simulated(|| {
        let (limiter, start) = (RateLimiter::new(3, SECOND).with_burst(5), time::now());
        (0..305).for_each(|_| limiter.acquire().unwrap());
        assert_eq!(time::now() - start, 100 * SECOND);
        sleep(HOUR).unwrap();
        assert!(timeout(Duration::ZERO, || limiter.acquire()).is_err());
        assert_eq!((0..10).filter(|_| limiter.try_acquire()).count(), 5);
    });
}

#[test]
fn token_waiters_go_in_order_and_one_that_leaves_wastes_nothing() {
    simulated(|| {
        let (limiter, start) = (Arc::new(RateLimiter::new(10, 10 * SECOND)), time::now());
        limiter.acquire_many(10).unwrap();
        let [greedy, waiters @ ..] = [10, 4, 1].map(|count| {
            let limiter = limiter.clone();
            let waiter = spawn(move || limiter.acquire_many(count).map(|()| time::now() - start));
            settle();
            waiter
        });
        sleep(3 * SECOND).unwrap();
        assert!(!limiter.try_acquire());
        greedy.cancel();
        assert_eq!(waiters.map(|one| one.join().unwrap()), [Ok(4 * SECOND), Ok(5 * SECOND)]);
    });
    assert!(misuse(|| RateLimiter::new(2, SECOND).acquire_many(3)).contains("never fit"));
    assert!(misuse(|| RateLimiter::new(0, SECOND)).contains("0 tokens"));
}

#[test]
fn the_longest_duration_means_never_and_stays_cancellable() {
    simulated(|| {
        let limiter = RateLimiter::new(u32::MAX, Duration::MAX);
        limiter.acquire_many(u32::MAX).unwrap();
        assert!(timeout(HOUR, || limiter.acquire_many(u32::MAX)).is_err());
        let never = Backoff::new().delays(Duration::MAX, Duration::MAX);
        let mut attempts = 0;
        let fail = || Err::<(), _>(Error::new(format!("{}", (attempts += 1, attempts).1)));
        let stop = CancelToken::new();
        let signal = stop.clone();
        spawn(move || sleep(HOUR).map(|()| signal.cancel()));
        assert!(stop.run(|| retry(never, |_| true, fail)).unwrap_err().is_cancelled());
        assert_eq!(attempts, 1);
    });
}

#[test]
fn retry_gives_the_last_error_rather_than_pause_past_the_deadline() {
    simulated(|| {
        let (backoff, start) = (Backoff::new().delays(SECOND, HOUR).jitter(0.0), time::now());
        assert_eq!(timeout(7 * SECOND, || pauses(backoff)), [SECOND, 2 * SECOND]);
        assert_eq!(time::now() - start, 3 * SECOND);
    });
}

/// The pauses between attempts that always fail.
fn pauses(backoff: Backoff) -> Vec<Duration> {
    let mut times = Vec::new();
    let fail = || {
        times.push(time::now());
        Err::<(), _>(Error::new(times.len().to_string()))
    };
    let last = retry(backoff, |_| true, fail).unwrap_err();
    assert_eq!(last.to_string(), times.len().to_string());
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn pauses_grow_to_their_cap_and_jitter_only_shortens_them() {
    simulated(|| {
        let backoff = Backoff::new().attempts(6).delays(SECOND, 5 * SECOND);
        assert_eq!(pauses(backoff.jitter(0.0)), [1, 2, 4, 5, 5].map(Duration::from_secs));
        let jittered = pauses(backoff.attempts(200).factor(1.0));
        let (least, most) = (*jittered.iter().min().unwrap(), *jittered.iter().max().unwrap());
        assert!((500 * MILLI..600 * MILLI).contains(&least), "{least:?}");
        assert!((900 * MILLI..=SECOND).contains(&most), "{most:?}");
    });
    assert!(misuse(|| Backoff::new().attempts(0)).contains("0 attempts"));
    assert!(misuse(|| Backoff::new().factor(f64::NAN)).contains("factor"));
}

#[test]
fn retry_stops_at_a_success_a_lasting_error_or_a_cancel() {
    simulated(|| {
        let run = |replies: &[Result<u32, &str>]| {
            let mut replies = replies.iter().map(|reply| reply.map_err(Error::new));
            let is_busy = |error: &Error| error.to_string() == "busy";
            retry(Backoff::new(), is_busy, || replies.next().unwrap())
        };
        assert_eq!(run(&[Err("busy"), Ok(1)]).unwrap(), 1);
        assert_eq!(run(&[Err("busy"), Err("gone")]).unwrap_err().to_string(), "gone");
        assert!(timeout(Duration::ZERO, || run(&[])).unwrap_err().is_timeout());
    });
}
