//! Loads every core until an `OverloadRejectingExecutor` trips, then rests until it recovers.
//!
//! `cargo run --release --example overload -- [CPU threshold from 0 to 1, default 0.99]`
//!
//! The load is this process's own share of the cores, so pass less if other programs are busy too.

use std::sync::mpsc;
use std::time::Instant;

use loomlet::executor::OverloadEvent;
use loomlet::{BoxError, OverloadRejectingExecutor, check_cancelled};

const PATIENCE: usize = 20;

fn main() -> Result<(), BoxError> {
    let mut builder = OverloadRejectingExecutor::builder();
    if let Some(argument) = std::env::args().nth(1) {
        let share = argument.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        builder = builder.cpu_threshold(share.ok_or("the threshold is a number from 0 to 1")?);
    }
    let (start, (report, events)) = (Instant::now(), mpsc::channel());
    let executor = builder.on_event(move |event| _ = report.send(event)).build()?;

    // Offers a task at each heartbeat, until the executor's state changes.
    let watch = || {
        for event in events.iter().take(PATIENCE) {
            let seconds = start.elapsed().as_secs();
            match event {
                OverloadEvent::Heartbeat(status) => match executor.execute(|| ()) {
                    Ok(()) => println!("{seconds:>2} s  {}  accepted", status.load),
                    Err(refusal) => println!("{seconds:>2} s  {}  {refusal}", status.load),
                },
                OverloadEvent::Tripped(_) => return Ok("tripped"),
                OverloadEvent::Recovered(_) => return Ok("recovered"),
                _ => {}
            }
        }
        Err(format!("no change in {PATIENCE} samples; are other programs using the cores?"))
    };

    let spin = || -> Result<(), BoxError> {
        loop {
            check_cancelled()?;
        }
    };
    let cores = std::thread::available_parallelism()?.get();
    let hogs: Vec<_> = (0..cores).map(|_| executor.submit(spin).cancel_on_drop()).collect();
    println!("{}", watch()?);
    drop(hogs);
    println!("{}", watch()?);
    Ok(())
}
