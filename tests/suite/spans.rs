//! `tracing`'s spans with the stock subscriber. That is global, so each test has its own process.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use loomlet::sync::Semaphore;
use loomlet::{
    Cancelled, StructuredTaskScope, VCompletableFuture, blocking, for_each_concurrent, scope,
    sleep, spawn, testing::explore, yield_now,
};
use tracing::{debug, debug_span, info, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::common::*;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Records lines, and parks first if told to, as a writer to a socket might.
struct Writer {
    parks: bool,
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.parks {
            _ = yield_now();
        }
        LOG.lock().unwrap().push(String::from_utf8_lossy(line).trim().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn subscribe_with(filter: &str, events: FmtSpan, parks: bool) {
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    format
        .with_span_events(events)
        .with_env_filter(filter)
        .with_writer(move || Writer { parks })
        .init();
}

fn subscribe(filter: &str) {
    subscribe_with(filter, FmtSpan::NONE, false);
}

/// The lines since the last call, sorted.
fn logged() -> Vec<String> {
    let mut lines = std::mem::take(&mut *LOG.lock().unwrap());
    lines.sort();
    lines
}

fn pause() {
    sleep(Duration::from_nanos(1)).and(yield_now()).unwrap();
}

fn in_a_fork(f: fn()) {
    scope(|s| s.fork(|| loomlet::check_cancelled().map(|()| f())).join()).unwrap();
}

fn together(threads: &[fn()]) {
    let handles: Vec<_> = threads.iter().map(|thread| spawn(*thread)).collect();
    handles.into_iter().for_each(|handle| handle.join().unwrap());
}

fn nested_and_neighbours() {
    together(&[
        || {
            let _a = info_span!("a").entered();
            pause();
            info_span!("a2")
                .in_scope(|| info_span!("a3").in_scope(|| (yield_now().unwrap(), info!("inner"))));
            pause();
            info!("outer");
        },
        || info_span!("b").in_scope(|| _ = (pause(), info!("other"))),
        || _ = (pause(), info!("none")),
    ]);
    assert_eq!(logged(), ["a: outer", "a:a2:a3: inner", "b: other", "none"]);
}

#[test]
fn spans_stay_with_their_threads_across_waits() {
    passes_alone(&[], || {
        subscribe("info");
        simulated(nested_and_neighbours);
        runtime(2).run(|| (0..50).for_each(|_| nested_and_neighbours()));
    });
}

#[test]
fn the_subscribers_writer_may_park() {
    passes_alone(&[], || {
        subscribe_with("info", FmtSpan::NONE, true);
        simulated(nested_and_neighbours);
    });
}

#[test]
fn a_subscriber_may_be_set_while_threads_are_parked() {
    passes_alone(&[], || {
        let (runtime, gate) = (runtime(1), std::sync::Arc::new(Semaphore::new(0)));
        let shared = gate.clone();
        let early = runtime.spawn(move || {
            let _disabled = info_span!("early").entered();
            drop(shared.acquire());
            nested_and_neighbours();
        });
        until(|| gate.queue_length() == 1);
        subscribe("info");
        gate.add_permits(1);
        early.join().unwrap();
    });
}

#[test]
fn a_filter_on_one_span_does_not_reach_its_neighbours() {
    passes_alone(&[], || {
        subscribe("info,[loud]=debug");
        simulated(|| {
            together(&[
                || {
                    let _loud = info_span!("loud").entered();
                    pause();
                    debug!("shown");
                    in_a_fork(|| debug!("forked"));
                },
                || info_span!("quiet").in_scope(|| _ = (pause(), debug!("hidden"))),
                || _ = (pause(), debug!("hidden")),
            ]);
            assert_eq!(logged(), ["loud: forked", "loud: shown"]);
        });
    });
}

#[test]
fn disabled_and_repeated_spans_keep_their_place() {
    passes_alone(&[], || {
        subscribe("info");
        simulated(|| {
            together(&[
                || {
                    let a = info_span!("a");
                    let (_a, _off, _b) =
                        (a.enter(), debug_span!("off").entered(), info_span!("b").entered());
                    a.in_scope(|| (pause(), info!("twice")));
                    in_a_fork(|| info!("forked"));
                    drop(_b);
                    pause();
                    info!("once");
                },
                || debug_span!("off").in_scope(|| _ = (pause(), pause(), info!("none"))),
            ]);
            assert_eq!(logged(), ["a: once", "a:b: forked", "a:b: twice", "none"]);
        });
    });
}

#[test]
fn forks_and_blocking_calls_start_in_their_parents_span_and_spawns_do_not() {
    passes_alone(&[], || {
        subscribe("info");
        runtime(2).run(|| {
            let _request = info_span!("request").entered();
            let work = |name: &str| Ok::<_, Cancelled>(_ = (pause(), info!("{name}")));
            StructuredTaskScope::new(loomlet::ShutdownOnFailure)
                .max_concurrency(1)
                .run(|s| {
                    info_span!("step").in_scope(|| {
                        s.fork(|| {
                            info_span!("inner").in_scope(|| s.fork(|| work("queued")));
                            work("fork")
                        })
                    });
                    Ok(())
                })
                .unwrap();
            for_each_concurrent(["item"], 1, work).unwrap();
            blocking(|| info!("blocking")).unwrap();
            VCompletableFuture::supply_async(move || Ok(work("future")?)).join().unwrap();
            spawn(move || work("spawn")).join().unwrap().unwrap();
            drop(_request);
            blocking(|| info!("after")).unwrap();
        });
        let inside = ["request: blocking", "request: future", "request: item"];
        let forks = ["request:step: fork", "request:step:inner: queued"];
        assert_eq!(logged(), [&["after"][..], &inside, &forks, &["spawn"]].concat());
    });
}

#[test]
fn a_span_closes_once_after_its_last_thread_even_if_that_panics() {
    passes_alone(&[], || {
        subscribe_with("info", FmtSpan::CLOSE, false);
        explore(0..16, || {
            panic_message(|| {
                scope(|s| -> Result<(), Cancelled> {
                    let fail = || -> Result<(), _> {
                        pause();
                        assert!(logged().is_empty());
                        std::panic::resume_unwind(Box::new(()))
                    };
                    info_span!("brief").in_scope(|| s.fork(fail));
                    Ok(())
                })
            });
            spawn(|| info!("none")).join().unwrap();
            assert_eq!(logged(), ["brief: close", "none"]);
        });
    });
}
