//! Handing the counters to the `metrics` crate.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram};

use crate::downstream::{CircuitState, Downstream, DownstreamMetrics};
use crate::engine::{self, BlockingMetrics, Metrics, WaitTimes};
use crate::platform::OsMutex;

const WAIT_TO_RUN: &str = "loomlet_wait_to_run_seconds";
/// About the most waits that one call records. A recorder may store each, and the first call may come
/// after days.
const MAX_SAMPLES: u64 = 100_000;

static TOTALS: OsMutex<Option<Totals>> = OsMutex::new(None);

/// Gives the figures of every runtime, the [`blocking`](crate::blocking()) pool and every
/// [`Downstream`] to the recorder of the [`metrics`] crate, which exports them to Prometheus,
/// OpenTelemetry or StatsD.
///
/// Call it before each scrape, or every few seconds for an exporter that pushes. It never waits.
/// Runtimes are summed, and so are downstreams that have the same name.
///
/// Each name below has the prefix `loomlet_`. Those that end in `_total` are counters, the first is a
/// histogram of one wait in 127, and the rest are gauges.
///
/// | Metric | What it measures |
/// |---|---|
/// | `wait_to_run_seconds` | A sample of ready threads' waits for a carrier |
/// | `threads_live`, `threads_parked`, `threads_queued` | Threads that have started and not ended, those of them that wait, and threads that have not started |
/// | `threads_started_total`, `threads_finished_total`, `threads_stolen_total` | Threads that have started, ended, or been taken from another carrier |
/// | `carriers`, `spare_carriers` | All carriers, and those beyond the parallelism |
/// | `busy_microseconds_total` | The time that carriers have worked |
/// | `pin_events_total` | Times that a thread pinned its carrier for too long |
/// | `stacks` | Stacks in use or kept for reuse |
/// | `blocking_threads`, `blocking_running`, `blocking_queued` | The `blocking` pool's OS threads, running calls and waiting calls |
///
/// Each [`Downstream`] adds these, with its name in the label `downstream`:
///
/// | Metric | What it measures |
/// |---|---|
/// | `downstream_calls_total` | Calls |
/// | `downstream_attempts_total` | Attempts, by `outcome`: `success`, `failure`, `timeout` or `cancelled` |
/// | `downstream_rejections_total` | Refused attempts, by `reason`: `circuit_open`, `queue_full` or `deadline` |
/// | `downstream_retries_total`, `downstream_hedges_total`, `downstream_over_budget_total` | Retries, hedges, and those that the budget did not allow |
/// | `downstream_in_flight`, `downstream_queued`, `downstream_limit` | Running attempts, waiting attempts, and the concurrency limit if there is one |
/// | `downstream_circuit` | 1 for the circuit's present `state`: `closed`, `open` or `half_open` |
/// | `downstream_circuit_opened_total` | Times that the circuit opened |
///
/// ```
/// use metrics_exporter_prometheus::PrometheusBuilder;
///
/// let prometheus = PrometheusBuilder::new().install_recorder()?;
/// loomlet::spawn(|| ()).join()?;
///
/// // In the handler of `/metrics`:
/// loomlet::diagnostics::export_metrics();
/// assert!(prometheus.render().contains("loomlet_threads_started_total"));
/// # Ok::<(), loomlet::BoxError>(())
/// ```
pub fn export_metrics() {
    let downstreams = Downstream::all();
    let (series, waits) = {
        let mut totals = TOTALS.lock();
        // Read under the lock, so that each reading is newer than the last.
        let mut reading = Reading::default();
        engine::all_runtimes().iter().for_each(|it| reading.add_runtime(it.id, it.metrics()));
        reading.add_blocking_pool(crate::blocking::metrics());
        downstreams.iter().for_each(|it| reading.add_downstream(it.id(), &it.metrics()));
        let totals = totals.get_or_insert_default();
        let waits = totals.update(reading);
        (totals.series.clone(), waits)
    };
    for (Series { name, labels, help, is_counter }, value) in series {
        let labels: Vec<_> = labels.into_iter().flatten().map(|(k, v)| Label::new(k, v)).collect();
        if is_counter {
            describe_counter!(name, help);
            counter!(name, labels).absolute(value);
        } else {
            describe_gauge!(name, help);
            gauge!(name, labels).set(value as f64);
        }
    }
    describe_histogram!(
        WAIT_TO_RUN,
        Unit::Seconds,
        "A sample of ready threads' waits for a carrier"
    );
    let histogram = histogram!(WAIT_TO_RUN);
    let thinning = waits.iter().map(|(_, count)| count).sum::<u64>().div_ceil(MAX_SAMPLES);
    for (time, count) in waits {
        histogram.record_many(time, count.div_ceil(thinning) as usize);
    }
}

type Labels = [Option<(&'static str, &'static str)>; 2];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Series {
    name: &'static str,
    labels: Labels,
    help: &'static str,
    is_counter: bool,
}

/// The figures of each runtime and downstream, by its id.
#[derive(Default)]
struct Reading {
    values: HashMap<(u64, Series), u64>,
    waits: HashMap<u64, WaitTimes>,
}

/// The sums, which keep the counts of runtimes and downstreams that have been dropped.
#[derive(Default)]
struct Totals {
    series: BTreeMap<Series, u64>,
    last: Reading,
}

impl Totals {
    /// Takes in a new reading, and gives the waits that were timed since the last.
    fn update(&mut self, reading: Reading) -> Vec<(Duration, u64)> {
        self.series.iter_mut().filter(|(it, _)| !it.is_counter).for_each(|(_, sum)| *sum = 0);
        for (key @ (_, series), &value) in &reading.values {
            let counted = self.last.values.get(key).filter(|_| series.is_counter).unwrap_or(&0);
            *self.series.entry(*series).or_default() += value.saturating_sub(*counted);
        }
        let mut new_waits = Vec::new();
        for (id, waits) in &reading.waits {
            new_waits.extend(waits.since(&self.last.waits.remove(id).unwrap_or_default()).iter());
        }
        self.last = reading;
        new_waits
    }
}

impl Reading {
    /// As is usual for Prometheus, the names of counters end in `_total`.
    fn add(&mut self, id: u64, labels: Labels, name: &'static str, help: &'static str, value: u64) {
        let series = Series { name, labels, help, is_counter: name.ends_with("_total") };
        self.values.insert((id, series), value);
    }

    #[rustfmt::skip]
    fn add_runtime(&mut self, id: u64, it: Metrics) {
        let mut add = |name, help, value| self.add(id, [None; 2], name, help, value);
        add("loomlet_threads_live", "Threads that have started and not ended", it.live);
        add("loomlet_threads_parked", "Live threads that wait", it.parked);
        add("loomlet_threads_queued", "Threads that have not started", it.queued);
        add("loomlet_threads_started_total", "Threads that have started", it.started);
        add("loomlet_threads_finished_total", "Threads that have ended", it.finished);
        add("loomlet_threads_stolen_total", "Threads that a carrier took from another", it.steals);
        add("loomlet_carriers", "Carriers, spares included", it.carriers.len() as u64);
        add("loomlet_spare_carriers", "Carriers beyond the parallelism", it.spares as u64);
        add("loomlet_busy_microseconds_total", "Time that carriers have worked", it.busy.as_micros() as u64);
        add("loomlet_pin_events_total", "Times that a thread held its carrier too long", it.pin_events);
        add("loomlet_stacks", "Stacks in use or kept for reuse", it.stacks);
        self.waits.insert(id, it.wait_to_run);
    }

    fn add_blocking_pool(&mut self, it: BlockingMetrics) {
        let mut add = |name, help, value| self.add(0, [None; 2], name, help, value as u64);
        add("loomlet_blocking_threads", "OS threads for blocking calls", it.threads);
        add("loomlet_blocking_running", "Blocking calls that are running", it.running);
        add("loomlet_blocking_queued", "Blocking calls that wait for a thread", it.queued);
    }

    #[rustfmt::skip]
    fn add_downstream(&mut self, id: u64, it: &DownstreamMetrics) {
        let downstream = Some(("downstream", it.name));
        let mut add = |name, help, value| self.add(id, [downstream, None], name, help, value);
        add("loomlet_downstream_calls_total", "Calls", it.calls);
        add("loomlet_downstream_retries_total", "Attempts after a failed one", it.retries);
        add("loomlet_downstream_hedges_total", "Attempts beside a running one", it.hedges);
        add("loomlet_downstream_over_budget_total", "Retries and hedges left out", it.over_budget);
        add("loomlet_downstream_circuit_opened_total", "Times that the circuit opened", it.circuit_opened);
        add("loomlet_downstream_in_flight", "Attempts that are running", it.in_flight as u64);
        add("loomlet_downstream_queued", "Attempts that wait for a limit", it.queued as u64);
        if let Some(limit) = it.limit {
            add("loomlet_downstream_limit", "The concurrency limit", limit as u64);
        }
        let mut add_each = |name, help, label, values: &[(&'static str, u64)]| {
            for &(text, value) in values {
                self.add(id, [downstream, Some((label, text))], name, help, value);
            }
        };
        add_each("loomlet_downstream_attempts_total", "Attempts that have ended", "outcome", &[
            ("success", it.successes),
            ("failure", it.failures - it.timeouts),
            ("timeout", it.timeouts),
            ("cancelled", it.cancelled),
        ]);
        add_each("loomlet_downstream_rejections_total", "Attempts that were refused", "reason", &[
            ("circuit_open", it.rejected_circuit_open),
            ("queue_full", it.rejected_queue_full),
            ("deadline", it.rejected_deadline),
        ]);
        add_each("loomlet_downstream_circuit", "1 for the circuit's state", "state", &[
            ("closed", (it.circuit == CircuitState::Closed).into()),
            ("open", (it.circuit == CircuitState::Open).into()),
            ("half_open", (it.circuit == CircuitState::HalfOpen).into()),
        ]);
    }
}
