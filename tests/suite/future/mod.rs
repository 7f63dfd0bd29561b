//! Completable futures, and the bridge to async code.

mod bridge;
mod combining;
mod depth;
mod model;
mod races;
mod shared;
mod stages;
mod stopping;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loomlet::{CancelReason, Error, VCompletableFuture as Future, sleep};

/// Events from any thread, in order.
struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Send + 'static> Log<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn writer(&self) -> impl Fn(T) + Send + use<T> {
        let events = self.0.clone();
        move |event| events.lock().unwrap().push(event)
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Work that runs until it is cancelled, and then logs why.
fn endless<T: Send + 'static>(log: &Log<CancelReason>) -> Future<T> {
    let log = log.writer();
    Future::supply_async(move || {
        let cancelled = sleep(Duration::MAX).unwrap_err();
        log(cancelled.reason());
        Err(cancelled.into())
    })
}

fn after<T: Send + 'static>(delay: Duration, outcome: Result<T, &'static str>) -> Future<T> {
    Future::supply_after(delay, || Ok(outcome?))
}

#[track_caller]
fn failure<T: Send + 'static>(future: Future<T>) -> Error {
    future.join().err().expect("the future succeeded")
}

#[track_caller]
fn reason<T: Send + 'static>(future: Future<T>) -> CancelReason {
    match failure(future) {
        Error::Cancelled(cancelled) => cancelled.reason(),
        other => panic!("not a cancellation: {other:?}"),
    }
}
