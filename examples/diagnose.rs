//! Causes a pinned carrier and a deadlock, and shows what loomlet says of each.
//!
//! `cargo run --example diagnose`

use std::time::Duration;

use loomlet::sync::Mutex;
use loomlet::thread::Builder;
use loomlet::{BoxError, Cancelled, Runtime, TracePinned, diagnostics, sleep, spawn};

static CHECKING: Mutex<i64> = Mutex::new(100);
static SAVINGS: Mutex<i64> = Mutex::new(100);

/// Stands for a synchronous driver, which blocks its OS thread.
#[inline(never)]
fn legacy_query() {
    std::thread::sleep(Duration::from_millis(400));
}

#[inline(never)]
fn transfer(from: &Mutex<i64>, to: &Mutex<i64>) -> Result<(), Cancelled> {
    let mut from = from.lock();
    sleep(Duration::from_millis(10))?;
    *to.lock() += 10;
    *from -= 10;
    Ok(())
}

fn main() -> Result<(), BoxError> {
    Runtime::builder().parallelism(1).trace_pinned(TracePinned::Full).build_default()?;

    println!("A thread blocks its carrier, and its neighbour's 10 ms sleep ends late:\n");
    let neighbour = spawn(|| {
        let start = loomlet::time::now();
        Builder::new().name("report-job").spawn(legacy_query)?;
        sleep(Duration::from_millis(10))?;
        Ok::<_, BoxError>(start.elapsed())
    });
    println!("\nThe neighbour slept for {:.0?}.", neighbour.join()??);

    println!("\nTwo threads take two locks in opposite orders:\n");
    Builder::new().name("save").spawn(|| transfer(&CHECKING, &SAVINGS))?;
    Builder::new().name("spend").spawn(|| transfer(&SAVINGS, &CHECKING))?;
    sleep(Duration::from_millis(200))?;
    println!("{}", diagnostics::dump());
    Ok(())
}
