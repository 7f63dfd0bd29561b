//! Shows what a `Downstream`'s policies do in an outage, with a slow tail, and in an overload.
//!
//! `cargo bench --bench downstream [-- CHART.svg]` prints the results, and draws them if given a
//! path. Time is simulated, so they do not depend on the machine.

mod chart;
mod scenarios;

use std::time::Duration;

use chart::{Bar, Panel};
use loomlet::{Backoff, CircuitBreaker, Downstream};
use scenarios::{outage, overload, slow_tail};

const SEED: u64 = 1;

fn main() -> std::io::Result<()> {
    let plain = || Downstream::builder("service");
    let retrying = || plain().retry(Backoff::new());
    let load = |policies| outage(SEED, 60, policies);
    let (budget, breaker) =
        (load(Some(retrying())), load(Some(retrying().circuit_breaker(CircuitBreaker::new()))));
    let hedged = slow_tail(SEED, plain().hedge_after(Duration::from_millis(20)));
    let goodput = |policies| 100.0 * overload(SEED, policies);

    let panels = [
        Panel {
            title: "A 60 s outage: requests that reach the service, for each call (lower is better)",
            decimals: 2,
            bars: vec![
                Bar::without("plain retry", load(None).load),
                Bar::with("retry with its budget", budget.load),
                Bar::with("and a circuit breaker", breaker.load),
            ],
        },
        Panel {
            title: "2% of requests take 100 times as long: p99.5 over the median (lower is better)",
            decimals: 1,
            bars: vec![
                Bar::without("no hedging", slow_tail(SEED, plain()).spread),
                Bar::with("hedge after 20 ms", hedged.spread),
            ],
        },
        Panel {
            title: "Twice the capacity: successes, in % of the capacity (higher is better)",
            decimals: 0,
            bars: vec![
                Bar::without("no limit", goodput(plain())),
                Bar::with("adaptive limit", goodput(plain().adaptive_concurrency())),
                Bar::with("the best fixed limit", goodput(plain().max_concurrency(40))),
            ],
        },
    ];
    for panel in &panels {
        println!("{}", panel.title);
        for bar in &panel.bars {
            println!("  {:<24}{:>8.*}", bar.label, panel.decimals, bar.value);
        }
    }
    println!("Hedging made {:.1}% more requests.", 100.0 * (hedged.load - 1.0));
    println!("With the breaker, {} calls failed after the recovery.", breaker.late_failures);
    let path = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    path.map_or(Ok(()), |path| std::fs::write(path, chart::draw(&panels)))
}
