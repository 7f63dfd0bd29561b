//! Runs one case on both runtimes, and prints its row.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The sizes that most cases run at.
pub const SIZES: [usize; 3] = [1, 1_000, 1_000_000];

/// Who calls the feature.
#[derive(Clone, Copy, Debug)]
pub enum Caller {
    /// A virtual thread; on tokio's side, a task.
    Virtual,
    /// A plain OS thread; on tokio's side, `block_on`.
    Os,
}

pub const CALLERS: [Caller; 2] = [Caller::Virtual, Caller::Os];
pub const VIRTUAL: &[Caller] = &[Caller::Virtual];

/// Calls are repeated until a sample lasts this long, and the best of a few samples counts.
const SAMPLE: Duration = Duration::from_millis(30);
const SAMPLES: usize = 3;

pub struct Bench {
    filters: Vec<String>,
    tokio: tokio::runtime::Runtime,
}

impl Bench {
    pub fn from_arguments() -> Self {
        println!(
            "| case | caller | size | loomlet ns | tokio ns | lead |\n|---|---|---|---|---|---|"
        );
        let filters = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        Self { filters, tokio: tokio::runtime::Runtime::new().unwrap() }
    }

    /// Times `ours` and `theirs`, which each do `size` operations, for each caller and size.
    pub fn compare<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &str,
        callers: &[Caller],
        sizes: &[usize],
        ours: impl Fn(usize) + Send + Sync + 'static,
        theirs: impl Fn(usize) -> F + Send + Sync + 'static,
    ) {
        let (ours, theirs) = (Arc::new(ours), Arc::new(theirs));
        for (&caller, &size) in
            callers.iter().flat_map(|caller| sizes.iter().map(move |size| (caller, size)))
        {
            let (ours, theirs) = (ours.clone(), theirs.clone());
            let ours = move || best_of(|| repeat(|| ours(size)));
            self.row(name, caller, size, || match caller {
                Caller::Virtual => {
                    [loomlet::spawn(ours).join().unwrap(), self.in_task(move || theirs(size))]
                }
                Caller::Os => [ours(), best_of(|| repeat(|| self.tokio.block_on(theirs(size))))],
            });
        }
    }

    /// Like [`compare`](Self::compare), but a tokio task awaits loomlet's side too.
    pub fn compare_awaited<F, G>(
        &self,
        name: &str,
        sizes: &[usize],
        ours: impl Fn(usize) -> F + Clone + Send + Sync + 'static,
        theirs: impl Fn(usize) -> G + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
        G: Future<Output = ()> + Send + 'static,
    {
        for &size in sizes {
            let (ours, theirs) = (ours.clone(), theirs.clone());
            self.row(name, format_args!("Await"), size, || {
                [self.in_task(move || ours(size)), self.in_task(move || theirs(size))]
            });
        }
    }

    /// Prints a row, unless it is filtered out. `measure` gives both sides' seconds for one call.
    pub fn row(
        &self,
        name: &str,
        caller: impl std::fmt::Debug,
        size: usize,
        measure: impl FnOnce() -> [f64; 2],
    ) {
        let label = format!("{name} | {caller:?} | {size} |");
        if self.wants(&label) {
            let [ours, theirs] = measure().map(|seconds| seconds * 1e9 / size as f64);
            println!("| {label} {ours:.0} | {theirs:.0} | {:.2} |", theirs / ours);
        }
    }

    pub fn wants(&self, label: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| label.contains(filter))
    }

    fn in_task<F: Future<Output = ()> + Send>(
        &self,
        call: impl Fn() -> F + Send + Sync + 'static,
    ) -> f64 {
        let task = async move {
            let mut best = f64::MAX;
            for _ in 0..SAMPLES {
                let mut sample = Sample::new();
                while sample.wants_more() {
                    call().await;
                }
                best = best.min(sample.seconds_per_call());
            }
            best
        };
        self.tokio.block_on(self.tokio.spawn(task)).unwrap()
    }
}

/// Computes for about this many microseconds.
pub fn compute(micros: usize) {
    black_box((0..micros * 500).fold(black_box(1_u64), |x, _| (x ^ x << 13) ^ (x ^ x << 13) >> 7));
}

pub fn best_of(mut sample: impl FnMut() -> f64) -> f64 {
    (0..SAMPLES).map(|_| sample()).fold(f64::MAX, f64::min)
}

/// The seconds that one call takes.
pub fn repeat(mut call: impl FnMut()) -> f64 {
    let mut sample = Sample::new();
    while sample.wants_more() {
        call();
    }
    sample.seconds_per_call()
}

struct Sample {
    start: Instant,
    calls: u64,
}

impl Sample {
    fn new() -> Self {
        Self { start: Instant::now(), calls: 0 }
    }

    /// Reads the clock only at powers of two, so that it does not weigh on tiny calls.
    fn wants_more(&mut self) -> bool {
        let is_done = self.calls.is_power_of_two() && self.start.elapsed() >= SAMPLE;
        self.calls += u64::from(!is_done);
        !is_done
    }

    fn seconds_per_call(&self) -> f64 {
        self.start.elapsed().as_secs_f64() / self.calls as f64
    }
}
