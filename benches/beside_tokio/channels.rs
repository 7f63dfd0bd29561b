//! Channels. The caller is one end, except with 8 to 8. tokio's channel has one receiver, so there
//! the eight share it behind its mutex.

use std::convert::identity;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use loomlet::channel::{Select, bounded};
use loomlet::{Error, scope};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::harness::{Bench, CALLERS, SIZES};

const CAPACITY: usize = 128;
const BATCH: usize = 64;
const SIDE: usize = 8;

/// Defines a case for tokio's channel and for loomlet's async calls, which differ only in names.
macro_rules! awaited {
    ($pair:ident, $ping_pong:ident, $new:path, $send:ident, $recv:ident) => {
        #[allow(unused_mut)]
        async fn $pair(size: usize) {
            let (sender, mut receiver) = $new(CAPACITY);
            let producer = tokio::spawn(async move {
                for item in 0..size {
                    sender.$send(item).await.unwrap();
                }
            });
            for _ in 0..size {
                black_box(receiver.$recv().await.unwrap());
            }
            producer.await.unwrap();
        }

        #[allow(unused_mut)]
        async fn $ping_pong(size: usize) {
            let ((ping, mut pinged), (pong, mut ponged)) = ($new(1), $new(1));
            let partner = tokio::spawn(async move {
                for _ in 0..size {
                    pong.$send(pinged.$recv().await.unwrap()).await.unwrap();
                }
            });
            for item in 0..size {
                ping.$send(item).await.unwrap();
                black_box(ponged.$recv().await.unwrap());
            }
            partner.await.unwrap();
        }
    };
}

awaited!(pair_on_tokio, ping_pong_on_tokio, mpsc::channel, send, recv);
awaited!(pair_awaited, ping_pong_awaited, bounded, send_async, recv_async);

pub fn run(bench: &Bench) {
    bench.compare("channel, one pair", &CALLERS, &SIZES, pair, pair_on_tokio);
    bench.compare_awaited("channel, one pair", &SIZES, pair_awaited, pair_on_tokio);
    bench.compare("channel, ping-pong", &CALLERS, &SIZES, ping_pong, ping_pong_on_tokio);
    bench.compare_awaited("channel, ping-pong", &SIZES, ping_pong_awaited, ping_pong_on_tokio);
    bench.compare("channel, in batches", &CALLERS, &SIZES, batches, batches_on_tokio);
    bench.compare("channel, 8 to 8", &CALLERS, &SIZES, many, many_on_tokio);
    bench.compare("select, four busy channels", &CALLERS, &SIZES, select, select_on_tokio);
}

fn pair(size: usize) {
    let (sender, receiver) = bounded(CAPACITY);
    scope(|s| -> Result<(), Error> {
        s.fork(|| (0..size).try_for_each(|item| Ok(sender.send(item)?)));
        (0..size).try_for_each(|_| Ok(_ = black_box(receiver.recv()?)))
    })
    .unwrap();
}

/// `recv_many` cannot linger, so neither side does.
fn batches(size: usize) {
    let (sender, receiver) = bounded(CAPACITY);
    scope(|s| -> Result<(), Error> {
        s.fork(|| (0..size).try_for_each(|item| Ok(sender.send(item)?)));
        let mut left = size;
        while left > 0 {
            left -= black_box(receiver.recv_batch(BATCH, Duration::ZERO)?).len();
        }
        Ok(())
    })
    .unwrap();
}

async fn batches_on_tokio(size: usize) {
    let (sender, mut receiver) = mpsc::channel(CAPACITY);
    let producer = tokio::spawn(async move {
        for item in 0..size {
            sender.send(item).await.unwrap();
        }
    });
    let mut left = size;
    while left > 0 {
        left -= receiver.recv_many(black_box(&mut Vec::new()), BATCH).await;
    }
    producer.await.unwrap();
}

fn ping_pong(size: usize) {
    let ((ping, pinged), (pong, ponged)) = (bounded(1), bounded(1));
    scope(|s| -> Result<(), Error> {
        s.fork(|| (0..size).try_for_each(|_| Ok(pong.send(pinged.recv()?)?)));
        for item in 0..size {
            ping.send(item)?;
            black_box(ponged.recv()?);
        }
        Ok(())
    })
    .unwrap();
}

fn many(size: usize) {
    let (sender, receiver) = &bounded(CAPACITY);
    scope(|s| -> Result<(), Error> {
        for first in 0..SIDE {
            let share = move || (first..size).step_by(SIDE);
            s.fork(move || share().try_for_each(|item| Ok(sender.send(item)?)));
            s.fork(move || share().try_for_each(|_| Ok(_ = black_box(receiver.recv()?))));
        }
        Ok(())
    })
    .unwrap();
}

async fn many_on_tokio(size: usize) {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    let (receiver, mut tasks) = (Arc::new(tokio::sync::Mutex::new(receiver)), JoinSet::new());
    for first in 0..SIDE {
        let (sender, receiver) = (sender.clone(), receiver.clone());
        tasks.spawn(async move {
            for item in (first..size).step_by(SIDE) {
                sender.send(item).await.unwrap();
            }
        });
        tasks.spawn(async move {
            for _ in (first..size).step_by(SIDE) {
                black_box(receiver.lock().await.recv().await.unwrap());
            }
        });
    }
    tasks.join_all().await;
}

/// Four producers share `size` items, and the caller takes them from whichever channel has one.
fn select(size: usize) {
    let channels = [(); 4].map(|()| bounded(CAPACITY));
    let [(_, a), (_, b), (_, c), (_, d)] = &channels;
    scope(|s| -> Result<(), Error> {
        for (first, (sender, _)) in channels.iter().enumerate() {
            s.fork(move || (first..size).step_by(4).try_for_each(|item| Ok(sender.send(item)?)));
        }
        for _ in 0..size {
            let select = Select::new().recv(a, identity).recv(b, identity);
            black_box(select.recv(c, identity).recv(d, identity).wait()??);
        }
        Ok(())
    })
    .unwrap();
}

async fn select_on_tokio(size: usize) {
    let (mut channels, mut tasks) = ([(); 4].map(|()| mpsc::channel(CAPACITY)), JoinSet::new());
    for (first, (sender, _)) in channels.iter().enumerate() {
        let sender = sender.clone();
        tasks.spawn(async move {
            for item in (first..size).step_by(4) {
                sender.send(item).await.unwrap();
            }
        });
    }
    let [(_, a), (_, b), (_, c), (_, d)] = &mut channels;
    for _ in 0..size {
        let item = tokio::select! {
            item = a.recv() => item,
            item = b.recv() => item,
            item = c.recv() => item,
            item = d.recv() => item,
        };
        black_box(item.unwrap());
    }
    tasks.join_all().await;
}
