//! The time that threads wait to run, and the export through the `metrics` crate.

use loomlet::sync::CountDownLatch;
use loomlet::{Error, scope};

use crate::common::*;

/// Keeps the carrier for at least 20 ms, so that whatever is ready waits at least that long.
fn keep_the_carrier() {
    std::thread::sleep(20 * MILLI);
}

fn long_waits(runtime: &loomlet::Runtime) -> u64 {
    let waits = runtime.metrics().wait_to_run;
    waits.iter().filter(|(time, _)| *time >= 17 * MILLI).map(|(_, count)| count).sum()
}

#[test]
fn one_wait_to_start_in_127_is_timed() -> Result<(), Error> {
    let runtime = runtime(1);
    runtime.run(|| {
        scope(|s| -> Result<(), Error> {
            (0..1270).for_each(|_| drop(s.fork(|| Ok(()))));
            keep_the_carrier();
            Ok(())
        })
    })?;
    assert!((9..=13).contains(&long_waits(&runtime)), "{:?}", runtime.metrics().wait_to_run);
    Ok(())
}

#[test]
fn one_wait_to_resume_in_127_is_timed() -> Result<(), Error> {
    let runtime = runtime(1);
    let (parked, go) = (CountDownLatch::new(1270), CountDownLatch::new(1));
    let before = runtime.run(|| {
        scope(|s| -> Result<_, Error> {
            for _ in 0..1270 {
                s.fork(|| {
                    parked.count_down();
                    Ok(go.wait()?)
                });
            }
            parked.wait()?;
            let before = long_waits(&runtime);
            go.count_down();
            keep_the_carrier();
            Ok(before)
        })
    })?;
    assert!((9..=12).contains(&(long_waits(&runtime) - before)));
    Ok(())
}

#[test]
#[cfg(feature = "metrics")]
fn exported_counters_are_summed_and_outlive_their_sources() {
    use loomlet::Downstream;

    passes_alone(&[], || {
        let prometheus =
            metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
        let expect = |lines: &[&str]| {
            loomlet::diagnostics::export_metrics();
            let page = prometheus.render();
            lines
                .iter()
                .for_each(|line| assert!(page.lines().any(|it| it == *line), "{line}: {page}"));
        };
        let downstream_with_a_failure = || {
            let downstream = Downstream::builder("a\"b").max_concurrency(4).build();
            _ = downstream.call(|| Err::<(), _>(Error::new("down")));
            downstream
        };
        let sources = [(); 2].map(|()| (runtime(1), downstream_with_a_failure()));
        sources.iter().for_each(|(runtime, _)| runtime.run(|| ()));
        for _ in 0..2 {
            expect(&[
                "loomlet_threads_started_total 2",
                "loomlet_carriers 2",
                r#"loomlet_downstream_attempts_total{downstream="a\"b",outcome="failure"} 2"#,
                r#"loomlet_downstream_limit{downstream="a\"b"} 8"#,
            ]);
        }
        drop(sources);
        let _replacement = downstream_with_a_failure();
        expect(&[
            "loomlet_threads_started_total 2",
            "loomlet_carriers 0",
            r#"loomlet_downstream_calls_total{downstream="a\"b"} 3"#,
            r#"loomlet_downstream_limit{downstream="a\"b"} 4"#,
        ]);
    });
}
