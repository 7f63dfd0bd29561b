//! Reads a file, enriches its lines 64 at a time, and writes them out in batches, with progress.
//!
//! `seq 100000 > ids.txt && cargo run --release --example batch_job -- ids.txt enriched.tsv`
//!
//! The output keeps the order of the input, and memory does not grow with the file. The first error
//! of any stage stops the others, and is the one that is printed.

use std::io::{BufRead, BufReader, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use loomlet::channel::{self, Receiver, RecvError};
use loomlet::fs::File;
use loomlet::time::Ticker;
use loomlet::{Backoff, Downstream, scope, sleep};

const BATCH: usize = 1_000;

/// Stands for a request to another service, which fails now and then.
fn look_up(id: &str) -> Result<String> {
    sleep(Duration::from_millis(1))?;
    anyhow::ensure!(fastrand::u16(..1000) > 0, "connection reset");
    Ok(format!("{id}\tcustomer {id}\n"))
}

/// Writes a batch when it is full, or 100 ms after its first row came.
fn write_batches(rows: &Receiver<String>, mut output: File, written: &AtomicUsize) -> Result<()> {
    loop {
        let batch = match rows.recv_batch(BATCH, Duration::from_millis(100)) {
            Err(RecvError::Closed) => return Ok(()),
            batch => batch?,
        };
        output.write_all(batch.concat().as_bytes()).context("cannot write the output")?;
        written.fetch_add(batch.len(), Relaxed);
    }
}

fn show_progress(written: &AtomicUsize) -> Result<()> {
    let mut ticker = Ticker::new(Duration::from_millis(500));
    loop {
        ticker.tick()?;
        eprintln!("{:>9} rows written", written.load(Relaxed));
    }
}

fn run(input: &str, output: &str) -> Result<usize> {
    let input = File::open(input).with_context(|| format!("cannot open {input}"))?;
    let output = File::create(output).with_context(|| format!("cannot create {output}"))?;
    let backoff = Backoff::new().delays(Duration::from_millis(2), Duration::from_secs(1));
    let customers = Downstream::builder("customers").retry(backoff).build();
    let ((sender, rows), written) = (channel::bounded(BATCH), AtomicUsize::new(0));

    scope(|s| -> Result<()> {
        let progress = s.fork(|| show_progress(&written));
        let writer = s.fork(|| write_batches(&rows, output, &written));
        let enriched = s.map_ordered(BufReader::new(input).lines(), 64, |id| {
            let id = id.context("cannot read the input")?;
            customers.call(|| look_up(&id)).with_context(|| format!("cannot look up {id:?}"))
        });
        for row in enriched {
            sender.send(row?)?;
        }
        sender.close();
        writer.join()?;
        progress.cancel();
        Ok(())
    })?;
    Ok(written.into_inner())
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let result = match &arguments[..] {
        [input, output] => run(input, output),
        _ => Err(anyhow::anyhow!("usage: batch_job INPUT OUTPUT")),
    };
    match result {
        Ok(rows) => println!("{rows} rows in all"),
        Err(error) => {
            eprintln!("{error:#}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
