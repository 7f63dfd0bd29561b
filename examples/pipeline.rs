//! Prices a basket with futures: lookups overlap, two mirrors race, and a slow service has a fallback.
//!
//! `cargo run --release --example pipeline`

use std::time::{Duration, Instant};

use loomlet::{Error, VCompletableFuture, sleep};

/// A simulated service that answers after `millis`.
fn call<T: Send + 'static>(name: &'static str, millis: u64, answer: T) -> VCompletableFuture<T> {
    VCompletableFuture::supply_async(move || {
        sleep(Duration::from_millis(millis)).inspect_err(|why| println!("  {name}: {why}"))?;
        Ok(answer)
    })
}

fn main() -> Result<(), Error> {
    let start = Instant::now();

    let subtotal = call("basket", 20, 1..=1000_u64)
        .then_compose(|items| VCompletableFuture::all_of(items.map(|item| call("price", 30, item))))
        .then_apply(|prices| prices.iter().sum::<u64>());
    let tax_percent =
        VCompletableFuture::any_of([call("near mirror", 10, 20), call("far mirror", 5000, 20)]);
    let discount = call("discounts", 5000, 500).complete_on_timeout(0, Duration::from_millis(40));

    let total = subtotal
        .then_combine(discount, |subtotal, discount| subtotal - discount)
        .then_combine(tax_percent, |net, percent| net + net * percent / 100)
        .or_timeout(Duration::from_secs(2))
        .join()?;

    println!("total {total} in {:.0?}; the longest path sleeps for 50ms", start.elapsed());
    Ok(())
}
