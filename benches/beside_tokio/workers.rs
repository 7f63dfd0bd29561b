//! A few long-lived threads that are joined by channels: stages, workers on one queue, and an actor.

use std::hint::black_box;
use std::sync::Arc;

use loomlet::channel::{Sender, bounded};
use loomlet::{Error, scope};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::harness::{Bench, VIRTUAL, compute};
use crate::shapes::{fan, fan_tasks};

const CAPACITY: usize = 64;
const STAGES: usize = 5;
/// What each item costs a stage or worker that computes.
const MICROS: usize = 20;
const ITEMS: usize = 2_000;
const REQUESTS: usize = 20_000;

pub fn run(bench: &Bench) {
    for busy @ [first, second] in [[1, 2], [2, 3], [2, 4], [1, 4], [1, 5]] {
        let name = format!("five stages, of which {first} and {second} compute");
        let cost = move |stage| if busy.contains(&stage) { MICROS } else { 0 };
        let theirs = move |size| stages_on_tokio(size, cost);
        bench.compare(&name, VIRTUAL, &[ITEMS], move |size| stages(size, cost), theirs);
    }
    for count in [2, 16] {
        let name = format!("{count} workers on one queue");
        let theirs = move |size| workers_on_tokio(size, count);
        bench.compare(&name, VIRTUAL, &[ITEMS], move |size| workers(size, count), theirs);
    }
    for clients in [1, 4, 200] {
        let name = format!("actor, clients: {clients}");
        let theirs = move |size| actor_on_tokio(size, clients);
        bench.compare(&name, VIRTUAL, &[REQUESTS], move |size| actor(size, clients), theirs);
    }
}

/// `cost` gives the microseconds of each stage, counting from one.
fn stages(size: usize, cost: impl Fn(usize) -> usize) {
    scope(|s| -> Result<(), Error> {
        let mut next: Option<Sender<usize>> = None;
        for micros in (1..=STAGES).rev().map(cost) {
            let (sender, input) = bounded(CAPACITY);
            let output = next.replace(sender);
            s.fork(move || {
                for item in input.iter() {
                    let item = item?;
                    compute(micros);
                    output.iter().try_for_each(|output| output.send(item))?;
                }
                Ok(())
            });
        }
        let first = next.unwrap();
        (0..size).try_for_each(|item| Ok(first.send(item)?))
    })
    .unwrap();
}

async fn stages_on_tokio(size: usize, cost: impl Fn(usize) -> usize) {
    let (mut next, mut tasks) = (None::<mpsc::Sender<usize>>, JoinSet::new());
    for micros in (1..=STAGES).rev().map(cost) {
        let (sender, mut input) = mpsc::channel(CAPACITY);
        let output = next.replace(sender);
        tasks.spawn(async move {
            while let Some(item) = input.recv().await {
                compute(micros);
                if let Some(output) = &output {
                    output.send(item).await.unwrap();
                }
            }
        });
    }
    feed(next.unwrap(), size, tasks).await;
}

/// Sends `size` items, closes the channel, and waits for the tasks.
async fn feed(sender: mpsc::Sender<usize>, size: usize, tasks: JoinSet<()>) {
    for item in 0..size {
        sender.send(item).await.unwrap();
    }
    drop(sender);
    tasks.join_all().await;
}

fn workers(size: usize, count: usize) {
    let (sender, jobs) = bounded(CAPACITY);
    scope(|s| -> Result<(), Error> {
        for _ in 0..count {
            s.fork(|| jobs.iter().try_for_each(|job| Ok(job.map(|_| compute(MICROS))?)));
        }
        let sender = sender;
        (0..size).try_for_each(|job| Ok(sender.send(job)?))
    })
    .unwrap();
}

/// tokio's channel has one receiver, so the workers share it behind a mutex.
async fn workers_on_tokio(size: usize, count: usize) {
    let (sender, jobs) = mpsc::channel(CAPACITY);
    let worker = |jobs: Arc<Mutex<mpsc::Receiver<usize>>>| async move {
        while jobs.lock().await.recv().await.is_some() {
            compute(MICROS);
        }
    };
    let tasks = std::iter::repeat_n(Arc::new(Mutex::new(jobs)), count).map(worker).collect();
    feed(sender, size, tasks).await;
}

/// Each request carries a new channel for its reply.
fn actor(size: usize, clients: usize) {
    let (address, inbox) = bounded::<Sender<usize>>(CAPACITY);
    scope(|s| -> Result<(), Error> {
        s.fork(|| inbox.iter().zip(0..size).try_for_each(|(reply, count)| Ok(reply?.send(count)?)));
        fan(clients, |_| {
            for _ in 0..size / clients {
                let (reply, answer) = bounded(1);
                address.send(reply).unwrap();
                black_box(answer.recv().unwrap());
            }
            Ok(())
        });
        drop(address);
        Ok(())
    })
    .unwrap();
}

async fn actor_on_tokio(size: usize, clients: usize) {
    let (address, mut inbox) = mpsc::channel::<oneshot::Sender<usize>>(CAPACITY);
    let actor = tokio::spawn(async move {
        for count in 0..size {
            inbox.recv().await.unwrap().send(count).unwrap();
        }
    });
    let client = move |_| {
        let address = address.clone();
        async move {
            for _ in 0..size / clients {
                let (reply, answer) = oneshot::channel();
                address.send(reply).await.unwrap();
                black_box(answer.await.unwrap());
            }
        }
    };
    fan_tasks(clients, client).await;
    actor.await.unwrap();
}
