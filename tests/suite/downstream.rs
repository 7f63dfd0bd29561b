//! `Downstream`: each policy alone, all of them together, and what they achieve.

#[path = "../../benches/downstream/scenarios.rs"]
mod scenarios;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use loomlet::sync::CountDownLatch;
use loomlet::testing::{explore, simulate};
use loomlet::{
    Backoff, BoxError, CancelToken, Cancelled, CircuitBreaker, CircuitState, Downstream,
    DownstreamBuilder, Error, Rejection, for_each_concurrent, map_concurrent, scope, shield, sleep,
    time, timeout,
};

use crate::common::{Drops, HOUR, MILLI, SECOND, misuse, panic_message, settle, simulated};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Fault {
    #[error("down")]
    Down,
    #[error("not found")]
    NotFound,
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

type Reply = Result<u32, Fault>;

const OPEN: Reply = Err(Fault::Rejected(Rejection::CircuitOpen { downstream: "orders" }));
const FULL: Reply = Err(Fault::Rejected(Rejection::QueueFull { downstream: "orders" }));
const LATE: Reply = Err(Fault::Rejected(Rejection::DeadlineTooClose { downstream: "orders" }));
const DOWN: Reply = Err(Fault::Down);

fn orders() -> DownstreamBuilder {
    Downstream::builder("orders")
}

/// Pauses of exactly one second.
fn each_second(attempts: u32) -> Backoff {
    Backoff::new().attempts(attempts).delays(SECOND, SECOND).jitter(0.0)
}

fn after(delay: Duration, reply: Reply) -> Reply {
    sleep(delay)?;
    reply
}

/// An attempt that gives each reply in turn, after its number of seconds.
fn script<const N: usize>(replies: [(u32, Reply); N]) -> impl Fn() -> Reply + Sync {
    let replies = Mutex::new(replies.into_iter());
    move || {
        let (seconds, reply) = replies.lock().unwrap().next().expect("one attempt too many");
        after(seconds * SECOND, reply)
    }
}

/// The result of `f`, and the whole seconds that it took.
fn timed<R>(f: impl FnOnce() -> R) -> (R, u64) {
    let start = time::now();
    (f(), (time::now() - start).as_secs())
}

/// Runs `call` for each item, all at once but arriving in order.
fn together<A: Send, R: Send>(
    items: impl IntoIterator<Item = A>,
    call: impl Fn(A) -> R + Sync,
) -> Vec<R> {
    let items = items.into_iter().inspect(|_| settle());
    map_concurrent(items, usize::MAX, |item| Ok::<_, Cancelled>(call(item))).unwrap()
}

#[test]
fn in_an_outage_retries_add_at_most_30_percent() {
    for seconds in [10, 30] {
        let outage = scenarios::outage(1, seconds, Some(orders().retry(Backoff::new())));
        assert!((1.15..=1.3).contains(&outage.load), "{}", outage.load);
        assert_eq!(outage.late_failures, 0);
    }
}

#[test]
fn a_breaker_keeps_most_calls_from_a_service_that_is_down_and_lets_all_through_afterwards() {
    let policies = orders().retry(Backoff::new()).circuit_breaker(CircuitBreaker::new());
    let outage = scenarios::outage(1, 10, Some(policies));
    assert!(outage.load < 0.2, "{}", outage.load);
    assert_eq!(outage.late_failures, 0);
}

#[test]
fn hedging_cuts_the_tail_for_few_more_requests() {
    assert!(scenarios::slow_tail(1, orders()).spread > 50.0);
    let hedged = scenarios::slow_tail(1, orders().hedge_after(20 * MILLI));
    assert!(hedged.spread <= 4.0 && hedged.load <= 1.05, "{} {}", hedged.spread, hedged.load);
}

#[test]
fn an_adaptive_limit_keeps_80_percent_of_the_capacity_in_an_overload() {
    let goodput = scenarios::overload(1, orders().adaptive_concurrency());
    assert!(goodput >= 0.8, "{goodput}");
}

#[test]
fn an_adaptive_limit_returns_when_the_service_is_just_slower_and_keeps_to_its_ceiling() {
    simulate(1, || {
        let orders = orders().adaptive_concurrency().max_concurrency(50).build();
        for latency in [10 * MILLI, 50 * MILLI, 5 * MILLI] {
            let call = |_| orders.call(|| after(latency, Ok(0))).map(drop);
            for_each_concurrent(0..1500, 100, call).unwrap();
            assert_eq!(orders.metrics().limit, Some(50), "at {latency:?}");
        }
    });
}

#[test]
fn an_adaptive_limit_falls_while_attempts_time_out_and_then_recovers() {
    simulate(1, || {
        let orders = orders().adaptive_concurrency().attempt_timeout(SECOND).build();
        let limit_after = |calls, latency| {
            together(0..32, |_| (0..calls).for_each(|_| _ = orders.call(|| after(latency, Ok(0)))));
            orders.metrics().limit.unwrap()
        };
        assert!(limit_after(20, MILLI) >= 32);
        assert_eq!(limit_after(20, HOUR), 1);
        assert!(limit_after(50, MILLI) >= 32);
    });
}

#[test]
fn calls_beyond_the_limit_queue_in_order_and_those_beyond_the_queue_are_refused() {
    simulated(|| {
        let orders = orders().max_concurrency(2).max_queue(3).build();
        let replies = together(0..6, |n| timed(|| orders.call(|| after(10 * SECOND, Ok(n)))));
        assert_eq!(
            replies,
            [(Ok(0), 10), (Ok(1), 10), (Ok(2), 19), (Ok(3), 19), (Ok(4), 29), (FULL, 0)]
        );
        let metrics = orders.metrics();
        assert_eq!((metrics.calls, metrics.attempts, metrics.rejected_queue_full), (6, 5, 1));
    });
}

#[test]
fn a_call_that_cannot_meet_its_deadline_in_the_queue_is_refused_at_once() {
    simulated(|| {
        let orders = orders().max_concurrency(1).build();
        let call = |deadline| {
            timed(|| timeout(deadline * SECOND, || orders.call(|| after(10 * SECOND, Ok(0)))))
        };
        call(60).0.unwrap();
        let replies = together([60, 60, 60, 25, 45], call);
        assert_eq!(replies, [(Ok(0), 10), (Ok(0), 19), (Ok(0), 29), (LATE, 0), (Ok(0), 39)]);
        // One that has too little time left when its turn comes leaves the permit to the next.
        assert_eq!(together([60, 15, 60], call), [(Ok(0), 10), (LATE, 9), (Ok(0), 19)]);
        // With a permit free it is always tried, so an outdated estimate locks nobody out.
        assert_eq!(timeout(MILLI, || orders.call(|| Ok(1))), Reply::Ok(1));
    });
}

#[test]
fn one_very_slow_attempt_does_not_get_later_calls_refused() {
    simulated(|| {
        let orders = orders().max_concurrency(1).build();
        orders.call(|| after(HOUR, Ok(0))).unwrap();
        let call = |_| timeout(SECOND, || orders.call(|| after(MILLI, Ok(0))));
        call(0).unwrap();
        assert_eq!(together(0..10, call), [const { Ok(0) }; 10]);
    });
}

#[test]
fn the_rate_limit_covers_retries_and_refuses_a_call_that_would_get_its_token_too_late() {
    simulated(|| {
        let orders = orders().rate_limit(1, 10 * SECOND).retry(each_second(3)).build();
        assert_eq!(timed(|| orders.call(script([(0, DOWN), (0, DOWN), (0, Ok(1))]))), (Ok(1), 20));
        let call = |deadline| timed(|| timeout(deadline * SECOND, || orders.call(|| Ok(2))));
        assert_eq!(
            together([9, 11, 19, 21], call),
            [(LATE, 0), (Ok(2), 9), (LATE, 0), (Ok(2), 19)]
        );
    });
}

#[test]
fn each_attempt_has_its_own_timeout_which_starts_after_the_queue() {
    simulated(|| {
        let policies = orders().max_concurrency(1).attempt_timeout(5 * SECOND);
        let orders = policies.retry(each_second(2)).build();
        assert_eq!(timed(|| orders.call(script([(60, Ok(0)), (4, Ok(1))]))), (Ok(1), 10));
        let replies = together(0..3, |n| orders.call(|| after(4 * SECOND, Ok(n))));
        assert_eq!(replies, [Ok(0), Ok(1), Ok(2)]);
        // It counts as a failure even if it is not to be retried.
        assert!(orders.call_with(|_| false, script([(60, Ok(0))])).is_err());
        let metrics = orders.metrics();
        assert_eq!((metrics.timeouts, metrics.failures, metrics.retries), (2, 2, 1));
    });
}

#[test]
fn retries_end_with_the_attempts_a_lasting_error_the_deadline_or_a_cancel() {
    simulated(|| {
        let orders = orders().retry(each_second(3)).build();
        assert_eq!(timed(|| orders.call(|| DOWN)), (DOWN, 2));
        let replies = script([(0, DOWN), (0, Err(Fault::NotFound))]);
        assert_eq!(orders.call_with(|fault| *fault == Fault::Down, replies), Err(Fault::NotFound));
        assert_eq!(timed(|| timeout(1500 * MILLI, || orders.call(|| DOWN))), (DOWN, 1));

        let stop = CancelToken::new();
        let replies = together([true, false], |is_caller| match is_caller {
            true => stop.run(|| orders.call(script([(0, DOWN)]))),
            false => {
                stop.cancel();
                Ok(0)
            }
        });
        assert!(matches!(replies[0], Err(Fault::Cancelled(_))));
    });
}

#[test]
fn a_retry_holds_no_permit_while_it_pauses_and_gives_its_last_error_if_refused() {
    simulated(|| {
        let orders = orders().max_concurrency(1).max_queue(0).retry(each_second(2)).build();
        let replies = together([(0, DOWN), (5, Ok(1))], |reply| orders.call(script([reply])));
        assert_eq!(replies, [DOWN, Ok(1)]);
        assert_eq!(orders.metrics().rejected_queue_full, 1);
    });
}

#[test]
fn the_budget_pays_for_a_fifth_of_the_calls_and_five_more_retries_or_hedges() {
    simulated(|| {
        let retrying = orders().retry(each_second(2)).build();
        together(0..100, |_| retrying.call(|| after(MILLI, DOWN)));
        let hedging = orders().hedge_after(MILLI).build();
        together(0..100, |_| hedging.call(|| after(SECOND, Ok(0))));
        let (retrying, hedging) = (retrying.metrics(), hedging.metrics());
        assert_eq!((retrying.retries, retrying.over_budget), (25, 75));
        assert_eq!((hedging.hedges, hedging.over_budget), (25, 75));

        let never = orders().retry(each_second(2)).retry_budget(0.0, 0).build();
        assert_eq!(never.call(script([(0, DOWN)])), DOWN);
    });
}

#[test]
fn the_first_answer_of_a_hedged_call_wins() {
    simulated(|| {
        let orders = orders().hedge_after(2 * SECOND).build();
        let is_transient = |fault: &Fault| *fault != Fault::NotFound;
        let call =
            |first, second| timed(|| orders.call_with(is_transient, script([first, second])));
        assert_eq!(call((1, Ok(1)), (0, Ok(2))), (Ok(1), 1));
        assert_eq!(call((60, Ok(1)), (1, Ok(2))), (Ok(2), 3));
        assert_eq!(call((4, Ok(1)), (60, Ok(2))), (Ok(1), 4));
        assert_eq!(call((60, Ok(1)), (1, Err(Fault::NotFound))), (Err(Fault::NotFound), 3));
        // A transient error leaves the call to the other attempt, which need not wait for the delay.
        assert_eq!(call((1, DOWN), (0, Ok(2))), (Ok(2), 1));
        assert_eq!(call((3, DOWN), (5, Ok(2))), (Ok(2), 7));
        assert_eq!(call((9, Ok(1)), (1, DOWN)), (Ok(1), 9));
        assert_eq!(call((9, DOWN), (1, DOWN)), (DOWN, 9));
        let metrics = orders.metrics();
        assert_eq!((metrics.hedges, metrics.retries, metrics.cancelled), (6, 1, 3));
    });
}

#[test]
fn a_losing_attempt_is_waited_for_and_a_hedge_never_passes_the_limit_or_the_attempts() {
    simulated(|| {
        let (attempts, drops) = (AtomicU32::new(0), Drops::default());
        let slow_to_stop = || {
            let _token = drops.token();
            let is_first = attempts.fetch_add(1, SeqCst) == 0;
            shield(|| after(if is_first { 5 * SECOND } else { HOUR }, Ok(is_first.into())))
        };
        let hedging = orders().hedge_after(SECOND);
        assert_eq!(timed(|| hedging.clone().build().call(slow_to_stop)), (Ok(1), 3601));
        assert_eq!(drops.count(), 2);

        let single = hedging.clone().max_concurrency(1).build();
        assert_eq!(single.call(script([(60, Ok(1))])), Ok(1));
        let thrice = hedging.retry(each_second(3)).build();
        assert_eq!(thrice.call(|| after(HOUR, DOWN)), DOWN);
        assert_eq!(thrice.metrics().attempts, 3);
    });
}

/// A downstream whose circuit opens after two failures of four, for ten seconds, with two probes.
fn with_small_breaker() -> DownstreamBuilder {
    orders().circuit_breaker(CircuitBreaker::new().window(4).open_for(10 * SECOND).probes(2))
}

fn open_circuit(downstream: &Downstream) {
    while downstream.call(|| DOWN) != OPEN {}
}

#[test]
fn a_circuit_opens_probes_and_closes_and_tells_its_hook() {
    use CircuitState::{Closed, HalfOpen, Open};
    simulated(|| {
        let changes = Arc::new(Mutex::new(Vec::new()));
        let seen = changes.clone();
        let hook = move |state| {
            settle(); // a hook may wait
            seen.lock().unwrap().push(state);
        };
        let orders = with_small_breaker().on_circuit_change(hook).build();
        // The window slides: the first failure has left it when the second comes.
        for reply in [DOWN, Ok(0), Ok(0), Ok(0), DOWN, Ok(0), DOWN] {
            assert_eq!(orders.call(|| reply.clone()), reply);
        }
        assert_eq!(orders.call(|| Ok(0)), OPEN);
        sleep(10 * SECOND).unwrap();
        assert_eq!([orders.call(|| DOWN), orders.call(|| Ok(0))], [DOWN, OPEN]);
        sleep(10 * SECOND).unwrap();
        assert_eq!(together(0..3, |n| orders.call(|| after(SECOND, Ok(n)))), [Ok(0), Ok(1), OPEN]);
        assert_eq!(orders.call(|| DOWN), DOWN);

        assert_eq!(*changes.lock().unwrap(), [Open, HalfOpen, Open, HalfOpen, Closed]);
        let metrics = orders.metrics();
        assert_eq!((metrics.circuit, metrics.rejected_circuit_open), (Closed, 3));
        assert_eq!(
            (metrics.circuit_opened, metrics.circuit_half_opened, metrics.circuit_closed),
            (2, 2, 1)
        );
    });
}

#[test]
fn a_breaker_ignores_cancelled_callers_and_lasting_errors() {
    simulated(|| {
        let orders = with_small_breaker().attempt_timeout(SECOND).build();
        let disguised = || after(HOUR, Ok(0)).or(DOWN);
        for _ in 0..10 {
            assert_eq!(timeout(SECOND, || orders.call(disguised)), DOWN);
            let stop = CancelToken::new();
            _ = stop.run(|| {
                orders.call(|| {
                    stop.cancel();
                    disguised()
                })
            });
            _ = orders.call_with(|_| false, || Reply::Err(Fault::NotFound));
        }
        let metrics = orders.metrics();
        assert_eq!((metrics.circuit_opened, metrics.cancelled, metrics.successes), (0, 20, 10));
    });
}

#[test]
fn a_probe_that_is_cancelled_panics_or_hangs_does_not_keep_the_circuit_from_closing() {
    simulated(|| {
        let orders = with_small_breaker().build();
        open_circuit(&orders);
        sleep(10 * SECOND).unwrap();
        for _ in 0..3 {
            assert_ne!(timeout(MILLI, || orders.call(|| after(HOUR, Ok(0)))), OPEN);
            let boom = || -> Reply { std::panic::resume_unwind(Box::new("boom")) };
            assert_eq!(panic_message(|| orders.call(boom)), "boom");
        }
        let call = |(wait, latency)| {
            sleep(wait * SECOND)?;
            orders.call(|| after(latency, Ok(0)))
        };
        let replies = together([(0, HOUR), (0, HOUR), (5, MILLI), (11, MILLI), (22, MILLI)], call);
        assert_eq!(replies, [Ok(0), Ok(0), OPEN, Ok(0), Ok(0)]);
        assert_eq!(orders.metrics().circuit_closed, 1);
    });
}

#[test]
fn a_circuit_closes_although_each_request_makes_more_calls_than_it_has_probes() {
    simulated(|| {
        for width in [2, 3, 5, 64] {
            let orders = with_small_breaker().build();
            open_circuit(&orders);
            sleep(10 * SECOND).unwrap();
            orders.call(|| Reply::Ok(0)).unwrap();
            let request =
                || map_concurrent(0..width, 64, |n| orders.call(|| after(MILLI, Ok(n)))).is_ok();
            assert!((0..7).any(|_| request()), "no request of {width} calls got through");
            assert_eq!(orders.metrics().circuit, CircuitState::Closed);
        }
    });
}

#[test]
fn requests_that_fan_out_send_few_probes_to_a_service_that_hangs() {
    simulated(|| {
        let orders = with_small_breaker().build();
        open_circuit(&orders);
        sleep(10 * SECOND).unwrap();
        let before = orders.metrics().attempts;
        together(0..50, |n| {
            sleep(n * MILLI)?;
            timeout(SECOND, || map_concurrent(0..5, 5, |_| orders.call(|| after(HOUR, Ok(0)))))
        });
        assert_eq!(orders.metrics().attempts - before, 2 + 4 + 8);
    });
}

#[test]
fn an_open_circuit_refuses_the_queue_stops_retries_and_ignores_older_attempts() {
    simulated(|| {
        let queueing = with_small_breaker().max_concurrency(1).build();
        let replies = together(0..6, |_| queueing.call(|| after(SECOND, DOWN)));
        assert_eq!(replies, [DOWN, DOWN, DOWN, DOWN, OPEN, OPEN]);

        let retrying = with_small_breaker().retry(each_second(9)).build();
        assert_eq!(timed(|| retrying.call(|| DOWN)), (DOWN, 3));

        let orders = with_small_breaker().build();
        together([true, false], |is_old| {
            if is_old {
                return assert_eq!(orders.call(|| after(15 * SECOND, DOWN)), DOWN);
            }
            open_circuit(&orders);
            sleep(10 * SECOND).unwrap();
            orders.call(|| Reply::Ok(0)).unwrap();
        });
        assert_eq!(orders.metrics().circuit, CircuitState::HalfOpen);
    });
}

#[test]
fn a_refusal_names_the_downstream_in_any_error_type() {
    fn refusal<E: From<Cancelled> + From<Rejection> + Send>() -> E {
        let orders = orders().max_concurrency(1).max_queue(0).build();
        orders.call(|| orders.call(|| Ok(()))).unwrap_err()
    }
    let rejection = Rejection::QueueFull { downstream: "orders" };
    assert_eq!(refusal::<Fault>(), Fault::Rejected(rejection));
    assert_eq!(refusal::<Error>().downcast_ref(), Some(&rejection));
    assert_eq!(refusal::<BoxError>().downcast_ref(), Some(&rejection));
    assert_eq!(refusal::<anyhow::Error>().downcast_ref(), Some(&rejection));
    assert!(refusal::<std::io::Error>().to_string().contains(r#"queue for "orders" is full"#));
    assert_eq!(rejection.downstream(), Some("orders"));
}

#[test]
fn a_static_downstream_carries_nothing_between_simulations_or_into_real_time() {
    static ORDERS: LazyLock<Downstream> =
        LazyLock::new(|| with_small_breaker().rate_limit(5, HOUR).build());
    simulated(|| {
        assert_eq!(timed(|| ORDERS.call(|| Reply::Ok(1))), (Ok(1), 0));
        assert_eq!(ORDERS.metrics().calls, 1);
        sleep(1000 * HOUR).unwrap();
        open_circuit(&ORDERS);
    });
    assert_eq!(timeout(Duration::from_secs(60), || ORDERS.call(|| Ok(1))), Reply::Ok(1));
    assert_eq!(ORDERS.metrics().calls, 1);
}

#[test]
fn virtual_and_os_threads_share_one_limit_and_both_can_hedge() {
    static ORDERS: LazyLock<Downstream> = LazyLock::new(|| orders().max_concurrency(3).build());
    let running = AtomicU32::new(0);
    let calls = || {
        let attempt = || -> Result<(), Error> {
            assert!(running.fetch_add(1, SeqCst) < 3);
            loomlet::yield_now()?;
            running.fetch_sub(1, SeqCst);
            Ok(())
        };
        timeout(60 * SECOND, || (0..200).try_for_each(|_| ORDERS.call(attempt)))?;

        let (hedged, is_hedge) = (CountDownLatch::new(1), AtomicBool::new(false));
        let attempt = || -> Result<(), Error> {
            if is_hedge.swap(true, SeqCst) {
                hedged.count_down()
            } else {
                hedged.wait()?
            }
            Ok(())
        };
        timeout(60 * SECOND, || orders().hedge_after(MILLI).build().call(attempt))
    };
    std::thread::scope(|s| {
        (0..3).for_each(|_| _ = s.spawn(|| calls().unwrap()));
        for_each_concurrent(0..5, 5, |_| calls()).unwrap();
    });
    assert_eq!((ORDERS.metrics().successes, ORDERS.metrics().in_flight), (1600, 0));
}

#[test]
fn every_live_downstream_can_be_listed() {
    let listed = || Downstream::all().iter().filter(|one| one.name() == "listed").count();
    let (first, second) = (Downstream::builder("listed"), Downstream::builder("listed").build());
    let (first, clone) = (first.build(), second.clone());
    assert_eq!(listed(), 2);
    drop((first, second));
    assert_eq!(listed(), 1);
    drop(clone);
    assert_eq!(listed(), 0);
}

#[test]
fn impossible_settings_are_refused_and_the_largest_mean_never() {
    assert!(misuse(|| orders().max_concurrency(0)).contains("limit of 0"));
    assert!(misuse(|| orders().rate_limit(0, SECOND)).contains("rate of 0"));
    assert!(misuse(|| orders().attempt_timeout(Duration::ZERO)).contains("timeout of 0"));
    assert!(misuse(|| orders().retry_budget(f64::NAN, 0)).contains("finite"));
    assert!(misuse(|| CircuitBreaker::new().failure_ratio(50.0)).contains("0.5"));
    assert!(misuse(|| CircuitBreaker::new().window(0)).contains("window of 0"));
    assert!(misuse(|| CircuitBreaker::new().probes(0)).contains("0 probes"));
    simulated(|| {
        let breaker = CircuitBreaker::new().window(u32::MAX).min_attempts(0).probes(u32::MAX);
        let orders = orders()
            .max_concurrency(usize::MAX)
            .max_queue(usize::MAX)
            .rate_limit(u32::MAX, Duration::MAX)
            .attempt_timeout(Duration::MAX)
            .hedge_after(Duration::MAX)
            .retry(Backoff::new().attempts(u32::MAX).delays(Duration::MAX, Duration::MAX))
            .circuit_breaker(breaker.open_for(Duration::MAX))
            .build();
        assert_eq!(orders.call(script([(3600, DOWN)])), DOWN);
        sleep(1000 * HOUR).unwrap();
        assert_eq!(orders.call(|| Ok(0)), OPEN);
    });
}

/// Each policy is there or not, with random settings. Gives the limit too.
fn random_policies() -> (DownstreamBuilder, Option<usize>) {
    let limit = fastrand::bool().then(|| fastrand::usize(1..6));
    let breaker = CircuitBreaker::new().window(fastrand::u32(2..12)).open_for(moment());
    let options: [&dyn Fn(DownstreamBuilder) -> DownstreamBuilder; 7] = [
        &|it| it.adaptive_concurrency(),
        &|it| it.max_queue(fastrand::usize(..8)),
        &|it| it.rate_limit(fastrand::u32(1..8), moment() + MILLI),
        &|it| it.attempt_timeout(moment() + MILLI),
        &|it| it.retry(Backoff::new().attempts(fastrand::u32(1..5)).delays(moment(), SECOND)),
        &|it| it.hedge_after(moment() / 2),
        &|it| it.circuit_breaker(breaker.probes(fastrand::u32(1..4))),
    ];
    let limited = limit.into_iter().fold(orders(), DownstreamBuilder::max_concurrency);
    (options.iter().filter(|_| fastrand::bool()).fold(limited, |it, option| option(it)), limit)
}

/// Whole milliseconds, so that events often coincide.
fn moment() -> Duration {
    fastrand::u32(..12) * MILLI
}

#[test]
fn whatever_happens_the_limit_holds_no_attempt_outlives_its_call_and_no_permit_is_lost() {
    explore(0..150, || {
        let (policies, limit) = random_policies();
        let (orders, running, attempts) = (policies.build(), AtomicU32::new(0), AtomicU32::new(0));
        let most = AtomicU32::new(0);
        let call = || {
            let (own, stop) = (AtomicU32::new(0), CancelToken::new());
            let attempt = || {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                own.fetch_add(1, SeqCst);
                attempts.fetch_add(1, SeqCst);
                let slept = sleep(moment());
                shield(|| sleep(moment() / 4)).unwrap();
                own.fetch_sub(1, SeqCst);
                running.fetch_sub(1, SeqCst);
                match fastrand::u8(..20) {
                    0 => std::panic::resume_unwind(Box::new("boom")),
                    1..7 => DOWN,
                    7 => Err(Fault::NotFound),
                    _ => slept.map(|()| 0).map_err(Fault::from),
                }
            };
            _ = scope(|s| -> Result<(), Cancelled> {
                s.fork(|| sleep(moment() * 8).map(|()| stop.cancel()));
                let call = || orders.call_with(|fault| *fault != Fault::NotFound, attempt);
                let call = || timeout(moment() * 8, || stop.run(call));
                _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
                assert_eq!(own.load(SeqCst), 0, "an attempt outlived its call");
                s.shutdown();
                Ok(())
            });
        };
        together(0..12, |_| (0..8).for_each(|_| sleep(moment()).map(|()| call()).unwrap()));
        assert!(limit.is_none_or(|limit| most.load(SeqCst) as usize <= limit));

        let metrics = orders.metrics();
        assert_eq!((metrics.in_flight, metrics.queued), (0, 0));
        assert_eq!(metrics.attempts, u64::from(attempts.into_inner()));
        assert_eq!(metrics.attempts, metrics.successes + metrics.failures + metrics.cancelled);

        // Once the circuit has closed, exactly as many as the limit get in.
        for _ in 0..3 {
            sleep(SECOND).unwrap();
            orders.call(|| Reply::Ok(0)).unwrap();
        }
        let Some(limit) = orders.metrics().limit else { return };
        let stop = CancelToken::new();
        together(0..=limit + 1, |n| {
            sleep(n as u32 * SECOND).unwrap();
            if n > limit {
                assert_eq!(orders.metrics().in_flight, limit);
                return stop.cancel();
            }
            let hold = || shield(|| stop.wait()).map(|()| 0).map_err(Fault::from);
            _ = stop.run(|| orders.call(hold));
        });
    });
}
