//! Counts, for the report at exit.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many are doing something at once, and the most that ever were.
#[derive(Default)]
pub struct Gauge {
    now: AtomicU64,
    peak: AtomicU64,
}

pub struct Counted<'a>(&'a Gauge);

impl Gauge {
    pub fn enter(&self) -> Counted<'_> {
        self.peak.fetch_max(self.now.fetch_add(1, Relaxed) + 1, Relaxed);
        Counted(self)
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Stats {
    requests: AtomicU64,
    answers: [AtomicU64; 3],
    pub calls: Gauge,
}

impl Stats {
    const STATUSES: [u16; 3] = [200, 502, 504];

    pub fn next_request_id(&self) -> u64 {
        self.requests.fetch_add(1, Relaxed) + 1
    }

    pub fn count_answer(&self, status: u16) {
        if let Some(index) = Self::STATUSES.iter().position(|known| *known == status) {
            self.answers[index].fetch_add(1, Relaxed);
        }
    }

    pub fn report(&self) {
        let [ok, failed, late] = self.answers.each_ref().map(|count| count.load(Relaxed));
        let (requests, peak) = (self.requests.load(Relaxed), self.calls.peak());
        println!(
            "{requests} requests: {ok} got 200, {failed} got 502 and {late} got 504; \
             at most {peak} calls downstream at once"
        );
    }
}
